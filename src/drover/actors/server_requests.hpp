#pragma once

#include <drover/actors/protocol.hpp>
#include <drover/codex/server_requests.hpp>

namespace drover {

/// The turn actor's part in answering Codex's requests for approvals and forms.
class ServerRequests {
 public:
  ServerRequests(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  void observe(const codex::Message& notification) { reader_.observe(notification); }
  void take(const codex::Message& request, const TurnId& turn, codex::Lease lease);

  bool any_open() const { return !open_.empty(); }

  /// Whether Codex has asked about this call and not been answered, so that it has not run.
  bool holds(const std::string& call) const;

  /// Refuses those that are open.
  void forget();

 private:
  struct Open {
    codex::Message request;
    codex::Lease lease{};
    ApprovalRequested subject;
  };
  using Handle = std::weak_ptr<const Open>;

  void on_verdict(const Handle& handle, const Verdict& verdict);
  void respond(const Handle& handle, Decision decision, const RawJson& content = {"{}"});

  Self& self_;
  SessionHandle session_;
  codex::RequestReader reader_;
  std::set<std::shared_ptr<const Open>> open_;
};

}  // namespace drover
