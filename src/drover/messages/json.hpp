#pragma once

#include <drover/messages/names.hpp>

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace drover {

/// One JSON value as text. It is passed on verbatim, so numbers keep their spelling.
struct RawJson {
  std::string text = "null";

  bool operator==(const RawJson&) const = default;
};

/// The deepest nesting accepted in JSON that users and models write.
inline constexpr std::size_t max_json_depth = 128;

/// Checks `text` and removes its white space. Throws `invalid_input`, naming `what`.
RawJson compact_json(std::string_view text, std::string_view what);

/// Whether two values are equal, whatever the order of their keys.
bool same_json(const RawJson& first, const RawJson& second);

bool is_json(std::string_view text);
bool is_utf8(std::string_view text);

/// `text` with each invalid byte sequence replaced by U+FFFD.
std::string to_utf8(std::string_view text);

/// `text` as a JSON string, always in valid UTF-8: anything else would end Codex.
RawJson json_string(std::string_view text);

/// `value` must be finite.
RawJson json_number(double value);

RawJson json_array(const std::vector<RawJson>& items);
RawJson json_strings(const std::vector<std::string>& texts);

/// Writes a JSON object, members in the order given.
class JsonWriter {
 public:
  JsonWriter() { text_.reserve(usual_bytes); }

  JsonWriter& add(std::string_view key, const RawJson& value) { return splice(key, value.text); }
  JsonWriter& add(std::string_view key, std::string_view text);

  template <std::integral T>
  JsonWriter& add(std::string_view key, T value) {
    if constexpr (std::same_as<T, bool>) {
      return splice(key, value ? "true" : "false");
    } else {
      return splice(key, std::to_string(value));
    }
  }

  template <Named E>
  JsonWriter& add(std::string_view key, E value) {
    return add(key, name_of(value));
  }

  /// Adds a member whose value is already JSON.
  JsonWriter& splice(std::string_view key, std::string_view json);

  /// Ends the object; the writer is spent.
  RawJson done();

 private:
  static constexpr std::size_t usual_bytes = 168;

  std::string text_ = "{";
};

/// Reads JSON without judging it: what is missing or has another type reads as empty.
/// It points into the text that it was given, and is for one thread.
class JsonView {
 public:
  using Member = std::pair<std::string_view, std::string_view>;

  JsonView() = default;
  explicit JsonView(std::string_view json) : raw_(json) {}

  JsonView operator[](std::string_view key) const;

  /// An object's keys (as written) and values. Empty when it is malformed.
  const std::vector<Member>& members() const;
  std::vector<JsonView> items() const;
  std::string text() const;
  std::optional<std::int64_t> integer() const;
  std::optional<double> number() const;

  /// Present and not null.
  bool exists() const { return !raw_.empty() && raw_ != "null"; }
  bool is_true() const { return raw_ == "true"; }
  bool is_string() const { return raw_.starts_with('"'); }
  bool is_object() const { return raw_.starts_with('{'); }

  std::string_view raw() const { return raw_; }
  RawJson copy() const { return raw_.empty() ? RawJson{} : RawJson{std::string(raw_)}; }

 private:
  std::string_view raw_;
  mutable std::optional<std::vector<Member>> members_;
};

}  // namespace drover
