#pragma once

#include <drover/messages/tools.hpp>

#include <filesystem>

namespace drover::worktrees {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

/// Runs git, with no hooks, no file system monitor, and none of the caller's `GIT_DIR` and the
/// like.
class Git {
 public:
  Git() = default;

  /// It finds the repository from `folder`, and reads the user's settings.
  static Git in(const fs::path& folder);

  /// It reads no settings but those of `git_dir`, so no file that an agent can write makes it start
  /// a program.
  static Git sealed(const fs::path& git_dir, const fs::path& objects);

  Git with(const std::string& variable, const std::string& value) const;
  Git with_setting(const std::string& assignment) const;

  /// On the files of `folder`, and this index of them.
  Git on(const fs::path& folder, const fs::path& index) const;

  /// Gives its output. Throws `process_exited` with what it said.
  std::string run(const Words& arguments, std::string input = {}) const;

  /// The same without the line's end.
  std::string line(const Words& arguments, std::string input = {}) const;

  /// For a question whose no is the status 1: then it gives nothing.
  std::optional<std::string> ask(const Words& arguments, std::string input = {}) const;

 private:
  std::optional<std::string> call(const Words& arguments, std::string input, bool may_say_no) const;

  fs::path folder_ = "/";
  Words settings_;
  Environment environment_;
};

/// Each word with a null character behind it, as `-z --stdin` takes them.
std::string joined(const Words& words);

/// With its time, by which git tells the entries that it cannot trust.
void copy_index(const fs::path& from, const fs::path& to);

}  // namespace drover::worktrees
