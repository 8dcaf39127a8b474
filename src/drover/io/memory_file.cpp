#include <drover/io/memory_file.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <string>

namespace drover::io {
namespace {

/// To replace a file, Codex follows its links and writes beside the last one's text, which is
/// `/memfd:NAME (deleted)`. With the longest name that the kernel takes, no file can be called so.
constexpr std::size_t name_bytes = 249;

}  // namespace

MemoryFile::MemoryFile(fs::path link, std::string_view content)
    : link_(std::move(link)),
      file_(memfd_create(std::string(name_bytes, '-').c_str(), MFD_CLOEXEC)) {
  if (file_.get() < 0) throw_errno(link_);
  file_.write(content);
}

void MemoryFile::wipe() const {
  if (ftruncate(file_.get(), 0) != 0) throw_errno(link_);
}

}  // namespace drover::io
