#pragma once

#include <drover/io/journal.hpp>
#include <drover/io/loop.hpp>
#include <drover/messages/cluster_commands.hpp>
#include <drover/messages/observer.hpp>

#include <future>

namespace drover {

/// A command, and who is to hear its answer.
template <class Command>
struct Request {
  Command command;
  std::function<void(Result<typename Command::Reply>)> then;
};

template <class... Commands>
struct CommandList {
  using AnyRequest = std::variant<Request<Commands>...>;
};

using AllCommands =
    CommandList<OpenSession, SubmitTurn, CompactSession, SteerTurn, CancelTurn, UpdateSession,
                WakeSession, StopSession, RunCommand, ReadEvents, AnswerTool, AnswerApproval,
                CloseSession, ListSessions, DescribeSession, DescribeTurn, ExportSession,
                ImportSession, ForkSession, DestroySession, PruneSessions, ListChildren, ListHosts,
                ListEndpoints, ListModels, ListWorkers, ReadPatch>;

using AnyRequest = AllCommands::AnyRequest;

/// The engine on this machine, as its gateway sees it. Any thread may use it.
struct LocalEngine {
  const Settings& settings;
  io::Loop& loop;
  io::Journal& journal;
  /// Answers come on the loop.
  std::function<void(AnyRequest)> send;
  /// Pauses an endpoint as if it had refused a turn here.
  std::function<void(const EndpointInfo&)> pause;

  // These two block, so they are not for the loop. They throw `Failure`.

  template <class Command>
  typename Command::Reply call(Command command) const {
    return await<typename Command::Reply>(
        [&](auto then) { send(Request<Command>{std::move(command), std::move(then)}); });
  }

  /// Commits `work`.
  void write(const std::function<void(io::Store&)>& work) const {
    await<Done>([&](auto then) {
      journal.submit([&](io::Store& store) { return work(store), Done{}; }, std::move(then));
    });
  }

 private:
  template <class T>
  static T await(const auto& start) {
    const auto promise = std::make_shared<std::promise<Result<T>>>();
    start([promise](Result<T> result) { promise->set_value(std::move(result)); });
    return std::move(promise->get_future().get().value());
  }
};

/// Takes all of a front's commands in the engine's place, so that they can run on other machines.
class Gateway {
 public:
  /// Gives the settings with which a stored session is opened again.
  using Recall = std::function<SessionSettings(const SessionInfo&)>;

  virtual ~Gateway() = default;

  /// The local engine's, made from the front's with their folders chosen.
  virtual Settings local_settings(Settings settings) = 0;

  /// Who hears of the local engine's own sessions, if anyone.
  virtual Observer* local_observer() { return nullptr; }

  /// `observer` is to hear of all sessions, wherever they run. Throws `Failure`.
  virtual void start(LocalEngine engine, Observer* observer) = 0;

  /// It is called on the loop. Any thread may answer.
  virtual void send(AnyRequest request) = 0;

  /// For a front that keeps those settings with its sessions. Call it before the first command.
  virtual void recall_with(Recall /*recall*/) {}

  /// The commands that wait for a worker fail with `closed`, as will those that would have to.
  virtual void give_up_waiting() {}

  /// The local engine has stopped, but its journal and loop still work. It blocks until every
  /// command is answered.
  virtual void stop() = 0;
};

}  // namespace drover
