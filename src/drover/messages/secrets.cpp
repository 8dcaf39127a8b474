#include <drover/messages/json.hpp>
#include <drover/messages/secrets.hpp>

#include <boost/algorithm/string/replace.hpp>

#include <algorithm>

namespace drover {

void Secrets::add(std::string_view secret) {
  const auto only = [&](std::string_view characters) {
    return secret.find_first_not_of(characters) == std::string_view::npos;
  };
  const bool word = secret.size() < 16 && only("abcdefghijklmnopqrstuvwxyz_");
  if (secret.size() < 8 || word || only("0123456789")) return;
  const auto quoted = json_string(secret).text;
  for (auto spelling : {quoted.substr(1, quoted.size() - 2), std::string(secret)}) {
    if (std::ranges::find(spellings_, spelling) == spellings_.end()) {
      spellings_.push_back(std::move(spelling));
    }
  }
}

bool Secrets::redact(std::string& text, std::size_t from) const {
  bool found = false;
  for (const auto& secret : spellings_) {
    if (text.find(secret, from) == std::string::npos) continue;
    text.replace(from, std::string::npos,
                 boost::algorithm::replace_all_copy(text.substr(from), secret, "[redacted]"));
    found = true;
  }
  return found;
}

std::size_t Secrets::begun_in(std::string_view text) const {
  std::size_t longest = 0;
  for (const auto& secret : spellings_) {
    auto at = text.size() - std::min(text.size(), secret.size() - 1);
    while ((at = text.find(secret.front(), at)) != std::string_view::npos &&
           !secret.starts_with(text.substr(at)))
      ++at;
    if (at != std::string_view::npos) longest = std::max(longest, text.size() - at);
  }
  return longest;
}

std::string PieceRedactor::feed(const Secrets& secrets, std::string_view piece) {
  constexpr std::size_t telling_length = 6;
  const auto shown = begun_.substr(0, shown_);
  auto text = begun_.append(piece);
  secrets.redact(text);
  // A secret that began in what was shown has taken that part with it.
  const auto from =
      static_cast<std::size_t>(std::ranges::mismatch(shown, text).in1 - shown.begin());
  begun_ = text.substr(text.size() - secrets.begun_in(text));
  const auto start = text.size() - begun_.size();
  const auto to = begun_.size() < telling_length ? text.size() : std::max(from, start);
  shown_ = to - start;
  return text.substr(from, to - from);
}

}  // namespace drover
