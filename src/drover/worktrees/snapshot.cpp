#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>
#include <drover/worktrees/listing.hpp>
#include <drover/worktrees/snapshot.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <climits>

namespace drover::worktrees {
namespace {

/// They would be stored in the repository, and copied for each task.
void refuse_if_huge(const fs::path& checkout, const Words& uncommitted) {
  constexpr std::uintmax_t most_bytes = 1U << 30U;
  std::uintmax_t bytes = 0;
  for (const auto& path : uncommitted) {
    std::error_code unknown;
    const auto size = fs::file_size(checkout / path, unknown);
    if (!unknown && !fs::is_symlink(checkout / path)) bytes += size;
    if (bytes <= most_bytes) continue;
    throw Failure(ErrorCode::limit_exceeded,
                  fmt::format("{} has over 1 GiB of uncommitted files, such as {}, for each "
                              "worktree to copy. Have git ignore them, or give --no-worktree",
                              checkout.string(), path));
  }
}

using GitSettings = std::map<std::string, std::string>;

/// The user's settings that say how files become objects. None of them names a program.
constexpr std::array carried_over{
    "core.autocrlf",   "core.eol",          "core.filemode",       "core.symlinks",
    "core.ignorecase", "core.excludesfile", "core.attributesfile", "core.sharedrepository",
    "user.name",       "user.email",
};

GitSettings read_git_settings(const Git& git) {
  GitSettings settings;
  for (const auto& entry : split(git.run({"config", "--list", "-z"}))) {
    const auto end = entry.find('\n');
    settings[entry.substr(0, end)] = end == std::string::npos ? "true" : entry.substr(end + 1);
  }
  return settings;
}

std::string filters_in(const GitSettings& settings) {
  std::string filters;
  bool has_any = false;
  for (const auto& [key, value] : settings) {
    has_any |= key.starts_with("filter.");
    if (key.starts_with("filter.") || key.starts_with("lfs.extension."))
      filters += joined({key, value});
  }
  return has_any ? filters : std::string();
}

fs::file_status status_of(const fs::path& path) {
  std::error_code absent;
  return fs::symlink_status(path, absent);
}

bool is_behind_link(const fs::path& folder, const fs::path& path) {
  for (auto step = path.parent_path(); !step.empty(); step = step.parent_path()) {
    if (fs::is_symlink(status_of(folder / step))) return true;
  }
  return false;
}

/// `git add` and `git status` would run git inside each nested repository, on its own settings.
/// These two commands only read its `HEAD`. A nested repository that is not tracked ends in `/`.
Words differing_files(const Git& git) {
  return split(git.run({"ls-files", "-z", "--modified", "--others", "--exclude-standard"}));
}

void stage(const Git& git, const fs::path& folder, Words paths) {
  // A file must leave the index before a folder of its name can enter it.
  std::ranges::sort(paths);
  // Adding the link removes what was below it.
  std::erase_if(paths, [&](const auto& path) { return is_behind_link(folder, path); });
  git.run(
      {"update-index", "--add", "--remove", "--replace", "--force-write-index", "-z", "--stdin"},
      joined(paths));
}

std::string tree_of(const Git& git) { return git.line({"write-tree", "--missing-ok"}); }

}  // namespace

Snapshot::Snapshot(fs::path checkout, const fs::path& scratch, const std::set<fs::path>& left_out,
                   const Words& ignored)
    : checkout_(std::move(checkout)), index_(scratch / "index"), own_(Git::in(checkout_)) {
  locate();
  const auto settings = read_git_settings(own_);
  filters_ = filters_in(settings);
  seal(scratch / "git", settings);

  if (!ignored.empty()) {
    Words arguments{"ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--"};
    arguments.insert(arguments.end(), ignored.begin(), ignored.end());
    for (const auto& path : split(own_.run(arguments))) add_files_of(path, beside_);
  }
  const auto is_left_out = [&](const std::string& path) {
    const auto whole = checkout_ / path;
    return std::ranges::any_of(left_out, [&](const auto& x) { return io::is_within(whole, x); });
  };
  stage_checkout(is_left_out);
  std::erase_if(beside_, is_left_out);

  Words arguments{"commit-tree", tree_, "-m", "Uncommitted changes in the checkout"};
  if (const auto head = own_.ask({"rev-parse", "--quiet", "--verify", "HEAD"})) {
    commit_ = trim(*head);
    if (sealed_.line({"rev-parse", commit_ + "^{tree}"}) == tree_) return;
    arguments.insert(arguments.end(), {"-p", commit_});
  }
  commit_ = sealed_.line(arguments);
}

void Snapshot::locate() {
  git_dir_ = own_.line({"rev-parse", "--absolute-git-dir"});
  const auto link = git_dir_ / "commondir";
  // An agent that may commit can do either, and so give git settings of its own.
  if (const auto usual = checkout_ / ".git";
      fs::is_directory(usual) && (!fs::equivalent(usual, git_dir_) || fs::exists(link))) {
    throw Failure(ErrorCode::conflict,
                  fmt::format("{} is damaged or has a `commondir`, so git would obey the settings "
                              "in another folder. Check what has changed it",
                              usual.string()));
  }
  common_dir_ =
      fs::canonical(fs::exists(link) ? git_dir_ / trim(read_file(link, PATH_MAX)) : git_dir_);
  own_ = own_.with("GIT_DIR", git_dir_).on(checkout_, index_);
  if (fs::exists(git_dir_ / "index")) copy_index(git_dir_ / "index", index_);
}

void Snapshot::seal(const fs::path& git_dir, const GitSettings& settings) {
  fs::create_directories(git_dir / "refs");
  fs::create_directory(git_dir / "info");
  io::replace_file(git_dir / "HEAD", "ref: refs/heads/none\n");
  if (const auto format = settings.find("extensions.objectformat");
      format != settings.end() && format->second == "sha256") {
    io::replace_file(git_dir / "config",
                     "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n");
  }
  for (const char* file : {"info/exclude", "info/attributes"}) {
    if (fs::exists(common_dir_ / file)) fs::copy_file(common_dir_ / file, git_dir / file);
  }
  sealed_ = Git::sealed(git_dir, common_dir_ / "objects")
                .with_setting("user.name=Drover")
                .with_setting("user.email=drover@localhost");
  for (const std::string key : carried_over) {
    if (const auto given = settings.find(key); given != settings.end() && !given->second.empty())
      sealed_ = sealed_.with_setting(key + '=' + given->second);
  }
}

void Snapshot::stage_checkout(const std::function<bool(const std::string&)>& is_left_out) {
  // Each entry is "TAG MODE OBJECT STAGE\tPATH". Any tag but these two makes git overlook changes.
  const auto entries = split(own_.run({"ls-files", "-z", "-v", "--stage"}));
  Words overlooked;
  for (const auto& entry : entries) {
    const auto path = entry.substr(entry.find('\t') + 1);
    if (entry.compare(2, 6, "160000") == 0) add_files_of(path, beside_);
    if (entry[0] != 'H' && entry[0] != 'M' && fs::exists(status_of(checkout_ / path)))
      overlooked.push_back(path);
  }
  if (!overlooked.empty()) {
    for (const char* option : {"--no-assume-unchanged", "--no-skip-worktree"})
      own_.run({"update-index", option, "-z", "--stdin"}, joined(overlooked));
  }
  Words paths;
  for (const auto& path : differing_files(own_))
    path.ends_with('/') ? add_files_of(path, paths) : paths.push_back(path);
  std::erase_if(paths, is_left_out);
  refuse_if_huge(checkout_, paths);
  is_empty_ = entries.empty() && paths.empty();
  stage(own_, checkout_, std::move(paths));
  tree_ = tree_of(own_);
}

/// The file itself, or those of the repository that `path` is.
void Snapshot::add_files_of(const std::string& path, Words& files) const {
  const auto whole = checkout_ / path;
  if (const auto status = status_of(whole); !fs::is_directory(status)) {
    if (fs::is_regular_file(status) || fs::is_symlink(status)) files.push_back(path);
  } else if (fs::exists(whole / ".git")) {
    const auto inner =
        Git::in(whole).run({"ls-files", "-z", "--cached", "--others", "--exclude-standard"});
    for (const auto& file : split(inner)) add_files_of(fs::path(path) / file, files);
  }
}

std::set<fs::path> Snapshot::ignored_among(const std::set<fs::path>& folders) const {
  Words asked;
  for (const auto& folder : folders) {
    if (folder != checkout_) asked.push_back(folder.lexically_relative(checkout_));
  }
  std::set<fs::path> ignored;
  if (asked.empty()) return ignored;
  const auto answer = own_.ask({"check-ignore", "-z", "--stdin"}, joined(asked));
  for (const auto& path : split(answer.value_or(""))) ignored.insert(checkout_ / path);
  return ignored;
}

/// Agents can write to a repository in /tmp, and so could give it a filter of their own.
const Git& Snapshot::filtering() const {
  if (filters_in(read_git_settings(own_)) == filters_) return own_;
  throw Failure(ErrorCode::conflict,
                fmt::format("the git filters of {} have changed meanwhile", checkout_.string()));
}

void Snapshot::copy_to(const fs::path& folder, const fs::path& index,
                       const std::string& commit) const {
  copy_index(index_, index);
  if (!is_empty_) {
    (filters_.empty() ? sealed_ : filtering())
        .on(folder, index)
        .run({"checkout-index", "--all", "--index", "--force"});
  }
  for (const auto& path : beside_) {
    if (!fs::exists(status_of(checkout_ / path))) continue;
    fs::create_directories((folder / path).parent_path());
    fs::copy(checkout_ / path, folder / path,
             fs::copy_options::copy_symlinks | fs::copy_options::skip_existing);
  }
  if (commit != commit_) sealed_.on(folder, index).run({"read-tree", "--reset", "-u", commit});
}

/// Takes the files that have a filter, such as that of Git LFS, out of `paths`, and gives their
/// entries for an index. The filter runs in the user's checkout, whose attributes and scripts are
/// not the agent's, and gets only their bytes.
Words Snapshot::take_filtered(const fs::path& folder, Words& paths) const {
  if (filters_.empty() || paths.empty()) return {};
  const auto found = split(own_.run({"check-attr", "-z", "--stdin", "filter"}, joined(paths)));
  Words entries;
  std::set<std::string> staged;
  for (std::size_t i = 0; i + 2 < found.size(); i += 3) {
    const auto& path = found[i];
    const auto status = status_of(folder / path);
    if (found[i + 2] == "unspecified" || found[i + 2] == "unset" || !fs::is_regular_file(status) ||
        is_behind_link(folder, path))
      continue;
    const auto object = filtering().line({"hash-object", "-w", "--path=" + path, folder / path});
    const bool runs = (status.permissions() & fs::perms::owner_exec) != fs::perms::none;
    entries.push_back(fmt::format("{} {}\t{}", runs ? "100755" : "100644", object, path));
    staged.insert(path);
  }
  std::erase_if(paths, [&](const auto& path) { return staged.contains(path); });
  return entries;
}

std::string Snapshot::commit_files(
    const fs::path& folder, const fs::path& index, const std::string& parent,
    const std::string& message, const std::function<bool(const std::string&)>& is_untouched) const {
  const auto git = sealed_.on(folder, index);
  if (parent != commit_) git.run({"read-tree", "--reset", parent});
  auto paths = differing_files(git);
  std::erase_if(paths, [&](const auto& path) { return path.ends_with('/') || is_untouched(path); });
  const auto filtered = take_filtered(folder, paths);
  stage(git, folder, std::move(paths));
  if (!filtered.empty())
    git.run({"update-index", "--add", "--replace", "-z", "--index-info"}, joined(filtered));
  const auto tree = tree_of(git);
  if (tree == (parent == commit_ ? tree_ : git.line({"rev-parse", parent + "^{tree}"})))
    return parent;
  return git.line({"commit-tree", tree, "-p", parent}, message);
}

}  // namespace drover::worktrees
