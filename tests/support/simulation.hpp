#pragma once

#include <drover/actors/protocol.hpp>
#include <drover/engine/client.hpp>
#include <drover/supervisors/tree.hpp>

#include <caf/scheduler/test_coordinator.hpp>
#include <support/checks.hpp>

#include <deque>

namespace drover::test {

/// An actor system that runs only when told to, on a virtual clock.
class VirtualTime {
 public:
  VirtualTime();

  /// Runs until nothing is left to do without time passing.
  void run();
  void advance(Duration time);

 protected:
  virtual bool run_jobs() { return false; }
  ~VirtualTime() = default;

  caf::actor_system_config config_;
  caf::actor_system system_;
  caf::scheduler::test_coordinator& scheduler_;
};

/// An app-server in memory. It answers requests as Codex would; the test writes all else.
struct FakeCodex {
  void write(const std::string& bytes);

  /// Writes a notification about the latest turn of `thread`.
  void notify(const std::string& method, const std::string& members,
              const std::string& thread = "thread-1");
  void complete(const std::string& status = "completed", const std::string& thread = "thread-1");
  void say(const std::string& text, const std::string& thread = "thread-1");
  void exit(int code, bool closes_output = true);

  std::size_t count(const std::string& method) const;

  /// Answers one line from Drover.
  void handle(const std::string& line);

  io::ProcessEvents events;
  std::set<std::string>
      silent_on;  ///< Methods, `turn/started`, or `eof`, that it does not react to.
  std::map<std::string, std::string> refusals;  ///< An error's text, by method.
  std::map<std::string, std::string> results;   ///< By method.
  Strings requests;
  Strings responses;
  std::vector<int> signals;
  std::map<std::string, int> turns;
  std::size_t memory = 0;
  std::string home;
  std::function<bool(const io::Marks&)> end_strays = [](const io::Marks&) { return true; };
  std::function<void(const std::string&)> on_line;  ///< If set, it answers in place of `handle`.
  io::Job on_exit;
  bool exited = false;
  bool reading = false;
  std::string unread;
};

/// The whole engine on virtual time, with a real journal and fake processes.
class Simulation : public VirtualTime, launch::Provisioner {
 public:
  /// With `crashed`, it starts from what that one's disk holds now.
  explicit Simulation(const Simulation* crashed = nullptr);
  Simulation(const Simulation&) = delete;
  Simulation& operator=(const Simulation&) = delete;
  ~Simulation() override;

  /// The reply, once there is one.
  template <class Command>
  auto ask(Command command) {
    using Reply = Result<typename Command::Reply>;
    auto reply = std::make_shared<std::optional<Reply>>();
    post(std::move(command), [reply](Reply given) { *reply = std::move(given); });
    run();
    return reply;
  }

  /// Sends a command, and runs nothing yet.
  template <class Command, class Then>
  void post(Command command, Then then) {
    ask_from_outside(client_, engine_.commands, std::move(command), std::move(then));
  }

  /// Runs one message, job or commit of those that could come next. False if there is none.
  bool step(Dice& dice);

  void open(const std::string& session = "s", SessionSettings settings = {});
  void submit(const std::string& session = "s");
  void cancel(const std::string& session = "s") { ask(CancelTurn{{session}}); }

  /// Opens a session and starts a turn.
  FakeCodex& begin(const std::string& session = "s", SessionSettings settings = {});

  /// These read the journal, after running all that can run.
  Events events(const std::string& session = "s");
  TurnFinished outcome(const std::string& session = "s") {
    return only<TurnFinished>(events(session));
  }
  bool finished(const std::string& session = "s") {
    return !all<TurnFinished>(events(session)).empty();
  }

  Services& services() { return services_; }

  Scratch scratch;
  std::vector<std::shared_ptr<FakeCodex>> processes;
  std::set<std::string> silent_on;  ///< For processes that start from now on.
  std::function<void(const std::shared_ptr<FakeCodex>&)> on_launch;
  std::optional<launch::SpareInputs> spare_inputs;  ///< Without them, no session takes a spare.
  bool reachable = true;
  bool journal_stalled = false;
  SessionHandle context;  ///< Of the latest session.

 private:
  bool run_jobs() override;

  launch::ThreadPlan plan(const SessionId& session, const codex::Choices& choices) override;
  void ready() override {}
  io::Command prepare(const launch::HostSpec& host) override { return {{host.home}}; }
  void adopt(const launch::HostSpec& /*host*/) override {}
  std::shared_ptr<launch::ExecHome> prepare_exec(const launch::HostSpec& /*host*/) override {
    throw Failure(ErrorCode::unsupported, "the simulation has only the app-server");
  }
  const std::vector<Model>& models() override { return models_; }
  io::Command tool_command(const SessionId& /*session*/, const codex::Choices& /*choices*/,
                           const Tool& tool) override {
    return {tool.command};
  }
  void grant(const SessionId& /*session*/, const codex::Choices& /*choices*/,
             const std::string& /*thread*/, const std::string& /*command*/,
             bool /*granted*/) override {}
  void connection_lost(const codex::Provider& /*provider*/) override {}
  bool is_reachable(const codex::Provider& /*provider*/, Duration /*deadline*/) override {
    return reachable;
  }

  std::vector<Model> models_;
  std::deque<io::Job> jobs_;
  std::deque<io::Job> commits_;
  io::Journal journal_;
  io::Store reader_;
  Services services_;
  EngineActors engine_;
  caf::actor client_;
};

}  // namespace drover::test
