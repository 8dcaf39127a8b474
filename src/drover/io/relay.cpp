#include <drover/io/http.hpp>
#include <drover/io/relay.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

namespace drover::io {
namespace {

constexpr std::array protocol_versions{"2025-11-25", "2025-06-18", "2025-03-26"};

std::string rpc(const RawJson& id, std::string_view key, const RawJson& value) {
  return JsonWriter().add("jsonrpc", "2.0").add("id", id).add(key, value).done().text;
}

std::string rpc_error(const RawJson& id, int code, std::string_view message) {
  return rpc(id, "error", JsonWriter().add("code", code).add("message", message).done());
}

RawJson greeting(const std::string& wanted) {
  JsonWriter out;
  out.add("protocolVersion",
          std::ranges::count(protocol_versions, wanted) > 0 ? wanted : protocol_versions.front());
  out.splice("capabilities", R"({"tools":{}})");
  return out.splice("serverInfo", R"({"name":"drover","version":")" DROVER_VERSION R"("})").done();
}

/// Answers with plain JSON, unless it has had progress to report.
class ToolExchange {
 public:
  ToolExchange(Loop& loop, std::shared_ptr<Responder> responder, RawJson id)
      : responder_(std::move(responder)), id_(std::move(id)), next_report_(loop) {}

  void report_progress(const RawJson& token, Duration interval, int count = 1) {
    next_report_.set(interval, [=, this] {
      if (responder_)
        stream_ = std::exchange(responder_, nullptr)->stream({.type = "text/event-stream"});
      if (!stream_) return;
      JsonWriter report;
      report.add("jsonrpc", "2.0").add("method", "notifications/progress");
      report.add("params", JsonWriter().add("progressToken", token).add("progress", count).done());
      if (!stream_->is_full()) stream_->send(fmt::format("data: {}\n\n", report.done().text));
      report_progress(token, interval, count + 1);
    });
  }

  void finish(const ToolAnswer& answer) {
    next_report_.cancel();
    const auto text = JsonWriter().add("type", "text").add("text", answer.output).done();
    auto body =
        rpc(id_, "result",
            JsonWriter().add("isError", !answer.ok).add("content", json_array({text})).done());
    if (responder_) return responder_->respond({200, std::move(body)});
    if (!stream_) return;
    stream_->send(fmt::format("data: {}\n\n", body));
    stream_->finish();
  }

 private:
  std::shared_ptr<Responder> responder_;
  std::shared_ptr<Outlet> stream_;
  RawJson id_;
  Alarm next_report_;
};

}  // namespace

class Relay::State : public std::enable_shared_from_this<State> {
 public:
  State(Loop& loop, Duration interval) : loop_(loop), interval_(interval) {}

  std::shared_ptr<const RelayAccess> open(RelayHandlers handlers) {
    const auto token = random_name() + random_name() + random_name() + random_name();
    const std::lock_guard lock(mutex_);
    if (!server_) {
      server_.emplace(
          loop_, HttpOptions{.keep_alive = std::chrono::days(1)},
          HttpHandlers{[this](const HttpRequest& head) { return screen(head); },
                       [this](const HttpRequest& request, const auto& responder) {
                         serve(request, responder);
                       },
                       [](unsigned status, const auto&) { return HttpResponse{status}; }});
      loop_.post([self = shared_from_this()] { self->server_->start(); });
    }
    // By digest, so that the time of a lookup tells nothing of a token.
    const auto key = digest("Bearer " + token);
    sessions_[key] = std::move(handlers);
    return {new RelayAccess{server_->url() + "/mcp", token},
            [self = shared_from_this(), key](const RelayAccess* access) {
              const std::unique_ptr<const RelayAccess> owned(access);
              const std::lock_guard erasing(self->mutex_);
              self->sessions_.erase(key);
            }};
  }

  void close() {
    loop_.post([self = shared_from_this()] {
      if (self->server_) self->server_->close();
      self->exchanges_.clear();
    });
  }

 private:
  std::optional<RelayHandlers> find(const HttpRequest& request) {
    const std::lock_guard lock(mutex_);
    const auto found = sessions_.find(digest(request.header("authorization")));
    return found == sessions_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<HttpResponse> screen(const HttpRequest& head) {
    // Only a browser sends an origin.
    if (head.headers.contains("origin")) return HttpResponse{403};
    if (!find(head)) return HttpResponse{401};
    if (head.method != "POST") return HttpResponse{405};
    return std::nullopt;
  }

  void serve(const HttpRequest& request, const std::shared_ptr<Responder>& responder) {
    const auto handlers = find(request);
    if (!handlers) return responder->respond({401});
    const JsonView message(trim(request.body));
    if (message.members().empty())
      return responder->respond({400, rpc_error({}, -32700, "this is not a JSON-RPC message")});
    const auto id = message["id"].copy();
    const auto method = message["method"].text();
    const auto params = message["params"];
    const auto reply = [&](const RawJson& result) {
      responder->respond({200, rpc(id, "result", result)});
    };
    if (!message["id"].exists() || method.empty()) return responder->respond({202});
    if (method == "initialize") return reply(greeting(params["protocolVersion"].text()));
    if (method == "ping") return reply({"{}"});
    if (method == "tools/list")
      return reply(JsonWriter().add("tools", handlers->list_tools()).done());
    if (method != "tools/call")
      return responder->respond({200, rpc_error(id, -32601, "there is no such method")});

    auto& exchange = exchanges_.try_emplace(++last_exchange_, loop_, responder, id).first->second;
    if (const auto token = params["_meta"]["progressToken"]; token.exists())
      exchange.report_progress(token.copy(), interval_);
    handlers->call_tool({params["_meta"]["callId"].text(), params["name"].text(),
                         params["arguments"].exists() ? params["arguments"].copy() : RawJson{"{}"},
                         [self = shared_from_this(), number = last_exchange_](ToolAnswer answer) {
                           self->loop_.post([self, number, answer = std::move(answer)] {
                             if (auto entry = self->exchanges_.extract(number))
                               entry.mapped().finish(answer);
                           });
                         }});
  }

  Loop& loop_;
  Duration interval_;
  std::map<std::uint64_t, ToolExchange> exchanges_;  ///< For the loop's thread alone.
  std::uint64_t last_exchange_ = 0;
  std::mutex mutex_;
  std::optional<HttpServer> server_;
  std::map<std::string, RelayHandlers> sessions_;
};

Relay::Relay(Loop& loop, Duration progress_interval)
    : state_(std::make_shared<State>(loop, progress_interval)) {}

Relay::~Relay() { state_->close(); }

std::shared_ptr<const RelayAccess> Relay::open(RelayHandlers handlers) {
  return state_->open(std::move(handlers));
}

}  // namespace drover::io
