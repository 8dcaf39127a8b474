#include <drover/actors/fleet_protocol.hpp>
#include <drover/actors/protocol.hpp>
#include <drover/supervisors/tree.hpp>

namespace drover {
namespace {

using fleet::Ticket;

/// A process needs this long to end, and its memory to show as free.
constexpr Duration eviction_interval{300};

/// Gives the scheduler the news and the time, and passes its orders on.
class Dispatcher {
 public:
  Dispatcher(Self& self, const Services* services)
      : self_(self), scheduler_(services->settings, services->free_memory) {}

  caf::behavior make_behavior() {
    return {
        [this](TurnNews& news) {
          std::visit([&](auto& body) { hear(news.ticket, body); }, news.body);
          decide();
        },
        [this](AskToRun& question) {
          auto& session = sessions_[question.ticket];
          idle_.erase(session.idle_since);
          session = {std::move(question.turn_actor), question.round};
          scheduler_.ask(question.ticket, question.needs, question.priority);
          decide();
        },
        [this](const PausedElsewhere& news) {
          const auto& endpoint = news.endpoint;
          fleet::Refusal refusal{endpoint.reason.value_or(Error{})};
          if (endpoint.resets) {
            refusal.reset = {*endpoint.resets,
                             self_.now() + (*endpoint.resets - std::chrono::system_clock::now())};
          }
          scheduler_.refused_elsewhere(endpoint.name, refusal, self_.now());
          decide();
        },
        [this](ListEndpoints) { return Result(scheduler_.endpoints()); },
    };
  }

 private:
  struct Session {
    caf::actor turn_actor;
    std::uint64_t round = 0;
    std::uint64_t idle_since = 0;
    std::size_t memory = 0;
  };

  void hear(Ticket ticket, RequestAccepted /*news*/) { scheduler_.accepted(ticket); }
  void hear(Ticket ticket, StandAside /*news*/) { scheduler_.stand_aside(ticket); }

  void hear(Ticket ticket, const fleet::Refusal& refusal) {
    scheduler_.refused(ticket, refusal, self_.now());
  }

  void hear(Ticket ticket, const EndpointFailed& failure) {
    scheduler_.failed(ticket, failure.error, self_.now());
  }

  void hear(Ticket /*ticket*/, QuotaReport& report) {
    scheduler_.report_quota(report.endpoint, std::move(report.windows), report.exhausted_until);
  }

  void hear(Ticket ticket, TurnOver over) {
    scheduler_.leave(ticket);
    const auto found = sessions_.find(ticket);
    if (found == sessions_.end()) return;
    auto& session = found->second;
    idle_.erase(session.idle_since);
    if (over.memory == 0) return static_cast<void>(sessions_.erase(found));
    session.memory = over.memory;
    idle_.emplace(session.idle_since = ++endings_, ticket);
  }

  void decide() {
    const auto now = self_.now();
    auto [orders, memory_wanted, again] = scheduler_.decide(now);
    for (auto& [ticket, order] : orders) {
      const auto& session = sessions_.at(ticket);
      tell(session.turn_actor, Dispatched{session.round, std::move(order)});
    }
    if (memory_wanted > 0 && now >= next_eviction_) evict(memory_wanted);
    if (std::exchange(again_, again) == again) return;
    timer_ = {};
    if (again == fleet::Time::max()) return;
    timer_ = self_.after(std::chrono::ceil<Duration>(again - now), [this] {
      again_ = fleet::Time::max();
      decide();
    });
  }

  /// Those that have been idle longest give up their threads.
  void evict(std::size_t bytes) {
    next_eviction_ = self_.now() + eviction_interval;
    for (std::size_t freed = 0; freed < bytes && !idle_.empty();) {
      const auto session = sessions_.extract(idle_.extract(idle_.begin()).mapped());
      tell(session.mapped().turn_actor, HostRetiring{});
      freed += session.mapped().memory;
    }
  }

  Self& self_;
  fleet::Scheduler scheduler_;
  std::unordered_map<Ticket, Session> sessions_;
  std::map<std::uint64_t, Ticket> idle_;
  std::uint64_t endings_ = 0;
  fleet::Time next_eviction_{};
  fleet::Time again_ = fleet::Time::max();
  Timer timer_;
};

}  // namespace

caf::actor spawn_dispatcher(caf::actor_system& system, const Services& services) {
  return spawn<Dispatcher>(system, &services);
}

}  // namespace drover
