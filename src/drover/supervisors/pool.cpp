#include <drover/actors/protocol.hpp>
#include <drover/supervisors/tree.hpp>

namespace drover {
namespace {

/// How long an empty shared host waits for the next session of its group.
constexpr Duration linger = std::chrono::seconds(10);

/// More empty hosts than this are stopped at once: a batch may need a new kind for each task.
constexpr std::size_t max_lingering = 4;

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
          auto host = place_on_host(place.spec);
          hosts_.at(host).tenant = tenant_of(place.session);
          tell(host, Attach{place.lease, place.holder, place.session, place.listener});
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

  caf::actor place_on_host(const launch::HostSpec& spec) {
    const auto& limits = services_.settings.limits;
    auto [candidate, end] = open_.equal_range(spec);
    while (candidate != end && hosts_.at(candidate->second).leases >= limits.sessions_per_host)
      ++candidate;
    auto actor = candidate != end ? candidate->second : start_host(spec);
    auto& host = hosts_.at(actor);
    ++host.leases;
    host.idle = {};
    lingering_.erase(actor);
    // Codex returns only a part of a released thread's memory, so a shared host serves so many.
    if (++host.served >= (spec.shared ? limits.threads_per_host : 1)) retire(actor);
    return actor;
  }

  caf::actor start_host(const launch::HostSpec& spec) {
    const auto start = spec.backend == Backend::exec ? spawn_exec_host : spawn_host;
    auto actor = start(self_.system(), services_, spec);
    hosts_.emplace(actor, Host{spec});
    open_.emplace(spec, actor);
    self_.watch(actor, [this, actor](const auto&) {
      retire(actor);
      hosts_.erase(actor);
      if (stopping_ && hosts_.empty()) self_.quit();
    });
    return actor;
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
  bool stopping_ = false;
};

}  // namespace

caf::actor spawn_pool(caf::actor_system& system, const Services& services) {
  return spawn<Pool>(system, &services);
}

}  // namespace drover
