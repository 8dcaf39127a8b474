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
        [this](TakeLease& take) { on_take(std::move(take.spec)); },
        [this](const DropLease& drop) { lose(drop.reason); },
        [this](const LeaseLost& lost) {
          if (lost.lease == lease_) lose(lost.error);
        },
        [this](Inbound& inbound) {
          if (inbound.lease == lease_) tell(session_->rpc, std::move(inbound));
        },
        [this](SendRequest& send) {
          if (!host_) return tell(session_->rpc, LeaseLost{last_loss_});
          send.lease = lease_;
          tell(host_, std::move(send));
        },
        [this](SendResponse& send) { tell(host_, std::move(send)); },
    };
  }

 private:
  void on_take(launch::HostSpec spec) {
    release(true);
    lease_ = Lease{++session_->services.last_lease};
    self_.ask(session_->services.pool, PlaceLease{std::move(spec), lease_, caf::actor(&self_)},
              [this, lease = lease_,
               promise = self_.promise<TakeLease>()](Result<caf::actor> host) mutable {
                if (!host.ok()) return promise.deliver(host.error());
                if (lease != lease_) {
                  tell(host.value(), Detach{lease});
                  return promise.deliver(last_loss_);
                }
                host_ = host.value();
                self_.watch(host_, [this](const auto&) {
                  lose({ErrorCode::process_exited, "the session's Codex process has ended"});
                });
                promise.deliver(Done{});
              });
  }

  void lose(const Error& reason) {
    if (lease_ == Lease::none) return;
    last_loss_ = reason;
    release(reason.code != ErrorCode::request_timeout);
    tell(session_->rpc, LeaseLost{reason});
  }

  void release(bool healthy) {
    const auto lease = std::exchange(lease_, Lease::none);
    if (!host_) return;
    self_.unwatch(host_);
    tell(std::exchange(host_, {}), Detach{lease, healthy});
  }

  Self& self_;
  SessionHandle session_;
  Lease lease_ = Lease::none;
  caf::actor host_;
  Error last_loss_{ErrorCode::process_exited, "the session has no Codex process"};
};

}  // namespace

caf::actor spawn_process(caf::actor_system& system, SessionHandle session) {
  return spawn<Process>(system, std::move(session));
}

}  // namespace drover
