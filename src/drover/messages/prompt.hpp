#pragma once

#include <drover/messages/json.hpp>

#include <filesystem>

namespace drover {

/// Codex refuses more.
inline constexpr std::size_t max_prompt_characters = 1U << 20U;

/// For all the images of one prompt together.
inline constexpr std::size_t max_image_bytes = 32U << 20U;

/// A PNG, JPEG, GIF or WebP picture.
struct Image {
  std::string bytes;
};

struct Prompt {
  std::string text;
  std::vector<Image> images{};
  /// A JSON Schema. The turn fails with `invalid_output` unless the answer matches it.
  std::optional<RawJson> output_schema{};
};

/// Throws `Failure` for a file that cannot be read, is too large or is not an image.
Image read_image(const std::filesystem::path& file);

/// Reads a `data:` URL, or bare base64. Throws `invalid_input`.
Image decode_image(std::string_view text);

/// Throws `unsupported` for bytes that are not an image.
std::string data_url(const Image& image);

/// `prompt` with its schema on one line. Throws `Failure` if Codex could not take it.
Prompt checked(Prompt prompt);

}  // namespace drover
