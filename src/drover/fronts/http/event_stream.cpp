#include <drover/fronts/http/channels.hpp>

#include <fmt/format.h>

namespace drover::http {
namespace {

class EventStream final : public Sink {
 public:
  explicit EventStream(std::shared_ptr<io::Outlet> outlet) : outlet_(std::move(outlet)) {}

  void deliver(const SessionId& session, std::span<const Event> events) override {
    const auto tenant = tenant_of(session);
    std::string bytes;
    bytes.reserve(events.front().json.size() + 32);
    for (const auto& event : events) {
      fmt::format_to(std::back_inserter(bytes), "id: {}\ndata: ", event.seq);
      append_event(bytes, event.json, tenant);
      bytes += "\n\n";
    }
    outlet_->send(std::move(bytes));
  }

  bool is_full() const override { return outlet_->is_full(); }
  void end(const SessionId& /*session*/) override { outlet_->finish(); }

  void keep_alive() override {
    if (!is_full()) outlet_->send(":\n\n");
  }

  std::shared_ptr<Subscription> subscription;

 private:
  std::shared_ptr<io::Outlet> outlet_;
};

}  // namespace

void stream_events(Api& api, io::Responder& responder, io::HttpResponse head,
                   const SessionId& session, std::uint64_t after, bool follow) {
  head.type = "text/event-stream";
  head.headers += "X-Accel-Buffering: no\r\n";
  const auto outlet = responder.stream(std::move(head));
  if (!outlet) return;
  const auto stream = std::make_shared<EventStream>(outlet);
  outlet->on_drained = [&feeds = api.feeds, sink = stream.get()] { feeds.resume(*sink); };
  outlet->on_closed = [stream] { stream->subscription.reset(); };
  stream->subscription = api.feeds.subscribe(session, after, follow, *stream);
}

}  // namespace drover::http
