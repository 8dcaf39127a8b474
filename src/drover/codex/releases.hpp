#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace drover::codex {

/// A Codex package on npm that Drover is tested with.
struct Release {
  std::string_view version;
  std::string_view platform;
  std::string_view sha512;  ///< Of the tarball, in Base64, as npm states it.
};

// clang-format off
inline constexpr std::array releases{
    Release{"0.177.4", "linux-x64",
            "DRvCCqRt4krDATyxcEYVHHniCshGkSlDOAyZXp0APe1y9F3ZFlDnNKZSnGVtQVUPhjR/h5t4GeT8jCp/kUnfFw=="},
    Release{"0.177.4", "linux-arm64",
            "vjnkpPe0ZsQRgJSin3gjQ7pxkwXwjNKl6JCVna1aATurelz76ezktRGvjhkZY+T8GK/bGsjFiBgVAtOXt1nM1Q=="},
    Release{"0.177.4", "darwin-x64",
            "bOV0V5q7fUYrZngA2WTbhifGigA1OR4ihub5oBkiokG8uBtoeBoZm7cg4icYQPhqpcB/tuR2doKMa9xZKSFpuQ=="},
    Release{"0.177.4", "darwin-arm64",
            "3oTLmYi96o82dAFaxdxj0k1csY1Jw4if54aIrYUB1rE5UWNPv/mLzCQW9R4HjsVkuAOn4PUltYc41IJMDBh/9Q=="},
    Release{"0.157.1", "linux-x64",
            "Eac8XlC0nCXSeUjDU9l8yLJ6P9evv1mO+AnvILoNwlegBC7B3AVXqJ05QcMhQX7RcJ3Lk2618ykCb2X2ui8VAQ=="},
    Release{"0.157.1", "linux-arm64",
            "nEaBZT3ldrtqUNaBlvI+Y+fg+LbNCTsQjbUnl7Q45rl9vSSqHU2vRj1l6iJDwupZkrpeIJ/ClHIwxgMKv1SKHg=="},
    Release{"0.157.1", "darwin-x64",
            "PscZvqKD4zlaSw1nM5Sh4lU1M+01sr4b3qzGx8pf+4OLyULg1z1yAyTR1c35C3t62H8DXy/14y7oazTR3JMMKA=="},
    Release{"0.157.1", "darwin-arm64",
            "62/e4TZ34z93KK3FYIHmo/K88aH0JRPA8x7SAVBdK4iG9f9HPO2tsDrJcmOj9z6DrFpMvPEVymomCbYpqN+ylQ=="},
    Release{"0.153.4", "linux-x64",
            "x1EcwBlY3AObM1VTUHNM2AzAJQsyreGdagpF+qFiYi/Oa30VBktvvG0C6tLtCzqW6hjZNWkGZQWmeVk7MuJKWg=="},
    Release{"0.153.4", "linux-arm64",
            "QKdjYLYV4hXIuUQDP3P6F4NXuWFoKo9WUoV4nAREIx55kiUyi8UsYdsVobkeXir5n/maEQgYMCKLHVma4rNPiw=="},
    Release{"0.153.4", "darwin-x64",
            "vnSbbPzfoDZmmyzsxswsDDXQ06IVFBzkQU7/hroB3ji93Ok2utcsq8Psfk2tjF5r9mEx8RWFJhzuTGHG26/NDA=="},
    Release{"0.153.4", "darwin-arm64",
            "B1qhN3fa1ay0R0wGziXqgwSkB5icpYChNKHhtBHff/0UtSTC7z+l8aTtvMlGjH3E8HEvY3+njIJelM9CAAoVWg=="},
};
// clang-format on

constexpr bool is_tested(std::string_view version) {
  return std::ranges::find(releases, version, &Release::version) != releases.end();
}

/// Whether a released thread leaves memory at once. In Codex 0.153 only one on disk can,
/// by being archived.
constexpr bool unloads_threads(std::string_view version) { return !version.starts_with("0.153."); }

}  // namespace drover::codex
