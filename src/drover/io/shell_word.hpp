#pragma once

#include <string>
#include <string_view>

namespace drover::io {

/// `text` as one word of a POSIX shell, with nothing to expand.
inline std::string shell_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

}  // namespace drover::io
