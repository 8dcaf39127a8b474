#include <drover/io/free_memory.hpp>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>

namespace drover::io {
namespace {

namespace fs = std::filesystem;

/// The number behind the word `key`, or with no key the one that the file begins with.
std::optional<std::size_t> number_in(const fs::path& file, std::string_view key = {}) {
  std::ifstream in(file);
  for (std::string word; word != key && in >> word;) {
  }
  std::size_t number = 0;
  return in >> number ? std::optional(number) : std::nullopt;
}

fs::path own_cgroup(const fs::path& root) {
  constexpr std::string_view unified = "0::/";
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(unified)) return line.substr(unified.size());
  }
  return {};
}

}  // namespace

std::size_t free_memory(const fs::path& root) {
  const auto kib = number_in(root / "proc/meminfo", "MemAvailable:");
  auto free = kib ? *kib << 10U : std::numeric_limits<std::size_t>::max();
  for (auto group = own_cgroup(root);; group = group.parent_path()) {
    const auto folder = root / "sys/fs/cgroup" / group;
    if (const auto limit = number_in(folder / "memory.max")) {
      auto room = *limit;
      // The kernel takes cached files back before it swaps.
      for (const char* cache : {"active_file", "inactive_file"})
        room += number_in(folder / "memory.stat", cache).value_or(0);
      free =
          std::min(free, room - std::min(room, number_in(folder / "memory.current").value_or(0)));
    }
    if (group.empty()) return free;
  }
}

}  // namespace drover::io
