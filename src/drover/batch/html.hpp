#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

namespace drover::batch {

/// Markup. Any other text that goes into a page is escaped.
struct Html {
  std::string text;

  Html& operator+=(const Html& more) {
    text += more.text;
    return *this;
  }
};

Html escaped(std::string_view text);

/// Fills in `pattern`, which is markup. Of the values, only `Html` is.
template <class... Values>
Html html(std::string_view pattern, const Values&... values) {
  [[maybe_unused]] const auto safe = []<class Value>(const Value& value) {
    if constexpr (std::same_as<Value, Html>) {
      return value.text;
    } else if constexpr (std::is_arithmetic_v<Value>) {
      return value;
    } else {
      return escaped(value).text;
    }
  };
  return {fmt::format(fmt::runtime(pattern), safe(values)...)};
}

/// The page up to its body, and the end from there.
Html page_start(std::string_view title);
Html page_end();

}  // namespace drover::batch
