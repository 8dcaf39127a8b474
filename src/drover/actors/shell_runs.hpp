#pragma once

#include <drover/actors/context.hpp>
#include <drover/launch/shell.hpp>
#include <drover/messages/shell_command.hpp>

#include <list>

namespace drover {

/// Runs callers' commands in the sandboxes of their sessions, each under a keeper of its own.
class ShellRuns {
 public:
  explicit ShellRuns(Self& self) : self_(self) {}

  void start(const SessionHandle& session, ShellCommand command, Promise<ShellOutcome> promise);

  bool has(const SessionId& session) const { return runs_.contains(session); }

  /// Calls `then` once the commands that the session has now are gone, with all that they started.
  void cancel(const SessionId& session, io::Job then);

 private:
  struct Run;
  using Handle = std::weak_ptr<Run>;

  void begin(const Handle& handle, const launch::ShellStart& start);
  static void on_output(Run& run, std::string_view bytes);
  void on_progress(const std::shared_ptr<Run>& run);
  void kill(const std::shared_ptr<Run>& run);
  void finish(const std::shared_ptr<Run>& run, std::optional<Error> failure = {});

  Self& self_;
  std::map<SessionId, std::list<std::shared_ptr<Run>>> runs_;
};

}  // namespace drover
