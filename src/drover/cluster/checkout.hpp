#pragma once

#include <drover/cluster/replica.hpp>
#include <drover/io/files.hpp>
#include <drover/messages/secrets.hpp>
#include <drover/worktrees/git.hpp>

namespace drover::cluster {

/// A session's own checkout of its `repository`, which goes with this object. Calls block.
///
/// The agent's `.git` is never read: what has changed is judged from a second repository, which
/// commands cannot see.
class Checkout {
 public:
  struct Folders {
    std::filesystem::path files;
    std::filesystem::path hidden;
  };

  /// With the files of `from`, if there is one. Throws `invalid_input`, `request_timeout` or
  /// `workspace_lost`; or `closed` if `is_wanted` says no while it fetches.
  Checkout(const Folders& parents, const std::string& repository, const std::string& revision,
           const Checkpoint* from, const std::function<bool()>& is_wanted);

  const std::filesystem::path& folder() const { return files_.path(); }

  /// The files as they are now, but for those that hold a key.
  Checkpoint checkpoint(std::uint64_t seq, const Secrets& secrets) const;

 private:
  std::string fetch(const std::string& repository, const std::string& revision,
                    const std::function<bool()>& is_wanted) const;
  worktrees::Git git(const char* index) const;

  io::TempDir files_;
  io::TempDir hidden_;
  std::string base_;
};

struct CallCount {
  std::size_t begun = 0;
  std::size_t running = 0;
};

/// Of the calls behind the event `after` that may change files.
CallCount count_calls(io::Store& store, io::SessionKey session, std::uint64_t after);

Error lost_files();

}  // namespace drover::cluster
