#include <drover/actors/protocol.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

/// Ends each of a session's requests exactly once: by its reply, its deadline or the lease's loss.
class Rpc {
 public:
  Rpc(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  caf::behavior make_behavior() {
    return {
        [this](Call& call) { on_call(std::move(call.request)); },
        [this](Inbound& inbound) { on_inbound(std::move(inbound)); },
        [this](const LeaseLost& lost) {
          tell(session_->turn, lost);
          for (auto& entry : std::exchange(pending_, {})) entry.second.promise.deliver(lost.error);
        },
    };
  }

 private:
  struct Pending {
    std::string method;
    Promise<RawJson> promise;
    Timer deadline;
  };

  void on_call(codex::Request request) {
    auto id = std::to_string(++last_id_);
    const auto limit = session_->services.settings.timeouts.request;
    auto deadline = self_.after(limit, [this, limit, method = request.method] {
      tell(session_->process, DropLease{{ErrorCode::request_timeout,
                                         fmt::format("Codex did not answer {} within {} s", method,
                                                     static_cast<double>(limit.count()) / 1000)}});
    });
    pending_.emplace(id, Pending{request.method, self_.promise<Call>(), std::move(deadline)});
    tell(session_->process, SendRequest{std::move(id), std::move(request)});
  }

  void on_inbound(Inbound inbound) {
    std::vector<codex::Message> others;
    const auto pass_on = [&] {
      if (!others.empty()) tell(session_->turn, Inbound{std::exchange(others, {}), inbound.lease});
    };
    for (auto& message : inbound.messages) {
      if (!message.is_reply()) {
        others.push_back(std::move(message));
      } else if (auto entry = pending_.extract(message.id)) {
        pass_on();
        entry.mapped().promise.deliver(
            codex::reply_value(std::move(message), entry.mapped().method));
      }
    }
    pass_on();
  }

  Self& self_;
  SessionHandle session_;
  std::uint64_t last_id_ = 0;
  std::map<std::string, Pending> pending_;
};

}  // namespace

caf::actor spawn_rpc(caf::actor_system& system, SessionHandle session) {
  return spawn<Rpc>(system, std::move(session));
}

}  // namespace drover
