#pragma once

#include <drover/fleet/throttle.hpp>
#include <drover/messages/settings.hpp>

#include <list>
#include <set>

namespace drover::fleet {

/// A session's place with the scheduler. It has one turn there at a time.
enum class Ticket : std::int64_t {};

/// What a turn needs. Turns with equal needs wait in one lane, so that none holds up another.
struct Needs {
  std::string tenant{};
  std::vector<std::string> endpoints{};  ///< Any will do.
  std::string favourite{};               ///< The one that has its prompt cache, if any.
  std::size_t memory = 0;                ///< To open its thread; 0 if it is open, on `favourite`.
  bool waits_for_quota = true;

  friend auto operator<=>(const Needs&, const Needs&) = default;
};

/// The turn has a place: it is to open its thread on `endpoint`, and ask again.
struct MayOpen {
  std::string endpoint;
};

struct MaySend {};

/// It waits for an endpoint that is paused. It hears so once, and again of a new reset time.
struct MustWait {
  std::string endpoint;
  Refusal cause;
};

/// It would have to wait too long.
struct MustFail {
  Error error;
};

using Order = std::variant<MayOpen, MaySend, MustWait, MustFail>;

/// Decides which turn runs next, and where. A turn passes two gates:
///
///     lanes -> a place -> its thread opens -> the endpoint's line -> sent
///
/// The first has the caps, memory, fairness and priorities. The second is first come, first served,
/// as the endpoint's `Throttle` allows. A pause sends the line back to the lanes.
///
/// A call costs time in the number of lanes, and in the logarithm of the number of turns.
class Scheduler {
 public:
  struct Orders {
    std::vector<std::pair<Ticket, Order>> orders;
    std::size_t memory_wanted = 0;  ///< So much more would let another thread open.
    Time again = Time::max();       ///< When to call `decide`, if nothing else happens.
  };

  /// `free_memory` may be empty. `settings` must outlive this.
  Scheduler(const Settings& settings, std::function<std::size_t()> free_memory);

  /// A turn that asks again keeps its rank, and its place if it has opened its thread as told.
  void ask(Ticket ticket, const Needs& needs, std::int64_t priority);

  /// The model has begun to answer.
  void accepted(Ticket ticket);
  void refused(Ticket ticket, const Refusal& refusal, Time now);

  /// Pauses the endpoint on another machine's word.
  void refused_elsewhere(const std::string& name, const Refusal& refusal, Time now);

  /// Its endpoint does not work. Turns that have a choice avoid it.
  void failed(Ticket ticket, const Error& error, Time now);

  /// The turn gives up its place until it asks again.
  void stand_aside(Ticket ticket);
  void leave(Ticket ticket);

  void report_quota(const std::string& name, std::vector<QuotaWindow> quota,
                    const std::optional<Reset>& exhausted_until);

  Orders decide(Time now);

  std::vector<EndpointInfo> endpoints() const;

 private:
  enum class Stage : std::uint8_t { aside, in_lane, opening, in_line, sent };

  /// The least is next.
  struct Rank {
    std::int64_t against_priority = 0;
    std::uint64_t arrival = 0;

    friend auto operator<=>(const Rank&, const Rank&) = default;
  };

  struct Tenant {
    std::size_t cap = 0;
    std::size_t turns = 0;
    std::size_t running = 0;
    std::uint64_t last_served = 0;
  };

  struct Endpoint {
    std::string name;
    std::size_t cap = 0;
    Throttle throttle{};
    std::size_t running = 0;  ///< All that have a place.
    std::size_t ahead = 0;    ///< Those of them that are not sent yet.
    std::uint64_t last_served = 0;
    std::list<Ticket> line{};
    std::vector<QuotaWindow> quota{};
    std::optional<Reset> exhausted_until{};
    std::optional<Error> failure{};  ///< Until it takes a turn again.
    Duration rest{};
    Time rested{};
  };

  struct Turn {
    Needs needs;
    Rank rank;
    Tenant* tenant = nullptr;
    Stage stage = Stage::aside;
    Endpoint* endpoint = nullptr;  ///< While it has a place.
    Throttle::Pass pass{};
    bool informed = false;
  };

  struct Lane {
    std::map<Rank, Ticket> waiting;
    std::set<Ticket> uninformed;
    Tenant* tenant = nullptr;
    std::vector<Endpoint*> endpoints;
  };

  using Lanes = std::map<Needs, Lane>;

  Endpoint& endpoint_named(const std::string& name);
  void enter_lane(Ticket ticket, Turn& turn);
  void enter_line(Ticket ticket, Turn& turn);
  void withdraw(Ticket ticket, Turn& turn);
  void on_pause(Endpoint& endpoint, const std::optional<Reset>& known_before);

  void send_lines(Time now, Orders& out);
  bool give_place(Time now, Orders& out);
  Endpoint* choose(const Needs& needs, const Lane& lane, Time now, Orders& out) const;
  bool has_memory(const Needs& needs, Time now, Orders& out);
  void settle_paused(Time now, Orders& out);
  std::optional<Error> hopeless(const Needs& needs, const Endpoint& endpoint, Time now) const;

  const Settings& settings_;
  std::function<std::size_t()> free_memory_;
  std::map<Ticket, Turn> turns_;
  Lanes lanes_;
  std::map<std::string, Tenant> tenants_;
  std::map<std::string, Endpoint> endpoints_;
  std::size_t running_ = 0;
  std::uint64_t clock_ = 0;  ///< Counts arrivals and places given.

  std::size_t free_bytes_ = 0;
  std::size_t promised_bytes_ = 0;  ///< To threads that are being opened.
  std::size_t opened_bytes_ = 0;    ///< By those that were opened since it was measured.
  std::optional<Time> measured_;
};

}  // namespace drover::fleet
