#include <drover/worktrees/listing.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>
#include <thread>

namespace drover::worktrees {
namespace {

using namespace std::chrono_literals;

constexpr char folder_mark = 'd';

bool is_folder(const std::string& stamp) { return stamp.starts_with(folder_mark); }

struct CloseFolder {
  void operator()(DIR* folder) const { closedir(folder); }
};

}  // namespace

std::optional<Listing> Listing::of(const std::filesystem::path& folder,
                                   std::string_view passed_over, std::size_t most) {
  Listing listing;
  for (std::vector<std::string> pending{""}; !pending.empty();) {
    const auto prefix = std::move(pending.back());
    pending.pop_back();
    const std::unique_ptr<DIR, CloseFolder> open(opendir((folder / prefix).c_str()));
    // Codex's sandbox makes folders that last as long as one command.
    if (!open && errno == ENOENT && !prefix.empty()) continue;
    if (!open) {
      // It counts as a file, since it may hold any.
      listing.stamps_[prefix + '.'] = "unreadable";
      continue;
    }
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this thread's own
    while (const auto* entry = readdir(open.get())) {
      const std::string name = &entry->d_name[0];
      if (name == "." || name == ".." || (prefix.empty() && name == passed_over)) continue;
      struct stat status{};
      const bool known =
          fstatat(dirfd(open.get()), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
      if (!known && errno == ENOENT) continue;
      if (listing.stamps_.size() >= most) return std::nullopt;
      auto& stamp = listing.stamps_[prefix + name];
      if (S_ISDIR(status.st_mode)) {
        stamp = fmt::format("{}{:o}", folder_mark, status.st_mode);
        pending.push_back(prefix + name + '/');
        continue;
      }
      // No program can set the time of the last change of status.
      const auto changed = status.st_ctim.tv_sec * 1s + status.st_ctim.tv_nsec * 1ns;
      listing.newest_ = std::max(listing.newest_, changed);
      stamp = fmt::format("{}:{}:{}", status.st_ino, status.st_size, changed.count());
    }
  }
  return listing;
}

std::string Listing::text() const {
  std::string text;
  for (const auto& [path, stamp] : stamps_)
    text.append(stamp).append(1, ' ').append(path).append(1, '\0');
  return text;
}

Listing Listing::from_text(std::string_view text) {
  Listing listing;
  for (const auto& entry : split(text)) {
    const auto space = entry.find(' ');
    listing.stamps_.emplace_hint(listing.stamps_.end(), entry.substr(space + 1),
                                 entry.substr(0, space));
  }
  return listing;
}

bool Listing::agrees(const Listing& other, const std::string& path) const {
  return has(path) && other.has(path) && stamps_.at(path) == other.stamps_.at(path);
}

std::vector<std::string> Listing::changed_since(const Listing& earlier) const {
  std::vector<std::string> paths;
  for (const auto& [path, stamp] : stamps_) {
    if (!is_folder(stamp) && !agrees(earlier, path)) paths.push_back(path);
  }
  for (const auto& [path, stamp] : earlier.stamps_) {
    if (!is_folder(stamp) && (!has(path) || is_folder(stamps_.at(path)))) paths.push_back(path);
  }
  return paths;
}

void Listing::outwait() const {
  const std::chrono::nanoseconds tick = newest_ % 1s == 0s ? 2000ms : 10ms;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - newest_;
  if (age < tick) std::this_thread::sleep_for(std::min(tick, tick - age));
}

std::vector<std::string> split(std::string_view text, char end) {
  std::vector<std::string> pieces;
  for (auto at = text.find(end); at != std::string_view::npos; at = text.find(end)) {
    pieces.emplace_back(text.substr(0, at));
    text.remove_prefix(at + 1);
  }
  return pieces;
}

}  // namespace drover::worktrees
