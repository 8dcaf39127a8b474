#include <drover/actors/protocol.hpp>

namespace drover {
namespace {

using codex::Lease;

/// Stands for a session's Codex process, shared or not. Nothing of an ended lease gets past it.
class Process {
 public:
  Process(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  caf::behavior make_behavior() {
    return {
        [this](Inbound& inbound) {
          if (inbound.lease == lease_) tell(session_->rpc, std::move(inbound));
        },
        [this](TakeLease& take) { on_take(std::move(take)); },
        [this](const DropLease& drop) { on_drop(drop.reason); },
        [this](const LeaseLost& lost) {
          if (lost.lease == lease_) on_lost(lost);
        },
        [this](HostRetiring retiring) { tell(session_->turn, retiring); },
        [this](SendRequest& send) {
          if (lease_ == Lease::none) return tell(session_->rpc, last_loss_);
          send.lease = lease_;
          tell(host_, std::move(send));
        },
        [this](SendResponse& send) { tell(host_, std::move(send)); },
    };
  }

  void stop() {
    stopping_ = true;
    lease_ == Lease::none ? self_.quit() : on_drop({ErrorCode::closed, "the session is closed"});
  }

 private:
  void on_take(TakeLease take) {
    lease_ = Lease{++session_->services.last_lease};
    self_.ask(session_->services.pool,
              PlaceLease{std::move(take.spec), lease_, caf::actor(&self_), session_->id,
                         session_->turn, std::move(take.spare)},
              [this, lease = lease_,
               promise = self_.promise<TakeLease>()](Result<caf::actor> host) mutable {
                if (lease == lease_) host.ok() ? on_placed(host.value()) : on_lost({host.error()});
                promise.deliver(lease == lease_ ? Result(Done{}) : last_loss_.error);
              });
  }

  void on_placed(const caf::actor& host) {
    host_ = host;
    self_.watch(host_, [this](const auto&) {
      on_lost({.error = {ErrorCode::process_exited, "the session's Codex process has ended"},
               .crashed = true});
    });
    if (dropping_) tell(host_, Detach{lease_, *dropping_});
  }

  void on_drop(const Error& reason) {
    if (lease_ == Lease::none) return tell(session_->rpc, last_loss_);
    if (dropping_) return;
    dropping_ = reason;
    tell(host_, Detach{lease_, reason});
  }

  void on_lost(const LeaseLost& lost) {
    lease_ = Lease::none;
    dropping_.reset();
    if (host_) self_.unwatch(std::exchange(host_, {}));
    last_loss_ = lost;
    tell(session_->rpc, lost);
    if (stopping_) self_.quit();
  }

  Self& self_;
  SessionHandle session_;
  Lease lease_ = Lease::none;
  caf::actor host_;
  std::optional<Error> dropping_;
  LeaseLost last_loss_{{ErrorCode::process_exited, "the session has no Codex process"}};
  bool stopping_ = false;
};

}  // namespace

caf::actor spawn_process(caf::actor_system& system, SessionHandle session) {
  return spawn<Process>(system, std::move(session));
}

}  // namespace drover
