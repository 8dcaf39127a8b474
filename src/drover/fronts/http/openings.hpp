#pragma once

#include <drover/engine/port.hpp>
#include <drover/fronts/http/access.hpp>
#include <drover/fronts/http/fleet.hpp>

#include <list>
#include <set>

namespace drover::http {

/// Opens sessions when they are needed, and closes those that are not. A request never sees that:
/// to it, a session simply exists.
class Openings {
 public:
  /// Keeps the session from being opened, changed or closed by anyone else while a copy lives.
  using Hold = std::shared_ptr<const void>;
  using Then = std::function<void(Result<Done>)>;

  Openings(io::Loop& loop, Port& port, const Access& access, Fleet& fleet)
      : loop_(loop), port_(port), access_(access), fleet_(fleet), sweep_(loop), retry_(loop) {}

  /// Runs the jobs for one session in the order given, each once the last has let go.
  void exclusively(const SessionId& session, std::function<void(Hold)> job);

  /// Opens or updates a session that is held.
  void configure(const SessionId& session, SessionSettings settings, Then then);

  /// Calls `then` with a hold once the session is open with its stored settings, or has failed to.
  void need(const SessionId& session, std::function<void(Result<Done>, const Hold&)> then);

  /// Opens the sessions whose turns an earlier server left unfinished.
  void take_up_unfinished(io::Job then);

  /// Closes a session that the journal has failed, and keeps trying to open it again.
  void reopen(const SessionId& session);

  void stop();

 private:
  void run_next(const SessionId& session);
  void take_up(const SessionId& session, io::Job then = [] {});
  void plan_retry(const SessionId& session);
  void plan_sweep();

  /// Closes up to `most` sessions that have had no turn for so long. Tells whether there was one.
  bool close_unused(Duration time, std::size_t most);

  io::Loop& loop_;
  Port& port_;
  const Access& access_;
  Fleet& fleet_;
  std::map<SessionId, std::list<std::function<void(Hold)>>> held_;
  std::set<SessionId> to_retry_;
  std::size_t opening_ = 0;
  std::size_t closing_ = 0;
  bool sweeps_ = false;
  io::Alarm sweep_;
  io::Alarm retry_;
};

}  // namespace drover::http
