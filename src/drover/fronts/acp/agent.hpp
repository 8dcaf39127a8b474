#pragma once

#include <drover/fronts/acp/session.hpp>

#include <deque>

namespace drover::acp {

/// Answers one client. It is for the loop's thread. Requests for one session take effect in the
/// order in which they were sent.
class Agent final : public Observer {
 public:
  /// `on_key` is called with an API key from the client. Requests then wait until an engine that
  /// has this key is attached.
  Agent(io::Loop& loop, Wire& wire, Presets presets, std::function<void(std::string)> on_key);

  /// With null, there is no engine any more.
  void attach(Port* port);

  void receive(LineFramer::Piece piece, std::string_view line);

  void opened(const SessionId& /*session*/, const std::vector<TurnInfo>& /*turns*/,
              const std::vector<Event>& /*approvals*/) override {}
  void stored(const SessionId& session, const std::vector<Event>& events) override;
  void broken(const SessionId& session, const Error& error) override;
  void closed(const SessionId& session) override;
  void crashed(const std::vector<SessionId>& /*sessions*/) override {}

 private:
  using SessionHandle = std::shared_ptr<Session>;

  void route(const RequestHandle& request);
  std::string lane_of(const Request& request) const;
  void run_next(const std::string& lane);
  void dispatch(const RequestHandle& request);
  SessionHandle find(const SessionId& id) const;

  void initialize(const RequestHandle& request);
  void authenticate(const RequestHandle& request);
  void create(const RequestHandle& request);
  void reopen(const RequestHandle& request);
  void fork(const RequestHandle& request);
  void list(const RequestHandle& request);
  void close(const RequestHandle& request);
  void destroy(const RequestHandle& request);
  void cancel_request(const RequestHandle& request);

  void with_models(const RequestHandle& request, io::Job then);
  void open(const RequestHandle& request, const SessionId& id, const Choices& choices);
  void refuse_open(const RequestHandle& request, const SessionId& id, const Error& error);
  void release(const SessionId& id, io::Job then);

  Link link_;
  Presets presets_;
  std::function<void(std::string)> on_key_;
  std::map<SessionId, SessionHandle> sessions_;
  /// The `seq` that the events of a session have reached while it is being opened.
  std::map<SessionId, std::uint64_t> opening_;
  std::map<std::string, std::deque<RequestHandle>> lanes_;  ///< By session; the first is running.
  RequestHandle authenticating_;
  std::vector<RequestHandle> behind_authentication_;
  bool has_models_ = false;
};

}  // namespace drover::acp
