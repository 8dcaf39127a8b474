#include <drover/io/relay.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>

#include <algorithm>
#include <mutex>

namespace drover::io {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using FindHandlers = std::function<std::optional<RelayHandlers>(std::string_view authorization)>;

constexpr std::uint64_t max_request_bytes = 64U << 20U;
constexpr std::size_t max_strangers = 1024;
constexpr auto stranger_patience = std::chrono::seconds(10);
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

/// Takes one request at a time. No body is read before the token is checked.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, FindHandlers find, Duration interval)
      : socket_(std::move(socket)),
        timer_(socket_.get_executor()),
        find_(std::move(find)),
        interval_(interval) {}

  void start() {
    wait(stranger_patience, [this] { close(); });
    read();
  }

  void close() {
    boost::system::error_code ignored;
    socket_.close(ignored);
    timer_.cancel();
  }

  bool is_stranger() const { return !handlers_; }

 private:
  /// A handler that goes on to `step`, or closes the connection.
  template <class Step>
  auto then(Step step) {
    return [self = shared_from_this(), step](const boost::system::error_code& error, std::size_t) {
      error ? self->close() : step();
    };
  }

  void wait(Duration time, Job job) {
    timer_.expires_after(time);
    timer_.async_wait([self = shared_from_this(), job = std::move(job)](const auto& cancelled) {
      if (!cancelled) job();
    });
  }

  void read() {
    parser_.emplace().body_limit(max_request_bytes);
    buffer_.reserve(16384);
    http::async_read_header(socket_, buffer_, *parser_, then([this] {
                              const auto& request = parser_->get();
                              // Only a browser sends an origin.
                              if (request.count(http::field::origin) > 0)
                                return respond(403, {}, false);
                              handlers_ = find_(std::string(request[http::field::authorization]));
                              if (!handlers_) return respond(401, {}, false);
                              timer_.cancel();
                              http::async_read(socket_, buffer_, *parser_,
                                               then([this] { serve(parser_->release()); }));
                            }));
  }

  void serve(const http::request<http::string_body>& request) {
    if (request.method() != http::verb::post) return respond(405, {});
    const JsonView message(trim(request.body()));
    if (message.members().empty())
      return respond(400, rpc_error({}, -32700, "this is not a JSON-RPC message"));
    const auto id = message["id"].copy();
    const auto method = message["method"].text();
    const auto params = message["params"];
    if (!message["id"].exists() || method.empty()) return respond(202, {});
    if (method == "initialize")
      return respond(200, rpc(id, "result", greeting(params["protocolVersion"].text())));
    if (method == "ping") return respond(200, rpc(id, "result", {"{}"}));
    if (method == "tools/list")
      return respond(200,
                     rpc(id, "result", JsonWriter().add("tools", handlers_->list_tools()).done()));
    if (method != "tools/call")
      return respond(200, rpc_error(id, -32601, "there is no such method"));

    if (const auto token = params["_meta"]["progressToken"]; token.exists())
      report_progress(token.copy(), 1);
    handlers_->call_tool(
        {params["_meta"]["callId"].text(), params["name"].text(),
         params["arguments"].exists() ? params["arguments"].copy() : RawJson{"{}"},
         [self = shared_from_this(), id](ToolAnswer answer) {
           asio::post(self->socket_.get_executor(),
                      [self, id, answer = std::move(answer)] { self->finish(id, answer); });
         }});
  }

  void report_progress(const RawJson& token, int count) {
    calling_ = true;
    wait(interval_, [this, token, count] {
      if (!calling_) return;
      if (!std::exchange(streaming_, true))
        send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n");
      const auto params = JsonWriter().add("progressToken", token).add("progress", count).done();
      send(fmt::format("data: {}\n\n", JsonWriter()
                                           .add("jsonrpc", "2.0")
                                           .add("method", "notifications/progress")
                                           .add("params", params)
                                           .done()
                                           .text));
      report_progress(token, count + 1);
    });
  }

  void finish(const RawJson& id, const ToolAnswer& answer) {
    calling_ = false;
    timer_.cancel();
    const auto text = JsonWriter().add("type", "text").add("text", answer.output).done();
    const auto body =
        rpc(id, "result",
            JsonWriter().add("content", json_array({text})).add("isError", !answer.ok).done());
    if (!streaming_) return respond(200, body);
    closing_ = true;
    send(fmt::format("data: {}\n\n", body));
  }

  void respond(unsigned status, std::string_view body, bool goes_on = true) {
    closing_ = !goes_on;
    send(fmt::format(
        "HTTP/1.1 {} {}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{}", status,
        std::string(http::obsolete_reason(http::int_to_status(status))), body.size(), body));
  }

  void send(std::string bytes) {
    if (!writing_.empty()) return static_cast<void>(queued_ += bytes);
    writing_ = std::move(bytes);
    asio::async_write(socket_, asio::buffer(writing_), then([this] {
                        std::string().swap(writing_);
                        if (!queued_.empty()) return send(std::exchange(queued_, {}));
                        if (closing_) return close();
                        if (!streaming_) read();
                      }));
  }

  tcp::socket socket_;
  asio::steady_timer timer_;
  FindHandlers find_;
  Duration interval_;
  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  std::optional<RelayHandlers> handlers_;
  std::string writing_;
  std::string queued_;
  bool calling_ = false;
  bool streaming_ = false;
  bool closing_ = false;
};

}  // namespace

class Relay::State : public std::enable_shared_from_this<State> {
 public:
  State(Loop& loop, Duration interval)
      : loop_(loop), acceptor_(loop.context()), interval_(interval) {}

  std::shared_ptr<const RelayAccess> open(RelayHandlers handlers) {
    const auto token = random_name() + random_name() + random_name() + random_name();
    const std::lock_guard lock(mutex_);
    if (url_.empty()) {
      acceptor_ = tcp::acceptor(loop_.context(), {asio::ip::address_v4::loopback(), 0});
      fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
      url_ = fmt::format("http://127.0.0.1:{}/mcp", acceptor_.local_endpoint().port());
      loop_.post([self = shared_from_this()] { self->accept(); });
    }
    // By digest, so that the time of a lookup tells nothing of a token.
    const auto key = digest("Bearer " + token);
    sessions_[key] = std::move(handlers);
    return {new RelayAccess{url_, token},
            [self = shared_from_this(), key](const RelayAccess* access) {
              const std::unique_ptr<const RelayAccess> owned(access);
              const std::lock_guard erasing(self->mutex_);
              self->sessions_.erase(key);
            }};
  }

  void close() {
    loop_.post([self = shared_from_this()] {
      boost::system::error_code ignored;
      self->acceptor_.close(ignored);
      for (const auto& entry : std::exchange(self->connections_, {})) {
        if (const auto connection = entry.lock()) connection->close();
      }
    });
  }

 private:
  void accept() {
    acceptor_.async_accept([self = shared_from_this()](const auto& error, tcp::socket socket) {
      if (!self->acceptor_.is_open()) return;
      if (!error) self->admit(std::move(socket));
      self->accept();
    });
  }

  void admit(tcp::socket socket) {
    std::erase_if(connections_, [](const auto& entry) { return entry.expired(); });
    const auto strangers = std::ranges::count_if(connections_, [](const auto& entry) {
      const auto connection = entry.lock();
      return connection && connection->is_stranger();
    });
    if (std::cmp_greater_equal(strangers, max_strangers)) return;
    boost::system::error_code ignored;
    socket.set_option(tcp::no_delay(true), ignored);
    const auto find = [self = shared_from_this()](std::string_view authorization) {
      const std::lock_guard lock(self->mutex_);
      const auto found = self->sessions_.find(digest(authorization));
      return found == self->sessions_.end() ? std::nullopt : std::optional(found->second);
    };
    const auto connection = std::make_shared<Connection>(std::move(socket), find, interval_);
    connections_.push_back(connection);
    connection->start();
  }

  Loop& loop_;
  tcp::acceptor acceptor_;
  Duration interval_;
  std::vector<std::weak_ptr<Connection>> connections_;
  std::mutex mutex_;
  std::string url_;
  std::map<std::string, RelayHandlers> sessions_;
};

Relay::Relay(Loop& loop, Duration progress_interval)
    : state_(std::make_shared<State>(loop, progress_interval)) {}

Relay::~Relay() { state_->close(); }

std::shared_ptr<const RelayAccess> Relay::open(RelayHandlers handlers) {
  return state_->open(std::move(handlers));
}

}  // namespace drover::io
