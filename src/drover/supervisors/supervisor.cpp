#include <drover/io/log.hpp>
#include <drover/supervisors/supervisor.hpp>

#include <fmt/core.h>

#include <ranges>

namespace drover {
namespace {

constexpr Duration first_restart_delay{50};

/// A child that cannot start is left without an address.
void start_child(caf::actor_system& system, const ChildSpec& spec) {
  auto actor = attempt([&] { return spec.start(system); });
  if (!actor.ok())
    io::log_error(fmt::format("cannot start `{}`: {}", spec.name, actor.error().message));
  spec.address.set(actor.ok() ? actor.value() : caf::actor());
}

class Supervisor {
 public:
  Supervisor(Self& self, std::vector<ChildSpec> specs) : self_(self) {
    children_.reserve(specs.size());
    for (auto& spec : specs) children_.push_back({std::move(spec)});
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  /// No child outlives its supervisor, even a killed one.
  ~Supervisor() {
    for (const auto& child : children_) {
      if (const auto actor = child.spec.address.get())
        caf::anon_send_exit(actor, caf::exit_reason::kill);
      child.spec.address.set({});
    }
  }

  caf::behavior make_behavior() {
    for (auto& child : children_) follow(child);
    return {[this](const ListChildren&) {
      std::vector<ChildInfo> list;
      list.reserve(children_.size());
      for (const auto& child : children_)
        list.push_back({child.spec.name, child.spec.address.get() != nullptr, child.restarts});
      return Result(std::move(list));
    }};
  }

  void stop() {
    if (std::exchange(stopping_, true)) return;
    for (auto& child : children_) child.timer = {};
    stop_last();
  }

 private:
  struct Child {
    ChildSpec spec;
    std::vector<std::chrono::steady_clock::time_point> failures{};
    Timer timer{};  ///< Its next start, or its deadline to stop.
    bool asked_to_stop = false;
    std::size_t restarts = 0;
  };

  void follow(Child& child) {
    if (const auto actor = child.spec.address.get()) {
      self_.watch(actor, [this, &child](const caf::error& reason) { on_ended(child, reason); });
    } else {
      // Through the mailbox, so that the other children are followed first.
      child.timer = self_.after({}, [this, &child] { on_ended(child, caf::sec::runtime_error); });
    }
  }

  void on_ended(Child& child, const caf::error& reason) {
    child.spec.address.set({});
    child.timer = {};
    if (stopping_) return stop_last();
    if (child.spec.restart == Restart::never) return;
    const bool failed = reason && reason != caf::exit_reason::user_shutdown;
    if (child.spec.restart == Restart::on_failure && (!failed || schedule_restart(child))) return;
    io::log_error(fmt::format("`{}` has failed, and its supervisor stops", child.spec.name));
    failure_ = reason ? reason : caf::sec::runtime_error;
    stop();
  }

  bool schedule_restart(Child& child) {
    const auto now = self_.now();
    std::erase_if(child.failures, [&](auto time) { return now - time > restart_window; });
    if (child.failures.size() >= max_restarts) return false;
    child.timer = self_.after(first_restart_delay * (1U << child.failures.size()), [this, &child] {
      ++child.restarts;
      start_child(self_.system(), child.spec);
      follow(child);
    });
    child.failures.push_back(now);
    return true;
  }

  void stop_last() {
    for (auto& child : children_ | std::views::reverse) {
      const auto actor = child.spec.address.get();
      if (!actor) continue;
      if (std::exchange(child.asked_to_stop, true)) return;
      ask_to_stop(actor);
      child.timer = self_.after(child.spec.stop_deadline,
                                [actor] { caf::anon_send_exit(actor, caf::exit_reason::kill); });
      return;
    }
    self_.quit(failure_);
  }

  Self& self_;
  std::vector<Child> children_;
  bool stopping_ = false;
  caf::error failure_;
};

}  // namespace

caf::actor spawn_supervisor(caf::actor_system& system, std::vector<ChildSpec> children) {
  for (const auto& spec : children) start_child(system, spec);
  return spawn<Supervisor>(system, std::move(children));
}

void ask_to_stop(const caf::actor& actor) {
  caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
}

}  // namespace drover
