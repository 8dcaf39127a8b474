#include <drover/fronts/http/channels.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover::http {
namespace {

constexpr std::size_t max_open_requests = 16384;

/// Answers are made whether or not the client reads, so past this much unread output they are
/// refused.
constexpr std::size_t max_unread_bytes = 32U << 20U;

/// Clients cap the size of a message, so events are sent in several once there are this many.
constexpr std::size_t events_bytes = 64U << 10U;

/// One client's WebSocket: requests and their answers by id, and the events of any number of
/// sessions.
class Socket final : public Sink, public std::enable_shared_from_this<Socket> {
 public:
  Socket(Api& api, io::Loop& loop, const Caller& caller, std::shared_ptr<io::Outlet> outlet)
      : api_(api), loop_(loop), caller_(caller), outlet_(std::move(outlet)) {}

  void receive(const std::string& text) {
    const JsonView message(trim(text));
    const auto id = message["id"].copy();
    if (!is_json(text) || !message["path"].is_string() || !message["method"].is_string()) {
      return answer(
          is_json(id.text) ? id : RawJson{},
          Error{ErrorCode::invalid_input,
                "a message is a JSON object with `id`, `method`, `path` and perhaps `body`"});
    }
    if (open_requests_ >= max_open_requests ||
        open_bytes_ > 2 * api_.port.settings().server.max_body_bytes)
      return answer(id, Error{ErrorCode::overloaded, "the socket has too many requests open"});
    ++open_requests_;
    open_bytes_ += text.size();
    const auto call = std::make_shared<Call>(api_, caller_);
    call->reply = [self = shared_from_this(), id, size = text.size()](Result<RawJson> result) {
      --self->open_requests_;
      self->open_bytes_ -= size;
      self->answer(id, std::move(result));
    };
    call->is_abandoned = [self = shared_from_this()] { return !self->outlet_; };
    call->reply_with_events = [self = shared_from_this(), reply = call->reply](
                                  const SessionId& session, std::uint64_t after, bool follow) {
      reply(RawJson{"{}"});
      if (self->outlet_)
        self->subscriptions_[session] = self->api_.feeds.subscribe(session, after, follow, *self);
    };
    call->guard([&] {
      call->target = io::parse_target(message["path"].text());
      const auto method = message["method"].text();
      const auto& path = call->target.path;
      if (method == "DELETE" && path.size() == 4 && path[1] == "sessions" && path[3] == "events")
        return unsubscribe(*call, path[2]);
      dispatch(call, method, message["body"].exists() ? message["body"].raw() : "");
    });
  }

  void close() {
    outlet_.reset();
    subscriptions_.clear();
  }

  /// The events of all sessions that are stored together travel together.
  void deliver(const SessionId& /*session*/, std::span<const Event> events) override {
    if (events_.empty()) loop_.post([self = shared_from_this()] { self->send_events(); });
    for (const auto& event : events) {
      if (events_.size() >= events_bytes) send_events();
      events_ += events_.empty() ? R"({"events":[)" : ",";
      append_event(events_, event.json, caller_.tenant);
    }
  }

  bool is_full() const override { return outlet_->is_full(); }

  void end(const SessionId& session) override {
    send(JsonWriter().add("ended", name_of_session(session)).done());
    subscriptions_.erase(session);
  }

 private:
  /// It goes behind the request that subscribed, which is answered once the journal has been read.
  void unsubscribe(Call& call, const std::string& name) {
    call.session = caller_.session(checked_name(name, "a session"));
    call.ask_in_order(DescribeSession{call.session}, [this, &call](const SessionInfo&) {
      subscriptions_.erase(call.session);
      call.reply(RawJson{"{}"});
    });
  }

  void answer(const RawJson& id, Result<RawJson> result) {
    if (result.ok() && result.value().text.size() > 1024 && outlet_ &&
        outlet_->backlog() > max_unread_bytes)
      result = Error{ErrorCode::overloaded,
                     "the socket has too much unread output for this answer; ask again"};
    const auto status = result.ok() ? 200 : status_of(result.error());
    send(JsonWriter()
             .add("id", id)
             .add("status", status)
             .add("body", result.ok() ? result.value() : problem(result.error(), status))
             .done());
  }

  void send(RawJson message) {
    send_events();
    if (outlet_) outlet_->send(std::move(message.text));
  }

  void send_events() {
    if (!events_.empty() && outlet_) outlet_->send(std::exchange(events_.append("]}"), {}));
  }

  Api& api_;
  io::Loop& loop_;
  const Caller& caller_;
  std::shared_ptr<io::Outlet> outlet_;  ///< Null once it has closed.
  std::map<SessionId, std::shared_ptr<Subscription>> subscriptions_;
  std::string events_;
  std::size_t open_requests_ = 0;
  std::size_t open_bytes_ = 0;
};

}  // namespace

void serve_socket(Api& api, io::Loop& loop, const Caller& caller,
                  const std::shared_ptr<io::Outlet>& outlet, io::Job on_request) {
  const auto socket = std::make_shared<Socket>(api, loop, caller, outlet);
  outlet->on_message = [socket, on_request = std::move(on_request)](const std::string& text) {
    on_request();
    socket->receive(text);
  };
  outlet->on_drained = [&feeds = api.feeds, socket] { feeds.resume(*socket); };
  outlet->on_closed = [socket] { socket->close(); };
}

}  // namespace drover::http
