#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace drover::io {

/// HMAC-SHA256, in hexadecimal.
std::string keyed_digest(std::string_view key, std::string_view text);

/// Its time tells nothing of either.
bool same_secret(std::string_view first, std::string_view second);

/// AES-256-GCM under a key derived from `secret`, in base64.
std::string seal(std::string_view secret, std::string_view text);

/// Nothing if it was sealed under another secret, or changed.
std::optional<std::string> unseal(std::string_view secret, std::string_view sealed);

}  // namespace drover::io
