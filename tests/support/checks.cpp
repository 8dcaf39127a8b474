#include <support/checks.hpp>

#include <sstream>

namespace drover::test {

std::string outline(const Events& events) {
  std::vector<std::string_view> types;
  for (const auto& event : events) {
    if (event.type() == Native::type || (!types.empty() && types.back() == event.type())) continue;
    types.push_back(event.type());
  }
  return fmt::format("{}", fmt::join(types, " "));
}

std::vector<Notice> notices(const Events& events, std::string_view kind) {
  auto found = all<Notice>(events);
  std::erase_if(found, [&](const Notice& notice) { return notice.kind != kind; });
  return found;
}

ErrorCode code_of(const TurnFinished& outcome) {
  REQUIRE(outcome.status == TurnStatus::failed);
  REQUIRE(outcome.error);
  UNSCOPED_INFO(outcome.error->message);
  return outcome.error->code;
}

void require_gapless(const Events& events, std::uint64_t first) {
  REQUIRE_FALSE(events.empty());
  const auto gap = std::ranges::find_if(events, [&](const Event& x) { return x.seq != first++; });
  REQUIRE(gap == events.end());
}

std::string j(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return text;
}

Strings lines_of(const std::string& text) {
  Strings lines;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  return lines;
}

std::string contents(const fs::path& file) { return read_file(file, 1U << 30U); }

Scratch::Scratch(const fs::path& parent) : folder_(fs::canonical(parent), "drover-test-") {}

fs::path Scratch::write(const fs::path& name, std::string_view text, unsigned mode) const {
  auto file = path() / name;
  fs::create_directories(file.parent_path());
  io::replace_file(file, text, mode);
  return file;
}

std::string Dice::text(const Strings& parts, std::size_t most) {
  std::string text;
  for (auto count = below(most + 1); count > 0; --count) text += parts[below(parts.size())];
  return text;
}

Strings Dice::pieces(std::string_view text, std::size_t longest) {
  Strings pieces;
  while (!text.empty())
    text.remove_prefix(pieces.emplace_back(text.substr(0, 1 + below(longest))).size());
  return pieces;
}

}  // namespace drover::test
