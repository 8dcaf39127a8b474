#include <drover/actors/protocol.hpp>

#include <drover/codex/requests.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

/// How often to ask again while an earlier process lets go of a thread.
constexpr Duration retry_interval{50};

/// Ends each of a session's requests exactly once: by its reply, its deadline or the lease's loss.
class Rpc {
 public:
  Rpc(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  caf::behavior make_behavior() {
    return {
        [this](Inbound& inbound) { on_inbound(std::move(inbound)); },
        [this](Call& call) { on_call(std::move(call.request)); },
        [this](const LeaseLost& lost) {
          tell(session_->turn, lost);
          for (auto& entry : std::exchange(pending_, {})) entry.second.promise.deliver(lost.error);
        },
    };
  }

 private:
  struct Pending {
    codex::Request request;  ///< With its params only if it may be sent again.
    Promise<RawJson> promise;
    Timer deadline;
    std::chrono::steady_clock::time_point last_chance;
    Timer retry{};
  };

  void on_call(codex::Request request) {
    auto id = std::to_string(++last_id_);
    const auto limit = session_->services.settings.timeouts.request;
    auto deadline = self_.after(limit, [this, limit, method = request.method] {
      tell(session_->process, DropLease{{ErrorCode::request_timeout,
                                         fmt::format("Codex did not answer {} within {} s", method,
                                                     static_cast<double>(limit.count()) / 1000)}});
    });
    auto kept = codex::takes_thread(request) ? request : codex::Request{request.method};
    pending_.emplace(id, Pending{std::move(kept), self_.promise<Call>(), std::move(deadline),
                                 self_.now() + limit - limit / 4});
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
      } else {
        pass_on();
        on_reply(std::move(message));
      }
    }
    pass_on();
  }

  void on_reply(codex::Message reply) {
    const auto entry = pending_.find(reply.id);
    if (entry == pending_.end()) return;
    auto& pending = entry->second;
    auto result = codex::reply_value(std::move(reply), pending.request.method);
    if (!result.ok() && codex::takes_thread(pending.request) &&
        codex::is_thread_held_elsewhere(result.error()) && self_.now() < pending.last_chance) {
      pending.retry = self_.after(retry_interval, [this, entry] {
        tell(session_->process, SendRequest{entry->first, entry->second.request});
      });
      return;
    }
    pending.promise.deliver(std::move(result));
    pending_.erase(entry);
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
