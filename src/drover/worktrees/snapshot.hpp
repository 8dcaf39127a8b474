#pragma once

#include <drover/io/files.hpp>
#include <drover/worktrees/git.hpp>

#include <set>

namespace drover::worktrees {

/// A checkout's state at one moment, as a commit, and all use of git on copies of it. It adds
/// objects to the repository, and changes nothing else there. Any thread may use it.
class Snapshot {
 public:
  /// `scratch` is a new folder that agents cannot write to. Files in `left_out` are taken as the
  /// index has them. `ignored` are pathspecs of ignored files that copies get too.
  Snapshot(fs::path checkout, const fs::path& scratch, const std::set<fs::path>& left_out,
           const Words& ignored);

  const fs::path& checkout() const { return checkout_; }
  const fs::path& common_dir() const { return common_dir_; }

  /// `HEAD`, or a commit on top of it that holds what is not committed.
  const std::string& commit() const { return commit_; }

  /// For files that an agent has had.
  const Git& sealed() const { return sealed_; }

  /// Those of `folders` that git ignores, so that no copy has them.
  std::set<fs::path> ignored_among(const std::set<fs::path>& folders) const;

  /// Fills the empty `folder`, and writes its `index`. With another `commit`, that is put on top.
  void copy_to(const fs::path& folder, const fs::path& index, const std::string& commit) const;

  /// Commits the files of a copy on top of `parent`, and gives that if they are the same.
  /// It does not look at those for which `is_untouched` holds.
  std::string commit_files(const fs::path& folder, const fs::path& index, const std::string& parent,
                           const std::string& message,
                           const std::function<bool(const std::string&)>& is_untouched) const;

 private:
  void locate();
  void seal(const fs::path& git_dir, const std::map<std::string, std::string>& settings);
  void stage_checkout(const std::function<bool(const std::string&)>& is_left_out);
  void add_files_of(const std::string& path, Words& files) const;
  Words take_filtered(const fs::path& folder, Words& paths) const;
  const Git& filtering() const;

  fs::path checkout_;
  fs::path index_;
  fs::path git_dir_;
  fs::path common_dir_;
  Git own_;  ///< With the user's settings: only for the checkout, and for fresh copies of it.
  Git sealed_;
  std::string filters_;  ///< Their settings; empty if the user has none.
  bool is_empty_ = false;
  std::string commit_;
  std::string tree_;
  Words beside_;  ///< Files that copies get although the commit lacks them.
};

}  // namespace drover::worktrees
