#include <drover/actors/protocol.hpp>
#include <drover/actors/spare.hpp>
#include <drover/codex/releases.hpp>
#include <drover/codex/requests.hpp>
#include <drover/io/log.hpp>

#include <fmt/core.h>

#include <csignal>

namespace drover {
namespace {

using namespace std::chrono_literals;

constexpr Duration exit_grace = 2s;     // From closing stdin to SIGTERM.
constexpr Duration term_grace = 1s;     // From SIGTERM to SIGKILL.
constexpr Duration kill_grace = 2s;     // From that to giving up.
constexpr Duration last_lines = 250ms;  // A grandchild can hold stdout open after the exit.
constexpr Duration silent_exit = 1s;    // An exit says more than a closed pipe does.

/// A Codex that keeps released threads is replaced once it has this many.
constexpr std::size_t max_stuck_threads = 64;

class Host {
 public:
  Host(Self& self, const Services* services, launch::HostSpec spec,
       const std::optional<SpareRecipe>& recipe)
      : self_(self),
        services_(*services),
        spec_(std::move(spec)),
        wire_(services_.settings.limits.line_bytes) {
    age_ = self_.after(services_.settings.timeouts.host_age, [this] { retire(); });
    if (recipe) {
      spare_.emplace(self_, services_, wire_, *recipe, [this](const std::optional<Error>& error) {
        error ? shut_down(*error) : apply_effects();
      });
      spec_.home = spare_->home()->name();
    }
    self_.offload(
        services_.blocking,
        [services, spec = spec_, spare_home = spare_ ? spare_->home() : nullptr] {
          if (spare_home) spare_home->reserve();
          return services->provisioner.prepare(spec);
        },
        [this](Result<io::Command> command) { launch(std::move(command)); });
  }

  caf::behavior make_behavior() {
    return {
        [this](const Attach& attach) { on_attach(attach); },
        [this](const Detach& detach) { on_detach(detach.lease, detach.reason); },
        [this](SendRequest& send) {
          if (!spare_ || !spare_->takes(send))
            wire_.call(send.lease, std::move(send.id), std::move(send.request));
          apply_effects();
        },
        [this](const SendResponse& send) {
          wire_.respond(send.lease, send.id, send.response);
          apply_effects();
        },
    };
  }

  void stop() { shut_down({ErrorCode::closed, "the engine is shutting down"}); }

 private:
  struct Holder {
    caf::actor actor;
    SessionId session;
    caf::actor listener;
    std::weak_ptr<const void> under_way{};
    std::optional<Error> leaving{};  ///< Why it gives up its lease.
    bool abandoned = false;          ///< Codex did not confirm that its turns have ended.
    Timer deadline{};
  };

  void launch(Result<io::Command> command) {
    if (failure_) return;
    try {
      process_ = services_.launcher(
          command.value(), {self_.callback([this](const std::string& bytes) { on_output(bytes); }),
                            self_.callback([this] { on_output_closed(); }),
                            self_.callback([this](io::Exit exit) { on_exit(std::move(exit)); })});
    } catch (...) {
      return shut_down(current_error());
    }
    io::log_debug(fmt::format("Codex runs as process {} in {}", process_->id(), spec_.home));
    tell(services_.pool, HostStarted{caf::actor(&self_), process_->id()});
    process_->read();
    apply_effects();
  }

  void on_attach(const Attach& attach) {
    holders_[attach.lease] = {attach.holder, attach.session, attach.listener};
    if (failure_) return;
    self_.watch(attach.holder, [this, lease = attach.lease](const auto&) {
      on_detach(lease, {ErrorCode::closed, "the session has ended"});
    });
    spare_ && !spare_->is_taken() ? spare_->hand_over(attach) : wire_.attach(attach.lease);
    warn_of_version(attach.lease);
    if (retiring_) tell(attach.holder, HostRetiring{});
  }

  void on_detach(codex::Lease lease, const Error& reason) {
    begin_leaving(lease, reason);
    apply_effects();
  }

  void begin_leaving(codex::Lease lease, const Error& reason) {
    const auto found = holders_.find(lease);
    if (found == holders_.end() || found->second.leaving) return;
    found->second.leaving = reason;
    const auto threads = wire_.threads_with_commands(lease);
    if (threads.empty() || failure_) return leave(lease);
    // Codex would end them with SIGKILL, which leaves its sandbox's mount points in the workspace.
    sweep(marks_of(threads), [this, lease](bool) {
      if (holders_.contains(lease)) leave(lease);
      apply_effects();
    });
  }

  void leave(codex::Lease lease) {
    if (!spec_.shared) return dismiss();
    if (failure_) return;
    auto& holder = holders_.at(lease);
    wire_.detach(lease);
    if (holder.leaving->code == ErrorCode::request_timeout) return abandon(lease);
    holder.deadline = self_.after(services_.settings.timeouts.interrupt, [this, lease] {
      abandon(lease);
      apply_effects();
    });
  }

  void abandon(codex::Lease lease) {
    holders_.at(lease).abandoned = true;
    wire_.abandon(lease);
  }

  void on_released(const codex::Multiplexer::Released& released) {
    if (!holders_.contains(released.lease)) return;
    auto& holder = holders_.at(released.lease);
    holder.deadline = {};
    if (version_ && !codex::unloads_threads(*version_) && ++stuck_threads_ >= max_stuck_threads)
      close_doors();
    if (!released.used_tools && !spec_.reaches_out) return on_swept(released.lease, true);
    auto marks = marks_of(released.threads);
    marks.insert(codex::session_mark(holder.session));
    sweeping_[released.lease] = marks;
    sweep(std::move(marks), [this, lease = released.lease](bool clean) { on_swept(lease, clean); });
  }

  static std::set<std::string> marks_of(const std::vector<std::string>& threads) {
    std::set<std::string> marks;
    for (const auto& thread : threads) marks.insert(codex::thread_mark(thread));
    return marks;
  }

  /// Ends the processes that have one of `ours`, and tells whether all others are somebody's.
  void sweep(std::set<std::string> ours, std::function<void(bool)> then) {
    io::Marks marks{std::move(ours), marks_of(wire_.threads())};
    for (const auto& other : holders_)
      marks.others.insert(codex::session_mark(other.second.session));
    // Those of leases whose own sweep is under way are nobody's concern but theirs.
    for (const auto& other : sweeping_)
      marks.others.insert(other.second.begin(), other.second.end());
    self_.offload(
        services_.blocking,
        [end_strays = process_->stray_ender(), marks] { return end_strays(marks); },
        [then = std::move(then)](Result<bool> clean) { then(clean.ok() && clean.value()); });
  }

  void on_swept(codex::Lease lease, bool clean) {
    sweeping_.erase(lease);
    if (failure_) return;
    if (clean && !holders_.at(lease).abandoned) return end_lease(lease, true);
    // The end of the process is the one sure way, and it can come now if nobody else needs it.
    if (std::ranges::all_of(holders_, [](const auto& x) { return x.second.leaving.has_value(); }))
      return dismiss();
    retire();
    end_lease(lease, false);
  }

  void end_lease(codex::Lease lease, bool confirmed) {
    const auto holder = std::move(holders_.extract(lease).mapped());
    self_.unwatch(holder.actor);
    tell(services_.pool, LeaseEnded{caf::actor(&self_)});
    const bool crashed = !holder.leaving && crashed_;
    tell(holder.actor,
         LeaseLost{holder.leaving ? *holder.leaving : *failure_, lease, crashed, !confirmed});
  }

  void close_doors() { tell(services_.pool, RetireHost{caf::actor(&self_)}); }

  /// The process ends once its sessions are between turns.
  void retire() {
    if (std::exchange(retiring_, true)) return;
    close_doors();
    for (const auto& holder : holders_) tell(holder.second.actor, HostRetiring{});
  }

  void on_output(const std::string& bytes) {
    if (!failure_) wire_.receive(bytes);
    apply_effects();
    // Codex buffers without limit, so only the journal may hold reading back: never a reader.
    services_.journal.when_ready(read_more_);
  }

  void apply_effects() {
    if (!process_ || failure_) return;
    auto effects = spare_ ? spare_->take_effects() : wire_.take_effects();
    if (!effects.output.empty()) process_->write(std::move(effects.output));
    if (effects.initialized) on_initialized(std::move(*effects.initialized));
    if (effects.turn_ended &&
        process_->memory() >> 20U >= services_.settings.limits.host_memory_mib)
      retire();
    for (auto& [lease, messages] : effects.deliveries) {
      const auto holder = holders_.find(lease);
      if (holder != holders_.end()) deliver(holder->second, {std::move(messages), lease});
    }
    for (const auto& [lease, error] : effects.broken) begin_leaving(lease, error);
    if (effects.fatal) crash(*effects.fatal);
    for (const auto& released : effects.released) {
      if (!failure_) on_released(released);
    }
  }

  static void deliver(Holder& holder, Inbound inbound) {
    inbound.under_way = holder.under_way.lock();
    if (holder.listener && !inbound.under_way &&
        std::ranges::none_of(inbound.messages, &codex::Message::is_reply))
      return tell(holder.listener, std::move(inbound));
    if (!inbound.under_way) holder.under_way = inbound.under_way = std::make_shared<Done>();
    tell(holder.actor, std::move(inbound));
  }

  void on_initialized(Result<RawJson> reply) {
    if (!reply.ok()) return shut_down(reply.error());
    version_ = codex::version_of(reply.value());
    if (const auto mismatch = launch::version_mismatch(services_.settings.codex, *version_))
      return shut_down(*mismatch);
    for (const auto& holder : holders_) warn_of_version(holder.first);
    self_.offload(
        services_.blocking,
        [services = &services_, spec = spec_] { return services->provisioner.adopt(spec), Done{}; },
        [this](const Result<Done>& adopted) {
          if (!adopted.ok()) return shut_down(adopted.error());
          wire_.open(codex::unloads_threads(*version_));
          if (spare_) spare_->on_open();
          apply_effects();
        });
  }

  void warn_of_version(codex::Lease lease) {
    if (!version_ || codex::is_tested(*version_)) return;
    deliver(holders_.at(lease), {{codex::untested_warning(*version_)}, lease});
  }

  void on_output_closed() {
    output_closed_ = true;
    if (exit_) return report_exit();
    if (failure_) return;
    deadline_ = self_.after(silent_exit, [this] {
      crash({ErrorCode::protocol_error, "Codex closed its output and kept running"});
    });
  }

  void on_exit(io::Exit exit) {
    exit_ = std::move(exit);
    if (output_closed_ || failure_) return report_exit();
    deadline_ = self_.after(last_lines, [this] { report_exit(); });
  }

  void report_exit() {
    if (!failure_) {
      close_doors();
      crashed_ = true;
      failure_ = {ErrorCode::process_exited, "Codex " + exit_.value_or(io::Exit{}).describe()};
    }
    end();
  }

  /// A lease that the pool has placed here meanwhile is tried again elsewhere.
  void dismiss() {
    shut_down({ErrorCode::process_exited, "the session's Codex process has ended"});
  }

  /// Ends the process, politely first.
  void shut_down(const Error& error) {
    if (!begin_ending(error)) return;
    process_->close_input();
    deadline_ = self_.after(exit_grace, [this] {
      process_->signal(SIGTERM);
      deadline_ = self_.after(term_grace, [this] { kill(); });
    });
  }

  /// A process that cannot be understood must not go on working.
  void crash(const Error& error) {
    crashed_ = !failure_;
    if (begin_ending(error)) kill();
  }

  /// Tells whether there is a process left to end.
  bool begin_ending(const Error& error) {
    if (failure_) return false;
    failure_ = error;
    close_doors();
    if (process_ && !exit_) return true;
    end();
    return false;
  }

  void kill() {
    process_->signal(SIGKILL);
    deadline_ = self_.after(kill_grace, [this] { end(); });
  }

  /// The leases end behind the process, so that no session goes on beside what it left running.
  void end() {
    if (crashed_ && services_.observer != nullptr && !holders_.empty()) {
      std::vector<SessionId> sessions;
      sessions.reserve(holders_.size());
      for (const auto& holder : holders_) sessions.push_back(holder.second.session);
      services_.observer->crashed(sessions);
    }
    const bool confirmed = !process_ || (exit_ && !exit_->may_run_on);
    while (!holders_.empty()) end_lease(holders_.begin()->first, confirmed);
    self_.quit();
  }

  Self& self_;
  const Services& services_;
  launch::HostSpec spec_;
  codex::Multiplexer wire_;
  std::optional<Spare> spare_;  ///< If it was started ahead of its session.
  std::unique_ptr<io::Process> process_;
  std::unordered_map<codex::Lease, Holder> holders_;
  std::map<codex::Lease, std::set<std::string>> sweeping_;
  std::optional<std::string> version_;
  std::optional<Error> failure_;  ///< Set once the host is on its way out.
  std::optional<io::Exit> exit_;
  bool output_closed_ = false;
  bool crashed_ = false;
  bool retiring_ = false;
  std::size_t stuck_threads_ = 0;
  Timer deadline_;
  Timer age_;
  io::Job read_more_ = self_.callback([this] { process_->read(); });
};

}  // namespace

caf::actor spawn_host(caf::actor_system& system, const Services& services, launch::HostSpec spec) {
  return spawn<Host>(system, &services, std::move(spec), std::optional<SpareRecipe>());
}

caf::actor spawn_spare(caf::actor_system& system, const Services& services,
                       const SpareRecipe& recipe) {
  return spawn<Host>(system, &services, recipe.spec, std::optional(recipe));
}

}  // namespace drover
