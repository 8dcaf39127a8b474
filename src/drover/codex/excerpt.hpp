#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace drover::codex {

/// The two ends of a tool's output, if it has more than `limit` bytes.
inline std::string excerpt(std::string_view text, std::size_t limit) {
  if (text.size() <= limit) return std::string(text);
  const auto kept = limit / 2;
  return fmt::format("{}…{} bytes left out…{}", text.substr(0, kept), text.size() - (2 * kept),
                     text.substr(text.size() - kept));
}

}  // namespace drover::codex
