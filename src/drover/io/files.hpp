#pragma once

// Failures are thrown as `std::filesystem::filesystem_error`.

#include <filesystem>
#include <string_view>
#include <utility>

namespace drover::io {

namespace fs = std::filesystem;

/// Throws what `errno` says about `path`.
[[noreturn]] void throw_errno(const fs::path& path);

/// Owns a file descriptor.
class File {
 public:
  explicit File(int descriptor = -1) : descriptor_(descriptor) {}

  /// Opens with `O_CLOEXEC`. By default a new file is for its owner alone.
  File(const fs::path& path, int flags, unsigned mode = 0600);

  File(File&& other) noexcept : descriptor_(other.release()) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

  /// Where the open file is now, with links resolved.
  fs::path path() const;

  void write(std::string_view bytes) const;

  /// At most `max_bytes` from the current position. Fewer only at the end.
  std::string read(std::size_t max_bytes) const;

 private:
  int descriptor_ = -1;
};

/// Waits for a lock that excludes other threads and processes until the file is closed.
File lock_file(const fs::path& path);

/// A new private folder, removed with what it holds unless it was moved away.
class TempDir {
 public:
  TempDir(const fs::path& parent, std::string_view prefix);
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// Creates a folder with mode 0700, and its parents. One that exists is left as it is.
void make_private_dir(const fs::path& path);

/// Readers see the old file or the new one, never a part.
void replace_file(const fs::path& path, std::string_view bytes, unsigned mode = 0600);
void replace_symlink(const fs::path& link, const fs::path& target);

/// Whether `path` is `folder` or lies below it, judged by their spelling.
bool is_within(const fs::path& path, const fs::path& folder);

/// Changes whenever the file does. Empty if there is none.
std::string file_identity(const fs::path& path);

}  // namespace drover::io
