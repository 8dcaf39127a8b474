#pragma once

// What the built-in actors say to each other, and how each is started.
//
//     host -> process -> rpc -> turn -> stream -> readers
//
// Replies travel the same way as notifications, so all arrive in the order that Codex wrote them.

#include <drover/actors/context.hpp>
#include <drover/codex/multiplexer.hpp>
#include <drover/messages/commands.hpp>

namespace drover {

// -- Pool: places leases on hosts ---------------------------------------------------------------

/// The pool attaches the lease to a host with room, starting one if need be.
struct PlaceLease {
  using Reply = caf::actor;
  launch::HostSpec spec;
  codex::Lease lease{};
  caf::actor holder;
};

/// From a host, when a lease has ended. One that is not `healthy` gets no new leases.
struct LeaseEnded {
  caf::actor host;
  bool healthy = true;
};

// -- Host: one app-server process ---------------------------------------------------------------

/// From the pool. The lease ends with `Detach`, `LeaseLost` or its holder.
struct Attach {
  codex::Lease lease{};
  caf::actor holder;
};

struct Detach {
  codex::Lease lease{};
  bool healthy = true;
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

/// What one read brought for one lease.
struct Inbound {
  std::vector<codex::Message> messages;
  codex::Lease lease{};
};

/// Follows the lease's last `Inbound`.
struct LeaseLost {
  Error error;
  codex::Lease lease{};
};

caf::actor spawn_host(caf::actor_system& system, const Services& services, launch::HostSpec spec);

// -- Process: a session's lease on a host -------------------------------------------------------

struct TakeLease {
  using Reply = Done;
  launch::HostSpec spec;
};

/// Ends the lease, and whatever runs on it. The session hears `LeaseLost` with this reason.
struct DropLease {
  Error reason;
};

caf::actor spawn_process(caf::actor_system& system, SessionHandle session);

// -- Rpc: deadlines -----------------------------------------------------------------------------

/// Fails with `protocol_error` if Codex refuses, or with the reason why the lease was lost.
/// A missed deadline drops the lease, since nobody knows what Codex has done.
struct Call {
  using Reply = RawJson;
  codex::Request request;
};

caf::actor spawn_rpc(caf::actor_system& system, SessionHandle session);

// -- Thread: starts, resumes or rebuilds Codex's thread -----------------------------------------

/// Takes a new lease, and answers with the id of a thread that has the session's history.
struct OpenThread {
  using Reply = std::string;
};

caf::actor spawn_thread(caf::actor_system& system, SessionHandle session);

// -- Receipts: host tools. Also takes `AnswerTool` ----------------------------------------------

struct ToolRequested {
  TurnId turn;
  codex::Message request;
  codex::Lease lease{};
};

/// Codex's completed item for a dynamic tool. Answered once its events are published.
struct ToolEnded {
  using Reply = Done;
  RawJson item;
};

/// Gives every open call its receipt, and then answers.
struct SettleTools {
  using Reply = Done;
};

caf::actor spawn_receipts(caf::actor_system& system, SessionHandle session);

// -- Turn: the queue and the running turn. Takes `SubmitTurn` and `CancelTurn` ------------------

caf::actor spawn_turn(caf::actor_system& system, SessionHandle session);

// -- Stream: numbers, stores and serves events. Also takes `ReadEvents` -------------------------

/// Any child may publish. Readers see an event once the journal holds it.
struct Publish {
  std::vector<Event> events;
  std::vector<RawJson> history{};  ///< For a thread that the journal must be able to rebuild.
};

/// Names a turn and stores it. From then on it gets exactly one `turn.finished`, whatever fails.
struct RecordTurn {
  using Reply = TurnAccepted;
  RawJson prompt;
};

/// Answered once all that was published before is in the journal.
struct Flush {
  using Reply = Done;
};

caf::actor spawn_stream(caf::actor_system& system, SessionHandle session, io::ClaimedSession claim);

/// Answers from the journal alone.
void read_stored_events(Self& self, io::Journal& journal, const ReadEvents& request,
                        Promise<EventBatch> promise);

}  // namespace drover
