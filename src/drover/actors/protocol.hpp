#pragma once

// What the built-in actors say to each other, and how each is started.
//
//     host -> process -> rpc -> turn -> stream -> readers
//
// Replies travel the same way as notifications, so all arrive in the order that Codex wrote them.
// Notifications go straight from the host to the turn while nothing is on the longer way.

#include <drover/actors/context.hpp>
#include <drover/codex/multiplexer.hpp>
#include <drover/history/mend.hpp>
#include <drover/messages/commands.hpp>
#include <drover/messages/policy.hpp>

namespace drover {

// -- Pool: places leases on hosts ---------------------------------------------------------------

/// All that a host which is started ahead of a session must have in common with it.
struct SpareRecipe {
  launch::HostSpec spec;  ///< With no home.
  std::string tenant;
  bool on_disk = false;  ///< Of the session's thread.
  std::string process_inputs;
  std::string thread{};  ///< The params of its `thread/start`, if that is sent ahead too.
  std::string thread_inputs{};

  SpareRecipe without_thread() const { return {spec, tenant, on_disk, process_inputs}; }
  bool operator==(const SpareRecipe&) const = default;
};

/// The pool attaches the lease to a host with room, starting one if need be.
struct PlaceLease {
  using Reply = caf::actor;
  launch::HostSpec spec;
  codex::Lease lease{};
  caf::actor holder;
  SessionId session;
  caf::actor listener{};
  std::optional<SpareRecipe> spare{};
};

/// From a host, once its process runs.
struct HostStarted {
  caf::actor host;
  int process = 0;
};

/// From a host, when a lease has ended.
struct LeaseEnded {
  caf::actor host;
};

/// From a host that is to get no more leases.
struct RetireHost {
  caf::actor host;
};

// -- Host: one app-server process ---------------------------------------------------------------

/// From the pool. Every lease ends with one `LeaseLost`.
struct Attach {
  codex::Lease lease{};
  caf::actor holder;
  SessionId session;
  caf::actor listener{};  ///< Where notifications end up.
  std::string home{};     ///< The session's, which a spare's becomes.
};

/// Ends the lease and all that runs on it, as the end of its holder does.
struct Detach {
  codex::Lease lease{};
  Error reason;
};

/// A request for Codex. Its reply comes in an `Inbound`, under the same `id`.
struct SendRequest {
  std::string id;
  codex::Request request;
  codex::Lease lease{};  ///< Filled in by the process actor.
};

/// The reply to a request of Codex. A second one, or one from an earlier lease, is dropped.
struct SendResponse {
  std::string id;
  codex::Response response;
  codex::Lease lease{};
};

/// What one read brought for one lease. Its handler comes first, since CAF tries them in order.
struct Inbound {
  std::vector<codex::Message> messages;
  codex::Lease lease{};
  std::shared_ptr<const void> under_way{};  ///< The host sees by it that nothing may pass this yet.
};

/// Asks the holder to give up its lease between turns, so that the process can end.
struct HostRetiring {};

/// Follows the lease's last `Inbound`, and the end of all that was started on it.
struct LeaseLost {
  Error error;
  codex::Lease lease{};
  bool crashed = false;      ///< The process failed under it.
  bool unconfirmed = false;  ///< Something of it may run until its host ends.
};

caf::actor spawn_host(caf::actor_system& system, const Services& services, launch::HostSpec spec);

/// A host for one lease that has yet to come.
caf::actor spawn_spare(caf::actor_system& system, const Services& services,
                       const SpareRecipe& recipe);

/// A host for one lease, which answers the same requests by running `codex exec`.
caf::actor spawn_exec_host(caf::actor_system& system, const Services& services,
                           launch::HostSpec spec);

// -- Process: a session's lease on a host -------------------------------------------------------

/// The session must have none.
struct TakeLease {
  using Reply = Done;
  launch::HostSpec spec;
  std::optional<SpareRecipe> spare{};  ///< If one will do.
};

/// Ends the lease, and whatever runs on it. The session then hears `LeaseLost`, even if it had no
/// lease. After `request_timeout`, the host is not trusted with any more.
struct DropLease {
  Error reason;
};

caf::actor spawn_process(caf::actor_system& system, SessionHandle session);

// -- Rpc: deadlines -----------------------------------------------------------------------------

/// Fails with `protocol_error` if Codex refuses, or with the reason why the lease was lost.
/// A missed deadline drops the lease, since nobody knows what Codex has done.
/// While another process still holds the thread that it names, it is sent again.
struct Call {
  using Reply = RawJson;
  codex::Request request;
};

caf::actor spawn_rpc(caf::actor_system& system, SessionHandle session);

// -- Thread: starts, resumes or rebuilds Codex's thread -----------------------------------------

struct OpenedThread {
  std::string id;
  bool is_blank = false;  ///< It is on disk only once it has an item.
  std::optional<Notice> notice{};
  std::optional<history::Continuation> continuation{};
  std::string model{};  ///< Empty if Codex did not say.
};

/// Takes a new lease, and opens a thread that has the session's history.
struct OpenThread {
  using Reply = OpenedThread;
  TurnId unfinished{};      ///< A turn that was cut off, and is to go on.
  std::size_t crashes = 0;  ///< How many processes have lately failed under the session.
};

caf::actor spawn_thread(caf::actor_system& system, SessionHandle session, bool is_new);

// -- Receipts: host tools and the gate. Also takes `AnswerTool` and `AnswerApproval` ------------

/// For a call that stood in the model's text. Its answer waits for the others of its round.
struct Fenced {
  std::size_t output_limit = 0;
  std::function<void(ToolAnswer)> reply;
};

/// Codex calls a host tool: by a request, in a fence, or else through the relay.
struct ToolRequested {
  TurnId turn;
  std::string agent;
  ToolCall call;
  std::string request_id{};
  codex::Lease lease{};
  std::optional<Fenced> fenced{};
};

/// It runs nothing by itself: it only fetches the answer for a `ToolRequested`.
struct RelayCalled {
  io::RelayCall call;
};

/// Codex's completed item for a host tool. Answered once its events are published.
struct ToolEnded {
  using Reply = Done;
  RawJson item;
};

struct Verdict {
  Decision decision = Decision::deny;
  std::string by;
  RawJson content{"{}"};
};

/// Takes one of Codex's own calls through the gate. Fails if its process is given up first.
struct Consult {
  using Reply = Verdict;
  TurnId turn;
  std::string agent;
  Subject subject;
};

/// To the turn actor, now and then: so many calls have been waiting for an approval for long.
struct LongWait {
  std::size_t calls = 0;
};

/// Unless all are decided by now, which it tells, decisions are kept for the calls' repeats.
struct Park {
  using Reply = bool;
};

/// Gives every open call its receipt, and answers once their commands have ended. At the end of the
/// turn it refuses the open approvals; else it answers only once they are decided.
struct SettleTools {
  using Reply = Done;
  bool ends_turn = true;
};

/// `approvals` are the events from which the gate knows a turn that goes on.
caf::actor spawn_receipts(caf::actor_system& system, SessionHandle session,
                          std::vector<Event> approvals);

// -- Turn: the queue and the running turn. Takes the commands that run or steer turns -----------

/// The session's choices from its next turn on.
struct Reconfigure {
  SharedChoices choices;
};

caf::actor spawn_turn(caf::actor_system& system, SessionHandle session,
                      std::vector<io::UnfinishedTurn> unfinished);

// -- Stream: numbers, stores and serves events. Also takes `ReadEvents` -------------------------

/// Any child may publish. Readers see an event once the journal holds it.
struct Publish {
  std::vector<Event> events;
  std::vector<io::Note> notes{};
};

/// Stores a turn, unless it is a repeat. From then on it gets exactly one `turn.finished`, whatever
/// fails.
struct RecordTurn {
  using Reply = TurnAccepted;
  RawJson prompt;
  TurnId turn{};
  std::optional<Error> refusal{};  ///< For any but a repeat.
};

/// Answered once all that was published before is in the journal.
struct Flush {
  using Reply = Done;
};

caf::actor spawn_stream(caf::actor_system& system, SessionHandle session, io::ClaimedSession claim);

inline void publish(const SessionContext& session, const TurnId& turn, Event::Body body,
                    const std::string& agent = {}) {
  tell(session.stream, Publish{{Event{std::move(body), turn, agent}}});
}

/// Answers `promise` once all that was published before is in the journal.
template <class T>
void answer_once_stored(Self& self, const SessionContext& session, Promise<T> promise, T value) {
  self.ask(session.stream, Flush{},
           [promise = std::move(promise), value](const Result<Done>& stored) mutable {
             promise.deliver(stored.ok() ? Result(value) : stored.error());
           });
}

/// Answers `promise` with what `work` finds in the journal, once that has all that was published
/// before.
template <class T, class Work>
void answer_from_journal(Self& self, const SessionContext& session, Promise<T> promise, Work work) {
  self.ask(session.stream, Flush{},
           [&self, &services = session.services, promise = std::move(promise),
            work = std::move(work)](const auto&) mutable {
             read_journal(self, services, std::move(work), answering(std::move(promise)));
           });
}

/// Answers from the journal alone.
void read_stored_events(Self& self, const Services& services, const ReadEvents& request,
                        Promise<EventBatch> promise);

}  // namespace drover
