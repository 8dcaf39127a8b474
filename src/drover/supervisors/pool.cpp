#include <drover/actors/protocol.hpp>
#include <drover/supervisors/spare_demand.hpp>
#include <drover/supervisors/tree.hpp>

namespace drover {
namespace {

/// How long an empty shared host waits for the next session of its group.
constexpr Duration linger = std::chrono::seconds(10);

/// More empty hosts than this are stopped at once: a batch may need a new kind for each task.
constexpr std::size_t max_lingering = 4;

/// Spares start one at a time, and behind the session that earned them, which they would slow.
constexpr Duration spare_pace = std::chrono::milliseconds(100);

/// Owns the hosts. A session without a group gets a host of capacity one.
class Pool {
 public:
  Pool(Self& self, const Services* services) : self_(self), services_(*services) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  ~Pool() {
    for (const auto& entry : hosts_) caf::anon_send_exit(entry.first, caf::exit_reason::kill);
  }

  caf::behavior make_behavior() {
    return {
        [this](const PlaceLease& place) -> Result<caf::actor> {
          if (stopping_) return Error{ErrorCode::closed, "the engine is shutting down"};
          auto host = place_on_host(place.spec, place.spare);
          hosts_.at(host).tenant = tenant_of(place.session);
          tell(host,
               Attach{place.lease, place.holder, place.session, place.listener, place.spec.home});
          return host;
        },
        [this](const HostStarted& started) {
          if (hosts_.contains(started.host)) hosts_.at(started.host).process = started.process;
        },
        [this](ListHosts) {
          std::vector<HostInfo> list;
          list.reserve(hosts_.size());
          for (const auto& [actor, host] : hosts_)
            list.push_back({host.process, host.spec.shared, host.tenant, host.leases});
          return Result(std::move(list));
        },
        [this](const LeaseEnded& ended) { on_lease_ended(ended); },
        [this](const RetireHost& request) {
          if (!hosts_.contains(request.host)) return;
          retire(request.host);
          if (hosts_.at(request.host).leases == 0) ask_to_stop(request.host);
        },
    };
  }

  void stop() {
    stopping_ = true;
    spare_timer_ = {};
    for (const auto& entry : hosts_) ask_to_stop(entry.first);
    if (hosts_.empty()) self_.quit();
  }

 private:
  struct Host {
    launch::HostSpec spec;
    std::size_t leases = 0;
    std::size_t served = 0;
    int process = 0;
    std::string tenant{};
    Timer idle{};
  };

  struct SpareHost {
    SpareRecipe recipe;
    caf::actor actor;
  };

  caf::actor place_on_host(const launch::HostSpec& spec, const std::optional<SpareRecipe>& spare) {
    const auto& limits = services_.settings.limits;
    auto [candidate, end] = open_.equal_range(spec);
    while (candidate != end && hosts_.at(candidate->second).leases >= limits.sessions_per_host)
      ++candidate;
    auto actor = candidate != end ? candidate->second : open_host(spec, spare);
    auto& host = hosts_.at(actor);
    ++host.leases;
    host.idle = {};
    lingering_.erase(actor);
    // Codex returns only a part of a released thread's memory, so a shared host serves so many.
    if (++host.served >= (spec.shared ? limits.threads_per_host : 1)) retire(actor);
    return actor;
  }

  caf::actor open_host(const launch::HostSpec& spec, const std::optional<SpareRecipe>& spare) {
    auto actor = spare ? take_spare(*spare) : caf::actor();
    if (actor) {
      hosts_.at(actor).spec = spec;
    } else {
      const auto start = spec.backend == Backend::exec ? spawn_exec_host : spawn_host;
      actor = start(self_.system(), services_, spec);
      add_host(actor, {spec});
    }
    open_.emplace(spec, actor);
    return actor;
  }

  void add_host(const caf::actor& actor, Host host) {
    hosts_.emplace(actor, std::move(host));
    self_.watch(actor, [this, actor](const auto&) {
      retire(actor);
      hosts_.erase(actor);
      if (stopping_ && hosts_.empty()) self_.quit();
    });
  }

  /// The oldest that fits, since it is the readiest; one with the session's thread if there is one.
  caf::actor take_spare(const SpareRecipe& recipe) {
    demand_.note(recipe, self_.now());
    if (!std::exchange(stocking_, true))
      spare_timer_ = self_.after(spare_pace, [this] { stock(); });
    auto spare = std::ranges::find(spares_, recipe, &SpareHost::recipe);
    if (spare == spares_.end())
      spare = std::ranges::find(spares_, recipe.without_thread(), &SpareHost::recipe);
    if (spare == spares_.end()) return {};
    auto actor = spare->actor;
    spares_.erase(spare);
    return actor;
  }

  /// Stops the spares that are no longer wanted, and starts one that is.
  void stock() {
    auto missing = demand_.wanted(self_.now());
    for (auto& spare : std::exchange(spares_, {})) {
      const auto wanted = std::ranges::find(missing, spare.recipe);
      if (wanted == missing.end()) {
        ask_to_stop(spare.actor);
      } else {
        missing.erase(wanted);
        spares_.push_back(std::move(spare));
      }
    }
    const bool starts = !missing.empty() && has_memory();
    if (starts) {
      const auto& recipe = missing.front();
      spares_.push_back({recipe, spawn_spare(self_.system(), services_, recipe)});
      add_host(spares_.back().actor, {.spec = recipe.spec, .tenant = recipe.tenant});
    }
    stocking_ = starts && missing.size() > 1;
    if (const auto change = demand_.next_change()) {
      spare_timer_ =
          self_.after(stocking_ ? spare_pace : std::chrono::ceil<Duration>(*change - self_.now()),
                      [this] { stock(); });
    }
  }

  bool has_memory() const {
    return !services_.free_memory ||
           services_.free_memory() >> 20U >= services_.settings.limits.free_memory_mib;
  }

  void on_lease_ended(const LeaseEnded& ended) {
    const auto found = hosts_.find(ended.host);
    if (found == hosts_.end()) return;
    auto& host = found->second;

    if (--host.leases > 0) return;
    const auto dismiss = [this, actor = ended.host] {
      retire(actor);
      ask_to_stop(actor);
    };
    if (find_open(ended.host) == open_.end() || lingering_.size() >= max_lingering)
      return dismiss();
    lingering_.insert(ended.host);
    host.idle = self_.after(linger, dismiss);
  }

  /// The host gets no more leases.
  void retire(const caf::actor& actor) {
    lingering_.erase(actor);
    if (const auto spare = std::ranges::find(spares_, actor, &SpareHost::actor);
        spare != spares_.end()) {
      demand_.forfeit(spare->recipe);
      spares_.erase(spare);
    }
    if (const auto entry = find_open(actor); entry != open_.end()) open_.erase(entry);
  }

  std::multimap<launch::HostSpec, caf::actor>::iterator find_open(const caf::actor& actor) {
    const auto [first, last] = open_.equal_range(hosts_.at(actor).spec);
    const auto entry = std::find_if(first, last, [&](const auto& x) { return x.second == actor; });
    return entry == last ? open_.end() : entry;
  }

  Self& self_;
  const Services& services_;
  std::map<caf::actor, Host> hosts_;
  std::multimap<launch::HostSpec, caf::actor> open_;
  std::set<caf::actor> lingering_;
  SpareDemand demand_{services_.settings.limits};
  std::vector<SpareHost> spares_;  ///< The oldest first.
  Timer spare_timer_;
  bool stocking_ = false;  ///< That timer is due within `spare_pace`.
  bool stopping_ = false;
};

}  // namespace

caf::actor spawn_pool(caf::actor_system& system, const Services& services) {
  return spawn<Pool>(system, &services);
}

}  // namespace drover
