#include <drover/messages/error.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/schema.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover {
namespace {

std::string_view media_type(std::string_view bytes, std::string_view what) {
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return "image/png";
  if (bytes.starts_with("\xff\xd8\xff")) return "image/jpeg";
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return "image/gif";
  if (bytes.starts_with("RIFF") && bytes.size() > 12 && bytes.substr(8, 4) == "WEBP") {
    return "image/webp";
  }
  throw Failure(ErrorCode::unsupported,
                fmt::format("{} is not a PNG, JPEG, GIF or WebP image, and Codex takes no other "
                            "attachments",
                            what));
}

void check_text(const Prompt& prompt) {
  if (!is_utf8(prompt.text)) throw Failure(ErrorCode::invalid_input, "the prompt is not UTF-8");
  if (trim(prompt.text).empty() && prompt.images.empty()) {
    throw Failure(ErrorCode::invalid_input, "the prompt is empty");
  }
  if (const auto length = count_characters(prompt.text); length > max_prompt_characters) {
    throw Failure(ErrorCode::limit_exceeded,
                  fmt::format("the prompt has {} characters, and Codex takes at most {}", length,
                              max_prompt_characters));
  }
}

}  // namespace

Image read_image(const std::filesystem::path& file) {
  Image image{read_file(file, max_image_bytes)};
  media_type(image.bytes, file.string());
  return image;
}

Image decode_image(std::string_view text) {
  if (text.starts_with("data:")) text.remove_prefix(text.find(',') + 1);
  return {from_base64(text, "an image")};
}

std::string data_url(const Image& image) {
  return fmt::format("data:{};base64,{}", media_type(image.bytes, "an attachment"),
                     base64(image.bytes));
}

Prompt checked(Prompt prompt) {
  check_text(prompt);
  std::size_t bytes = 0;
  for (const auto& image : prompt.images) {
    media_type(image.bytes, "an attachment");
    bytes += image.bytes.size();
  }
  if (bytes > max_image_bytes) {
    throw Failure(ErrorCode::limit_exceeded,
                  fmt::format("a prompt's images may take {} MiB", max_image_bytes >> 20U));
  }
  if (prompt.output_schema) {
    prompt.output_schema = checked_schema(*prompt.output_schema, "the output schema");
  }
  return prompt;
}

}  // namespace drover
