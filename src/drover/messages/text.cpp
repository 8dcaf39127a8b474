#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <boost/algorithm/hex.hpp>

#include <algorithm>
#include <fstream>
#include <random>

namespace drover {
namespace {

const unsigned char* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return text.substr(0, text.find_last_not_of(blank) + 1);
}

std::string_view without_bom(std::string_view text) {
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::size_t count_characters(std::string_view text) {
  return static_cast<std::size_t>(
      std::ranges::count_if(text, [](unsigned char c) { return (c & 0xc0U) != 0x80U; }));
}

std::string base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), unsigned_bytes(bytes),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string from_base64(std::string_view text, std::string_view what) {
  text = trim(text);
  std::string bytes(text.size() / 4 * 3, '\0');
  const auto padding = text.size() - (text.find_last_not_of('=') + 1);
  if (text.size() % 4 != 0 || padding > 2 ||
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()), unsigned_bytes(text),
                      static_cast<int>(text.size())) < 0)
    throw Failure(ErrorCode::invalid_input, fmt::format("{} is not base64", what));
  bytes.resize(bytes.size() - padding);
  return bytes;
}

std::string digest(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  SHA256(unsigned_bytes(bytes), bytes.size(), sum.data());
  std::string text;
  boost::algorithm::hex_lower(sum.begin(), sum.begin() + 16, std::back_inserter(text));
  return text;
}

std::string random_name() {
  thread_local std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

std::string read_file(const std::filesystem::path& file, std::size_t max_bytes) {
  std::ifstream in(file, std::ios::binary);
  std::string bytes;
  std::array<char, 16384> chunk{};
  while (in.read(chunk.data(), chunk.size()) || in.gcount() > 0) {
    bytes.append(chunk.data(), static_cast<std::size_t>(in.gcount()));
    if (bytes.size() > max_bytes) {
      throw Failure(ErrorCode::limit_exceeded,
                    fmt::format("{} is larger than {} bytes", file.string(), max_bytes));
    }
  }
  if (!in.eof()) {
    throw Failure(ErrorCode::invalid_input, fmt::format("cannot read {}: {}", file.string(),
                                                        std::generic_category().message(errno)));
  }
  return bytes;
}

}  // namespace drover
