#include <drover/actors/protocol.hpp>
#include <drover/codex/releases.hpp>
#include <drover/codex/requests.hpp>
#include <drover/io/log.hpp>

#include <fmt/core.h>

#include <csignal>

namespace drover {
namespace {

using namespace std::chrono_literals;

constexpr Duration exit_grace = 2s;      // From closing stdin to SIGTERM.
constexpr Duration term_grace = 1s;      // From SIGTERM to SIGKILL, and from that to giving up.
constexpr Duration last_lines = 250ms;   // A grandchild can hold stdout open after the exit.
constexpr Duration silent_exit = 500ms;  // An exit says more than a closed pipe does.

/// A Codex that keeps released threads is replaced once it has this many.
constexpr std::size_t max_stuck_threads = 64;

class Host {
 public:
  Host(Self& self, const Services* services, launch::HostSpec spec)
      : self_(self),
        services_(*services),
        spec_(std::move(spec)),
        wire_(services_.settings.limits.line_bytes) {
    self_.offload(
        services_.blocking,
        [services, spec = spec_] { return services->provisioner.prepare(spec); },
        [this](Result<io::Command> command) { launch(std::move(command)); });
  }

  caf::behavior make_behavior() {
    return {
        [this](const Attach& attach) { on_attach(attach); },
        [this](const Detach& detach) { end_lease(detach.lease, detach.healthy); },
        [this](SendRequest& send) {
          wire_.call(send.lease, std::move(send.id), std::move(send.request));
          apply_effects();
        },
        [this](const SendResponse& send) {
          wire_.respond(send.lease, send.id, send.response);
          apply_effects();
        },
    };
  }

  void stop() { fail({ErrorCode::closed, "the engine is shutting down"}); }

 private:
  void launch(Result<io::Command> command) {
    if (failure_) return;
    try {
      process_ = services_.launcher(
          command.value(), {self_.callback([this](const std::string& bytes) { on_output(bytes); }),
                            self_.callback([this] { on_output_closed(); }),
                            self_.callback([this](io::Exit exit) { on_exit(std::move(exit)); })});
    } catch (...) {
      return fail(current_error());
    }
    io::log_debug(fmt::format("Codex runs as process {} in {}", process_->id(), spec_.home));
    process_->read();
    apply_effects();
  }

  void on_attach(const Attach& attach) {
    holders_[attach.lease] = attach.holder;
    if (failure_) return lose_lease(attach.lease, *failure_);
    self_.watch(attach.holder,
                [this, lease = attach.lease](const auto&) { end_lease(lease, true); });
    wire_.attach(attach.lease);
    warn_of_version(attach.lease);
  }

  void end_lease(codex::Lease lease, bool healthy) {
    const auto holder = holders_.extract(lease);
    if (holder.empty()) return;
    // Its holder may have been given a new lease here before the old one ended.
    const auto same = [&](const auto& entry) { return entry.second == holder.mapped(); };
    if (std::ranges::none_of(holders_, same)) self_.unwatch(holder.mapped());
    wire_.detach(lease);
    apply_effects();
    if (version_ && !codex::unloads_threads(*version_)) ++stuck_threads_;
    tell(services_.pool,
         LeaseEnded{caf::actor(&self_), healthy && stuck_threads_ < max_stuck_threads});
  }

  void lose_lease(codex::Lease lease, const Error& error) {
    const auto holder = holders_.find(lease);
    if (holder == holders_.end()) return;
    // The pool hears first, so that the session's next lease is not placed on a dead host.
    const auto receiver = holder->second;
    end_lease(lease, !failure_);
    tell(receiver, LeaseLost{error, lease});
  }

  void on_output(const std::string& bytes) {
    if (!failure_) wire_.receive(bytes);
    apply_effects();
    // Codex buffers without limit, so only the journal may hold reading back: never a reader.
    services_.journal.when_ready(read_more_);
  }

  void apply_effects() {
    if (!process_ || failure_) return;
    auto effects = wire_.take_effects();
    if (!effects.output.empty()) process_->write(std::move(effects.output));
    if (effects.initialized) on_initialized(std::move(*effects.initialized));
    for (auto& [lease, messages] : effects.deliveries) {
      const auto holder = holders_.find(lease);
      if (holder != holders_.end()) tell(holder->second, Inbound{std::move(messages), lease});
    }
    for (const auto& [lease, error] : effects.broken) lose_lease(lease, error);
    if (effects.fatal) fail(*effects.fatal);
  }

  void on_initialized(Result<RawJson> reply) {
    if (!reply.ok()) return fail(reply.error());
    version_ = codex::version_of(reply.value());
    const auto& wanted = services_.settings.codex;
    const auto& required =
        wanted.require_version == "true" ? wanted.version : wanted.require_version;
    if (!required.empty() && required != *version_) {
      return fail({ErrorCode::version_mismatch,
                   fmt::format("Codex is version {}, but codex.require_version asks for {}",
                               *version_, required)});
    }
    for (const auto& holder : holders_) warn_of_version(holder.first);
    self_.offload(
        services_.blocking,
        [services = &services_, spec = spec_] { return services->provisioner.adopt(spec), Done{}; },
        [this](const Result<Done>& adopted) {
          if (!adopted.ok()) return fail(adopted.error());
          wire_.open();
          apply_effects();
        });
  }

  void warn_of_version(codex::Lease lease) {
    if (!version_ || codex::is_tested(*version_)) return;
    const auto text = fmt::format("Drover is not tested with Codex version `{}`.", *version_);
    const codex::Message warning{.method = "warning",
                                 .body = JsonWriter().add("message", text).done()};
    tell(holders_.at(lease), Inbound{{warning}, lease});
  }

  void on_output_closed() {
    output_closed_ = true;
    if (exit_) return report_exit();
    if (failure_) return;
    deadline_ = self_.after(silent_exit, [this] {
      fail({ErrorCode::protocol_error, "Codex closed its output and kept running"});
    });
  }

  void on_exit(io::Exit exit) {
    exit_ = std::move(exit);
    if (output_closed_ || failure_) return report_exit();
    deadline_ = self_.after(last_lines, [this] { report_exit(); });
  }

  void report_exit() {
    fail({ErrorCode::process_exited, "Codex " + exit_.value_or(io::Exit{}).describe()});
    self_.quit();
  }

  /// Ends every lease with `error`, and then the process: politely first.
  void fail(const Error& error) {
    if (failure_) return;
    failure_ = error;
    while (!holders_.empty()) lose_lease(holders_.begin()->first, error);
    if (!process_ || exit_) return self_.quit();
    process_->close_input();
    deadline_ = self_.after(exit_grace, [this] {
      process_->signal(SIGTERM);
      deadline_ = self_.after(term_grace, [this] {
        process_->signal(SIGKILL);
        deadline_ = self_.after(term_grace, [this] { self_.quit(); });
      });
    });
  }

  Self& self_;
  const Services& services_;
  launch::HostSpec spec_;
  codex::Multiplexer wire_;
  std::unique_ptr<io::Process> process_;
  std::map<codex::Lease, caf::actor> holders_;
  std::optional<std::string> version_;
  std::optional<Error> failure_;  ///< Set once the host is on its way out.
  std::optional<io::Exit> exit_;
  bool output_closed_ = false;
  std::size_t stuck_threads_ = 0;
  Timer deadline_;
  io::Job read_more_ = self_.callback([this] { process_->read(); });
};

}  // namespace

caf::actor spawn_host(caf::actor_system& system, const Services& services, launch::HostSpec spec) {
  return spawn<Host>(system, &services, std::move(spec));
}

}  // namespace drover
