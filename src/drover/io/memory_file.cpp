#include <drover/io/memory_file.hpp>

#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

namespace drover::io {

File link_memory_file(const std::filesystem::path& link, std::string_view content) {
  File file(memfd_create(link.filename().c_str(), MFD_CLOEXEC));
  if (file.get() < 0) throw_errno(link);
  file.write(content);
  replace_symlink(link, fmt::format("/proc/{}/fd/{}", getpid(), file.get()));
  return file;
}

bool children_read_memory_files() {
  return prctl(PR_GET_DUMPABLE) == 1 ||
         (geteuid() == 0 && prctl(PR_CAPBSET_READ, CAP_SYS_PTRACE) == 1);
}

}  // namespace drover::io
