#include <drover/io/files.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace drover::io {
namespace {

fs::path unused_sibling(const fs::path& path) { return path.string() + "." + random_name(); }

}  // namespace

void throw_errno(const fs::path& path) {
  throw fs::filesystem_error("", path, std::error_code(errno, std::generic_category()));
}

File::File(const fs::path& path, int flags, unsigned mode)
    : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) throw_errno(path);
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

fs::path File::path() const {
  return fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor_));
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const auto written = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (written < 0) throw_errno(path());
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

std::string File::read(std::size_t max_bytes) const {
  std::string bytes(max_bytes, '\0');
  std::size_t size = 0;
  while (size < max_bytes) {
    const auto count = TEMP_FAILURE_RETRY(::read(descriptor_, &bytes[size], max_bytes - size));
    if (count < 0) throw_errno(path());
    if (count == 0) break;
    size += static_cast<std::size_t>(count);
  }
  bytes.resize(size);
  return bytes;
}

File lock_file(const fs::path& path) {
  File file(path, O_RDWR | O_CREAT);
  if (TEMP_FAILURE_RETRY(flock(file.get(), LOCK_EX)) != 0) throw_errno(path);
  return file;
}

TempDir::TempDir(const fs::path& parent, std::string_view prefix)
    : path_(parent / (std::string(prefix) + random_name())) {
  if (::mkdir(path_.c_str(), 0700) != 0) throw_errno(parent);
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void make_private_dir(const fs::path& path) {
  fs::create_directories(path.parent_path());
  if (::mkdir(path.c_str(), 0700) != 0 && !fs::is_directory(path)) throw_errno(path);
}

void replace_file(const fs::path& path, std::string_view bytes, unsigned mode) {
  const auto staged = unused_sibling(path);
  File(staged, O_WRONLY | O_CREAT | O_EXCL, mode).write(bytes);
  fs::rename(staged, path);
}

void replace_symlink(const fs::path& link, const fs::path& target) {
  std::error_code absent;
  if (fs::read_symlink(link, absent) == target) return;
  const auto staged = unused_sibling(link);
  fs::create_symlink(target, staged);
  fs::rename(staged, link);
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

std::string file_identity(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {};
  return path.string() + ':' + std::to_string(status.st_ino) + ':' +
         std::to_string(status.st_size) + ':' + std::to_string(status.st_mtim.tv_sec) + '.' +
         std::to_string(status.st_mtim.tv_nsec);
}

}  // namespace drover::io
