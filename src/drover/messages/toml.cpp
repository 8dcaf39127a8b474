#include <drover/messages/error.hpp>
#include <drover/messages/settings_json.hpp>

#include <fmt/core.h>
#include <toml++/toml.h>

#include <cmath>
#include <sstream>

namespace drover {
namespace {

json::value from_toml(const toml::node& node) {
  return node.visit([](const auto& x) -> json::value {
    using Node = std::decay_t<decltype(x)>;
    if constexpr (toml::is_table<Node>) {
      json::object object;
      for (const auto& [key, value] : x) object[key.str()] = from_toml(value);
      return object;
    } else if constexpr (toml::is_array<Node>) {
      json::array array;
      for (const auto& item : x) array.push_back(from_toml(item));
      return array;
    } else if constexpr (toml::is_string<Node>) {
      return json::string(x.get());
    } else {
      if constexpr (toml::is_number<Node> || toml::is_boolean<Node>) {
        if (std::isfinite(static_cast<double>(x.get()))) return x.get();
      }
      // JSON has no dates, infinity or NaN.
      std::ostringstream text;
      text << x;
      return json::string(text.str());
    }
  });
}

}  // namespace

json::object parse_toml(std::string_view text, std::string_view file) {
  if (!is_utf8(text)) {
    throw Failure(ErrorCode::invalid_input, fmt::format("{} is not UTF-8; save it as UTF-8", file));
  }
  try {
    return from_toml(toml::parse(text)).as_object();
  } catch (const toml::parse_error& error) {
    throw Failure(
        ErrorCode::invalid_input,
        fmt::format("{}, line {}: {}", file, error.source().begin.line, error.description()));
  }
}

json::value parse_value(std::string_view text) {
  if (auto value = attempt([&] { return parse_json(text, {}); }); value.ok()) return value.value();
  auto table = attempt([&] { return parse_toml(fmt::format("value = {}", text), {}); });
  if (table.ok() && table.value().size() == 1) return table.value()["value"];
  return json::string(text);
}

}  // namespace drover
