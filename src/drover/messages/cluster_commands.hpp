#pragma once

// What only an engine on a cluster has to tell.

#include <drover/messages/event.hpp>

namespace drover {

/// The kind of notice that comes first when a turn goes on behind the loss of its worker.
inline constexpr std::string_view worker_lost = "worker_lost";

struct WorkerInfo {
  std::string name;  ///< A worker has a new one each time it starts.
  std::string host;
  Event::Time started;
  std::size_t concurrency = 0;
  std::size_t busy = 0;      ///< Sessions that take one of its places.
  std::size_t sessions = 0;  ///< All that it owns.
  bool draining = false;
};

/// The workers whose lease holds, by name. One machine has none.
struct ListWorkers {
  using Reply = std::vector<WorkerInfo>;
};

/// Throws `invalid_input` for what git could take for an option, and for a password, which would
/// be stored.
void check_git_source(std::string_view repository, std::string_view revision);

/// Gives what a session has changed in its checkout, as the `diff` of a batch's results but with
/// the whole patch. Fails with `not_found` if it has no `repository`, or with `workspace_lost`.
struct ReadPatch {
  using Reply = RawJson;
  SessionId session;
};

}  // namespace drover
