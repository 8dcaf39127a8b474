#include <drover/codex/text_items.hpp>

#include <fmt/core.h>

namespace drover::codex {

void TextItems::start(const std::string& id) {
  auto public_id = id;
  while (!used_.insert(public_id).second) public_id = fmt::format("{}#{}", id, ++restarts_);
  items_[id] = {std::move(public_id)};
}

std::vector<std::string> TextItems::abandon() {
  std::vector<std::string> ids;
  std::erase_if(items_, [&](const auto& entry) {
    const auto& item = entry.second;
    if (item.complete || item.streamed.empty()) return false;
    ids.push_back(item.public_id);
    return true;
  });
  return ids;
}

TextItems::Item& TextItems::find_or_start(const std::string& id) {
  if (!knows(id)) start(id);
  return items_.at(id);
}

TextItems::Piece TextItems::append(const std::string& id, std::string text, std::int64_t part) {
  auto& item = find_or_start(id);
  if (item.complete || text.empty()) return {};
  if (std::exchange(item.part, part) != part && !item.streamed.empty()) text.insert(0, "\n\n");
  item.streamed += text;
  return {item.public_id, std::move(text)};
}

TextItems::Piece TextItems::complete(const std::string& id, std::string& whole) {
  auto& item = find_or_start(id);
  const auto streamed = std::exchange(item.streamed, {});
  if (whole.empty()) whole = streamed;
  if (std::exchange(item.complete, true) || !whole.starts_with(streamed)) return {};
  return {item.public_id, whole.substr(streamed.size())};
}

}  // namespace drover::codex
