#include <drover/codex/text_items.hpp>

#include <fmt/core.h>

namespace drover::codex {

void TextItems::start(const std::string& id) {
  const auto [item, is_new] = items_.try_emplace(id, Item{id});
  if (!is_new) item->second = {fmt::format("{}#{}", id, ++restarts_)};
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
