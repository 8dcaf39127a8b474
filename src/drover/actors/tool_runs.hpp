#pragma once

#include <drover/actors/context.hpp>

#include <list>

namespace drover {

/// Runs the functions and commands of host tools, any number at once.
class ToolRuns {
 public:
  using Then = std::function<void(ToolAnswer)>;

  ToolRuns(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  /// `then` is not called once the run has been stopped.
  void start(const ToolCall& call, const std::shared_ptr<const Tool>& tool, Then then);
  void stop(const std::string& call);

  /// Calls `then` once the commands that were stopped have ended, with all that they started.
  void await_ends(io::Job then);

 private:
  struct Run {
    std::string call;
    Then then;
    std::stop_source stop{};
    std::unique_ptr<io::Process> process{};
    std::string output{};
    std::optional<io::Exit> exit{};
    bool output_closed = false;
    Timer deadline{};
  };
  using Handle = std::weak_ptr<Run>;

  void start_command(const std::shared_ptr<Run>& run, const Tool& tool, const RawJson& input);
  void on_output(const Handle& handle, const std::string& bytes);
  void on_progress(const Handle& handle);
  void finish(const Handle& handle, ToolAnswer answer);

  Self& self_;
  SessionHandle session_;
  std::list<std::shared_ptr<Run>> runs_;
  std::vector<io::Job> awaiting_;
};

}  // namespace drover
