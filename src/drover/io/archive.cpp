#include <drover/io/archive.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <memory>

namespace drover::io {
namespace {

constexpr std::size_t block_bytes = 1U << 20U;

void rewind(const File& file) {
  if (lseek(file.get(), 0, SEEK_SET) != 0) throw_errno(file.path());
}

}  // namespace

std::string sha512(const File& file) {
  rewind(file);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  EVP_DigestInit(hash.get(), EVP_sha512());
  for (auto block = file.read(block_bytes); !block.empty(); block = file.read(block_bytes)) {
    EVP_DigestUpdate(hash.get(), block.data(), block.size());
  }
  std::string sum(SHA512_DIGEST_LENGTH, '\0');
  EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(sum.data()), nullptr);
  return base64(sum);
}

std::string hex_sha512(const File& file) {
  std::string text;
  for (const char byte : from_base64(sha512(file), "a hash"))
    text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

void unpack(const File& tarball, const fs::path& folder) {
  rewind(tarball);
  const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(),
                                                                      archive_read_free);
  const auto check = [&](int status) {
    if (status >= ARCHIVE_OK) return status;
    throw Failure(ErrorCode::install_failed,
                  fmt::format("cannot unpack into {}: {}", folder.string(),
                              archive_error_string(reader.get())));
  };
  check(archive_read_support_filter_gzip(reader.get()));
  check(archive_read_support_format_tar(reader.get()));
  check(archive_read_open_fd(reader.get(), tarball.get(), block_bytes));
  const auto root = fs::canonical(folder);
  archive_entry* entry = nullptr;
  while (check(archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF) {
    const auto target = root / fs::path(archive_entry_pathname(entry)).relative_path();
    archive_entry_copy_pathname(entry, target.c_str());
    check(archive_read_extract(reader.get(), entry,
                               ARCHIVE_EXTRACT_SECURE_NODOTDOT | ARCHIVE_EXTRACT_SECURE_SYMLINKS));
  }
}

}  // namespace drover::io
