#include <drover/codex/toml_text.hpp>

#include <fmt/format.h>

namespace drover::codex {
namespace {

std::string toml_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = byte >= ' ' && byte != 0x7f && c != '"' && c != '\\';
    quoted += is_plain ? std::string(1, c) : fmt::format("\\u{:04x}", byte);
  }
  return quoted + '"';
}

std::vector<std::string> assignments(const JsonView& table) {
  std::vector<std::string> lines;
  for (const auto& [key, value] : table.members()) {
    const auto written = fmt::format("\"{}\"", key);
    lines.push_back(
        fmt::format("{} = {}", toml_value(JsonView(written)), toml_value(JsonView(value))));
  }
  return lines;
}

}  // namespace

std::string toml_value(const JsonView& value) {
  if (value.is_string()) return toml_string(value.text());
  if (value.is_object()) return fmt::format("{{{}}}", fmt::join(assignments(value), ", "));
  if (!value.raw().starts_with('[')) return std::string(value.raw());
  std::vector<std::string> items;
  for (const auto& item : value.items()) items.push_back(toml_value(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string toml_document(const JsonView& table) {
  return fmt::format("{}\n", fmt::join(assignments(table), "\n"));
}

}  // namespace drover::codex
