#include <drover/io/process.hpp>
#include <drover/messages/error.hpp>
#include <drover/worktrees/git.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::worktrees {
namespace {

constexpr Duration deadline = std::chrono::hours(1);

constexpr std::array always{
    "core.hooksPath=/dev/null", "core.fsmonitor=false",    "core.untrackedCache=false",
    "core.splitIndex=false",    "core.ignoreStat=false",   "index.sparse=false",
    "core.safecrlf=false",      "submodule.recurse=false",
};

/// What `git` would otherwise take for the repository, as when Drover is run from a hook.
bool redirects_git(std::string_view name) {
  constexpr std::array harmless{"GIT_CONFIG_", "GIT_EXEC_PATH", "GIT_LFS_", "GIT_SSH", "GIT_SSL_"};
  return name.starts_with("GIT_") &&
         std::ranges::none_of(harmless, [&](const char* start) { return name.starts_with(start); });
}

}  // namespace

Git Git::in(const fs::path& folder) {
  Git git;
  git.folder_ = folder;
  git.settings_.assign(always.begin(), always.end());
  git.environment_ = io::current_environment();
  std::erase_if(git.environment_, [](const auto& entry) { return redirects_git(entry.first); });
  return git.with("GIT_TERMINAL_PROMPT", "0").with("GIT_LITERAL_PATHSPECS", "0");
}

Git Git::sealed(const fs::path& git_dir, const fs::path& objects) {
  auto git = in("/");
  std::erase_if(git.environment_, [](const auto& entry) {
    return entry.first != "HOME" && entry.first != "XDG_CONFIG_HOME" && entry.first != "PATH" &&
           entry.first != "TZ" && entry.first != "LD_LIBRARY_PATH";
  });
  git.environment_.insert({{"GIT_DIR", git_dir},
                           {"GIT_OBJECT_DIRECTORY", objects},
                           {"GIT_CONFIG_GLOBAL", "/dev/null"},
                           {"GIT_CONFIG_NOSYSTEM", "1"}});
  return git;
}

Git Git::with(const std::string& variable, const std::string& value) const {
  auto git = *this;
  git.environment_[variable] = value;
  return git;
}

Git Git::with_setting(const std::string& assignment) const {
  auto git = *this;
  git.settings_.push_back(assignment);
  return git;
}

Git Git::on(const fs::path& folder, const fs::path& index) const {
  auto git = with("GIT_WORK_TREE", folder).with("GIT_INDEX_FILE", index);
  git.folder_ = folder;
  return git;
}

std::optional<std::string> Git::call(const Words& arguments, std::string input,
                                     bool may_say_no) const {
  // It starts elsewhere, so that a relative entry of PATH finds no `git` among an agent's files.
  io::Command command{{"git", "-C", folder_}, environment_};
  for (const auto& setting : settings_)
    command.arguments.insert(command.arguments.end(), {"-c", setting});
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  auto finished = io::run_command(command, deadline, std::move(input));
  if (finished.exit.code == 0) return std::move(finished.output);
  if (finished.exit.code == 1 && may_say_no) return std::nullopt;
  throw Failure(ErrorCode::process_exited,
                fmt::format("`git {}` {}", arguments.at(0), finished.exit.describe()));
}

std::string Git::run(const Words& arguments, std::string input) const {
  return call(arguments, std::move(input), false).value_or("");
}

std::string Git::line(const Words& arguments, std::string input) const {
  auto output = run(arguments, std::move(input));
  if (output.ends_with('\n')) output.pop_back();
  return output;
}

std::optional<std::string> Git::ask(const Words& arguments, std::string input) const {
  return call(arguments, std::move(input), true);
}

std::string joined(const Words& words) {
  std::string text;
  for (const auto& word : words) text.append(word).append(1, '\0');
  return text;
}

void copy_index(const fs::path& from, const fs::path& to) {
  const auto written = fs::last_write_time(from);
  fs::remove(to);
  fs::copy_file(from, to);
  fs::last_write_time(to, written);
}

}  // namespace drover::worktrees
