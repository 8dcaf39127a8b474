// A worktree's entries are written as gitrepository-layout(5) describes them. `git worktree add`
// would cost four processes and a look at every other worktree, and two at once can fail.

#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>
#include <drover/worktrees/record.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <climits>

namespace drover::worktrees {
namespace {

constexpr std::array field_names{"folder",  "checkout", "common_dir", "base",
                                 "settled", "sealed",   "spare"};

fs::path link_of(const fs::path& place, Record::Field field) {
  return place / field_names.at(static_cast<std::size_t>(field));
}

/// Empty unless it is a plain file. An agent may have put anything in its place.
std::string first_line(const fs::path& path) {
  const io::File file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return std::string(trim(file.read(PATH_MAX)));
}

void ensure_line(const fs::path& path, const std::string& line) {
  if (first_line(path) != line) io::replace_file(path, line + '\n', 0666);
}

bool is_real_folder(const fs::path& path) { return fs::is_directory(fs::symlink_status(path)); }

}  // namespace

std::optional<Record> Record::lock(const fs::path& place) {
  for (;;) {
    io::make_private_dir(place);
    io::File folder(::open(place.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder.get() < 0 && errno == ENOENT) continue;
    if (folder.get() < 0) io::throw_errno(place);
    if (flock(folder.get(), LOCK_EX | LOCK_NB) != 0) return std::nullopt;
    // A clean-up may have removed it just now.
    if (struct stat status{}; fstat(folder.get(), &status) == 0 && status.st_nlink > 0)
      return Record(place, std::move(folder));
  }
}

std::string Record::read(const fs::path& place, Field field) {
  std::error_code absent;
  return fs::read_symlink(link_of(place, field), absent);
}

std::string Record::get(Field field) const {
  if (!known_.contains(field)) known_[field] = read(place_, field);
  return known_[field];
}

void Record::set(Field field, const std::string& value) const {
  const auto link = link_of(place_, field);
  const auto before = get(field);
  if (value == before) return;
  if (before.empty()) {
    fs::create_symlink(value, link);
  } else if (value.empty()) {
    fs::remove(link);
  } else {
    io::replace_symlink(link, value);
  }
  known_[field] = value;
}

Listing Record::list() const {
  const auto top = folder();
  return Listing::of(top, is_real_folder(top / ".git") ? "" : ".git").value_or(Listing{});
}

Git Record::repository() const { return Git::in("/").with("GIT_DIR", common_dir()); }

std::optional<std::string> Record::tip() const {
  const auto line = first_line(common_dir() / ref());
  const std::string_view loose = line;
  if (loose.size() >= 40 && loose.find_first_not_of("0123456789abcdef") == std::string::npos)
    return std::string(loose);
  const auto found = repository().ask({"rev-parse", "--quiet", "--verify", ref()});
  return found ? std::optional(std::string(trim(*found))) : std::nullopt;
}

void Record::move_branch(const std::string& commit) const {
  if (!fs::is_directory(common_dir() / "refs/heads")) {
    repository().run({"update-ref", "--no-deref", ref(), commit});
    return;
  }
  // Git passes over a name with this ending.
  const auto staged = common_dir() / (ref() + ".lock");
  fs::remove(staged);
  io::File(staged, O_WRONLY | O_CREAT | O_EXCL, 0666).write(commit + '\n');
  fs::rename(staged, common_dir() / ref());
}

void Record::link() const {
  const auto admin = admin_dir();
  const auto pointer = folder() / ".git";
  if (!is_real_folder(admin)) fs::remove(admin);
  fs::create_directories(admin);
  ensure_line(admin / "commondir", "../..");
  ensure_line(admin / "HEAD", "ref: " + (has_reftable() ? "refs/heads/.invalid" : ref()));
  if (has_reftable()) {
    fs::create_directory(admin / "reftable");
    repository().with("GIT_DIR", admin).run({"symbolic-ref", "HEAD", ref()});
  }
  copy_index(index(), admin / "index");
  // A repository that the agent has made in its place is a part of its work.
  if (!is_real_folder(pointer)) ensure_line(pointer, "gitdir: " + admin.string());
  // Last, since git lists the worktree from then on.
  ensure_line(admin / "gitdir", pointer);
}

void Record::remove_folder() const {
  fs::remove(first_listing());
  if (is_real_folder(admin_dir())) fs::remove(admin_dir() / "gitdir");
  fs::remove_all(admin_dir());
  fs::remove_all(folder());
}

void Record::remove_branch() const {
  // A branch that git has neither packed nor moved is this one file.
  const auto loose = common_dir() / ref();
  std::error_code absent;
  const auto packed = fs::last_write_time(common_dir() / "packed-refs", absent);
  if (const auto written = fs::last_write_time(loose, absent);
      !absent && packed < written && !fs::exists(common_dir() / "logs" / ref())) {
    fs::remove(loose);
    return;
  }
  repository().run({"update-ref", "--no-deref", "-d", ref()});
}

}  // namespace drover::worktrees
