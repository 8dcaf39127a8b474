#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace drover {

std::string_view trim(std::string_view text);

/// `text` without a leading UTF-8 byte-order mark.
std::string_view without_bom(std::string_view text);

/// For ASCII letters.
std::string lowercase(std::string_view text);

/// The code points in UTF-8 text.
std::size_t count_characters(std::string_view text);

std::string base64(std::string_view bytes);

/// Throws `invalid_input`, naming `what`.
std::string from_base64(std::string_view text, std::string_view what);

/// 128 bits of SHA-256, in hexadecimal: a file name or a fingerprint for any bytes.
std::string digest(std::string_view bytes);

/// 64 random bits in hexadecimal.
std::string random_name();

/// Reads a file or pipe that a user named. Throws `invalid_input` or `limit_exceeded`.
std::string read_file(const std::filesystem::path& file, std::size_t max_bytes);

}  // namespace drover
