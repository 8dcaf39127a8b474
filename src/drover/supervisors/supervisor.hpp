#pragma once

#include <drover/actors/context.hpp>

namespace drover {

/// What a supervisor does when a child ends without being asked to.
enum class Restart : std::uint8_t {
  essential,   ///< Stops the other children and ends too.
  on_failure,  ///< Starts it again after a failure, with a growing delay. See `max_restarts`.
  never,
};

/// One more failure than this within `restart_window` counts as an essential child's.
inline constexpr std::size_t max_restarts = 5;
inline constexpr Duration restart_window = std::chrono::seconds(30);

struct ChildSpec {
  std::string name;
  std::function<caf::actor(caf::actor_system&)> start;
  Restart restart = Restart::on_failure;
  /// It is asked to stop, and killed if it has not by then.
  Duration stop_deadline = std::chrono::seconds(5);
  /// Leads to the child across restarts.
  Address address{};
};

/// Starts `children` in order, before it returns. When asked to stop, the supervisor stops them one
/// by one in reverse order and then ends.
caf::actor spawn_supervisor(caf::actor_system& system, std::vector<ChildSpec> children);

/// Asks any of Drover's actors to stop.
void ask_to_stop(const caf::actor& actor);

}  // namespace drover
