#include <drover/io/files.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/guards.hpp>
#include <drover/launch/workspace.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>

#include <algorithm>
#include <ranges>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_git_config_bytes = 16U << 20U;

/// Mounting a link would show the cell whatever it leads to.
fs::file_type own_type(const fs::path& path) {
  std::error_code absent;
  return fs::symlink_status(path, absent).type();
}

bool is_mountable(const fs::path& path) {
  return own_type(path) == fs::file_type::regular || own_type(path) == fs::file_type::directory;
}

std::string git_file_text(const fs::path& file) {
  if (own_type(file) != fs::file_type::regular) return {};
  auto text =
      attempt([&] { return io::File(file, O_RDONLY | O_NONBLOCK).read(max_git_config_bytes); });
  return text.ok() ? std::string(trim(text.value())) : std::string();
}

/// The folder of a checkout's `HEAD`, and the one that it shares with other worktrees.
std::set<fs::path> git_dirs_of(const fs::path& folder) {
  constexpr std::string_view pointer = "gitdir: ";
  auto own = folder.filename() == ".git" ? folder : folder / ".git";
  if (const auto text = git_file_text(own); text.starts_with(pointer))
    own = folder / text.substr(pointer.size());
  std::set<fs::path> git_dirs;
  for (const auto& path : {own, own / git_file_text(own / "commondir")}) {
    std::error_code absent;
    // Codex's sandbox puts empty `.git` folders into writable ones.
    if (auto real = fs::canonical(path, absent);
        !absent && own_type(real / "HEAD") != fs::file_type::not_found &&
        fs::is_directory(real, absent))
      git_dirs.insert(std::move(real));
  }
  return git_dirs;
}

/// Only what exists can be mounted. What we may not create, a command may not either.
void reserve_git_files(const fs::path& git_dir) {
  const auto reserve = [&](const char* name) {
    const io::File made(::open((git_dir / name).c_str(), O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  };
  const auto common_dir = git_dir / git_file_text(git_dir / "commondir");
  if (lowercase(git_file_text(common_dir / "config")).contains("worktreeconfig"))
    reserve("config.worktree");
  // Git takes the others from the common folder alone.
  if (is_mountable(git_dir / "commondir")) return;
  reserve("config");
  std::error_code refused;
  fs::create_directory(git_dir / "hooks", refused);
}

}  // namespace

void reserve_settings_dir(const Environment& environment, const std::set<fs::path>& roots) {
  const auto folder = default_config_file(environment).parent_path();
  if (!folder.empty() && is_within_any(fs::weakly_canonical(folder), roots))
    io::make_private_dir(folder);
}

void guard_git(Cell& cell) {
  const std::set roots(std::from_range, cell.folders);
  auto fixed = cell.read_only;
  fixed.insert_range(cell.hidden);
  const auto is_writable = [&](const fs::path& path) {
    return is_within_any(path, roots) && !is_within_any(path, fixed);
  };
  for (const auto& folder : roots) {
    const auto git = folder / ".git";
    if (own_type(git) == fs::file_type::regular && is_writable(git)) cell.read_only.insert(git);
    for (const auto& git_dir : git_dirs_of(folder) | std::views::filter(is_writable)) {
      if (!std::ranges::contains(cell.folders, git_dir)) cell.folders.push_back(git_dir);
      reserve_git_files(git_dir);
      // Each of the other worktrees has its `commondir` and `config.worktree` in `worktrees`.
      for (const char* name : {"config", "config.worktree", "commondir", "hooks", "worktrees"}) {
        if (is_mountable(git_dir / name)) cell.read_only.insert(git_dir / name);
      }
    }
  }
}

void pin_parents(Cell& cell) {
  const std::set roots(std::from_range, cell.folders);
  auto guarded = cell.read_only;
  guarded.insert_range(cell.hidden);
  for (const auto& path : guarded) {
    for (auto parent = path.parent_path();
         parent.has_relative_path() && is_within_any(parent, roots);
         parent = parent.parent_path()) {
      if (!is_within_any(parent, guarded) && !std::ranges::contains(cell.folders, parent))
        cell.folders.push_back(parent);
    }
  }
}

std::optional<fs::path> file_to_show(const Cell& cell, std::string_view name) {
  const auto given = variable(cell.environment, name);
  if (given.empty()) return std::nullopt;
  const std::set folders(std::from_range, cell.folders);
  std::error_code absent;
  fs::path file;
  for (const auto& part : fs::absolute(given)) {
    file = fs::canonical(file / part, absent);
    if (absent || is_within_any(file, folders)) return std::nullopt;
  }
  return fs::is_regular_file(file, absent) ? std::optional(file) : std::nullopt;
}

}  // namespace drover::launch
