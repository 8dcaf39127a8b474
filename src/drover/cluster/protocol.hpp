#pragma once

// What fronts and workers say to each other. NATS stores only a `Ticket` and a `Report` of it, so a
// session's `env`, `config` and MCP tokens are on no disk.
//
//     front --Ticket--> queue --> worker --Offer--> front --Adopt, then commands--> worker
//     worker --News--> every front that follows the session

#include <drover/messages/cluster_commands.hpp>
#include <drover/messages/commands.hpp>

namespace drover::cluster {

/// A session needs an owner. Tickets may come twice or be lost: the log decides who gets it.
struct Ticket {
  std::string inbox;
  SessionId session;
};

/// A worker has a place for it. The answer is whether the front still wants one.
struct Offer {
  SessionId session;
  std::string worker;
};

/// Makes the worker the session's owner and opens it, unless another has it.
struct Adopt {
  using Reply = SessionOpened;
  SessionId session;
  SessionSettings defaults;  ///< The front's. The session's stored settings win over them.
  SessionSettings settings;
  std::string submitter;
  bool is_new = false;    ///< The front has found no such session.
  bool offline = false;   ///< The front must not reach a real model.
  bool is_eager = false;  ///< Each turn follows the last at once, so it keeps its place between.
  /// The front has held the settings to its bounds, so the worker's defaults must not widen them.
  bool is_bounded = false;
  Caps tenant_budget{};
  std::vector<std::filesystem::path> hidden{};  ///< The front's, which the worker may have too.
};

/// Stops the git for which an `Adopt` waits, if there is one. That is then answered with `NotMine`.
struct Withdraw {
  using Reply = Done;
  SessionId session;
};

using Order =
    std::variant<Adopt, SubmitTurn, CompactSession, SteerTurn, CancelTurn, UpdateSession,
                 WakeSession, StopSession, RunCommand, AnswerTool, AnswerApproval, CloseSession,
                 DestroySession, ListChildren, ListModels, ReadPatch, Withdraw>;

/// The session's next command must find it done. Others may wait for what follows them.
template <class Command>
inline constexpr bool keeps_order =
    std::same_as<typename Command::Reply, TurnAccepted> || std::same_as<Command, UpdateSession> ||
    std::same_as<Command, CloseSession> || std::same_as<Command, DestroySession>;

struct NotMine {};

template <class Command>
using Answer = std::variant<NotMine, typename Command::Reply, Error>;

/// It may be lost, so a front also looks at the log now and then.
struct News {
  enum class Kind : std::uint8_t { events, adopted, released, crashed };

  Kind kind{};
  SessionId session;
  std::string worker;
  std::uint64_t last_seq = 0;
  std::vector<Event> events{};  ///< Left out where they are too large for one message.
};

/// What a worker's lease holds.
struct Report {
  WorkerInfo worker;
  std::vector<EndpointInfo> endpoints;
  bool offline = false;
};

}  // namespace drover::cluster
