#include <drover/messages/error.hpp>
#include <drover/messages/json_tree.hpp>

#include <fmt/core.h>
#include <boost/nowide/utf/convert.hpp>

#include <algorithm>

namespace drover {
namespace {

std::vector<std::string> split_key(std::string_view key) {
  std::vector<std::string> parts(1);
  bool quoted = false;
  for (const char c : key) {
    if (c == '"') {
      quoted = !quoted;
    } else if (c == '.' && !quoted) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  if (quoted || parts.size() > max_json_depth / 2 ||
      std::ranges::any_of(parts, &std::string::empty)) {
    throw Failure(ErrorCode::invalid_input, fmt::format("`{}` is not a dotted key", key));
  }
  return parts;
}

void append_string(std::string& out, std::string_view text) {
  const auto plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, plain)) {
    out.append(1, '"').append(text).append(1, '"');
  } else {
    out += is_utf8(text) ? json::serialize(json::string_view(text))
                         : json::serialize(json::string_view(to_utf8(text)));
  }
}

}  // namespace

std::string to_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  return boost::nowide::utf::convert_string<char>(text.begin(), text.end());
}

RawJson json_string(std::string_view text) {
  RawJson result{{}};
  append_string(result.text, text);
  return result;
}

RawJson json_strings(const std::vector<std::string>& texts) {
  std::vector<RawJson> items;
  items.reserve(texts.size());
  for (const auto& text : texts) items.push_back(json_string(text));
  return json_array(items);
}

RawJson json_number(double value) { return {fmt::format("{}", value)}; }

RawJson json_array(const std::vector<RawJson>& items) {
  std::string text = "[";
  for (const auto& item : items) {
    if (text.size() > 1) text += ',';
    text += item.text;
  }
  text += ']';
  return {std::move(text)};
}

JsonWriter& JsonWriter::add(std::string_view key, std::string_view text) {
  splice(key, {}).text_.reserve(text_.size() + text.size() + 3);
  append_string(text_, text);
  return *this;
}

JsonWriter& JsonWriter::splice(std::string_view key, std::string_view json) {
  if (text_.size() > 1) text_ += ',';
  append_string(text_, key);
  text_.reserve(text_.size() + json.size() + 2);
  text_.append(1, ':').append(json);
  return *this;
}

RawJson JsonWriter::done() {
  text_ += '}';
  return {std::move(text_)};
}

json::value parse_json(std::string_view text, std::string_view what) {
  json::parse_options options;
  options.max_depth = max_json_depth;
  json::error_code error;
  auto value = json::parse(text, error, {}, options);
  if (!error) return value;
  std::string reason = is_utf8(text) ? error.message() : "it is not UTF-8";
  if (error == json::error::too_deep) {
    reason = fmt::format("it nests deeper than {} levels", max_json_depth);
  }
  throw Failure(ErrorCode::invalid_input, fmt::format("{} is not valid JSON: {}", what, reason));
}

bool is_json(std::string_view text) {
  return attempt([&] { return parse_json(text, "it"); }).ok();
}

bool same_json(const RawJson& first, const RawJson& second) {
  if (first == second) return true;
  auto same =
      attempt([&] { return parse_json(first.text, "it") == parse_json(second.text, "it"); });
  return same.ok() && same.value();
}

RawJson serialize_json(const json::value& value) { return {to_utf8(json::serialize(value))}; }

void merge(json::object& base, const json::object& top) {
  for (const auto& [key, value] : top) {
    auto& target = base[key];
    if (target.is_object() && value.is_object()) {
      merge(target.as_object(), value.as_object());
    } else {
      target = value;
    }
  }
}

void merge_at(json::object& root, std::string_view dotted_key, json::value value) {
  for (auto parts = split_key(dotted_key); !parts.empty(); parts.pop_back()) {
    json::object parent;
    parent[parts.back()] = std::move(value);
    value = std::move(parent);
  }
  merge(root, value.as_object());
}

}  // namespace drover
