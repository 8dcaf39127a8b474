#pragma once

// What a session's turn actor says to the two actors that all sessions share: the dispatcher, which
// decides when and where a turn runs, and the treasurer, which keeps the budgets.

#include <drover/actors/context.hpp>
#include <drover/fleet/scheduler.hpp>

namespace drover {

// -- Dispatcher: see `fleet::Scheduler`. Also takes `ListEndpoints` -------------------------------

/// Answered by any number of `Dispatched`, of which all but the last are `MustWait`.
struct AskToRun {
  fleet::Ticket ticket{};
  caf::actor turn_actor;
  std::uint64_t round = 0;
  fleet::Needs needs;
  std::int64_t priority = 0;
};

struct Dispatched {
  std::uint64_t round = 0;  ///< Of the question.
  fleet::Order order;
};

struct RequestAccepted {};

struct EndpointFailed {
  Error error;
};

struct StandAside {};

/// The turn has ended. With `memory`, its thread stays open, and may be asked for by a
/// `HostRetiring` when other turns lack that.
struct TurnOver {
  std::size_t memory = 0;
};

struct QuotaReport {
  std::string endpoint;
  std::vector<QuotaWindow> windows;
  std::optional<fleet::Reset> exhausted_until;
};

struct TurnNews {
  using Body = std::variant<RequestAccepted, fleet::Refusal, EndpointFailed, StandAside, TurnOver,
                            QuotaReport>;

  fleet::Ticket ticket{};
  Body body;
};

/// Another machine has been refused by this endpoint.
struct PausedElsewhere {
  EndpointInfo endpoint;
};

// -- Treasurer ------------------------------------------------------------------------------------

struct BudgetAccount {
  io::SessionKey session{};  ///< 0 for one that sessions share.
  std::string name;
  std::string whose;  ///< Such as "the turn".
  Caps caps;
};

/// All that one turn is charged to.
struct Tab {
  caf::actor turn_actor;
  std::vector<BudgetAccount> accounts;
};

using SharedTab = std::shared_ptr<const Tab>;

/// Fails with `budget_exceeded` if an account has reached a cap. With `opens`, the tab's time runs
/// from now, and it hears when a cap is reached, until it is closed.
struct CheckTab {
  using Reply = Done;
  SharedTab tab;
  bool opens = false;
};

/// A subagent may spend behind its turn's end, so the tab need not be open.
struct Charge {
  SharedTab tab;
  Spend spend;
  bool closes = false;
};

struct OverBudget {
  SharedTab tab;
  Error error;
};

}  // namespace drover
