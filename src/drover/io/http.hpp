#pragma once

// An HTTP/1.1 and WebSocket server. All of it is for its loop's thread alone.

#include <drover/io/loop.hpp>
#include <drover/io/url.hpp>

#include <filesystem>
#include <optional>
#include <utility>

namespace drover::io {

struct HttpRequest {
  std::string method;
  std::string target;
  std::map<std::string, std::string, std::less<>> headers;  ///< Names in lower case.
  bool is_upgrade = false;
  std::string body{};

  /// Empty if there is none.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

struct HttpResponse {
  unsigned status = 200;
  std::string body{};
  std::string_view type = "application/json";
  std::string headers{};  ///< Further lines, each with its CRLF.
};

/// The sending end of a streamed response, or a WebSocket. It lets go of its callbacks when it
/// closes.
class Outlet {
 public:
  virtual ~Outlet() = default;

  /// Queues bytes, or one message. Whoever can wait should not send while it is full.
  virtual void send(std::string bytes) = 0;
  virtual bool is_full() const = 0;
  virtual std::size_t backlog() const = 0;

  /// Closes behind what was sent.
  virtual void finish() = 0;

  Job on_drained;  ///< All that was sent is written.
  Job on_closed;
  std::function<void(std::string)> on_message;

 protected:
  static constexpr std::size_t full_bytes = 64U << 10U;

  void report_closed() {
    on_drained = nullptr;
    on_message = nullptr;
    if (on_closed) std::exchange(on_closed, nullptr)();
  }
};

/// Answers one request, by one call of one of these.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void respond(HttpResponse response) = 0;

  /// Whether the client has stopped waiting.
  virtual bool is_gone() const = 0;

  /// Sends the head of a response that lasts until the connection closes. Null if it has closed.
  virtual std::shared_ptr<Outlet> stream(HttpResponse head) = 0;

  /// For a request that `is_upgrade`. `protocol` is the subprotocol to confirm, if any.
  virtual std::shared_ptr<Outlet> upgrade(std::string protocol) = 0;
};

struct HttpHandlers {
  /// Sees each request's head. If it answers, the body is never read.
  std::function<std::optional<HttpResponse>(const HttpRequest&)> screen;
  std::function<void(HttpRequest, const std::shared_ptr<Responder>&)> serve;
  /// Words the server's own refusals.
  std::function<HttpResponse(unsigned status, const std::string& reason)> refuse;
};

struct HttpOptions {
  Address address{"127.0.0.1"};
  std::filesystem::path tls_certificate{};
  std::filesystem::path tls_key{};
  /// Past so many busy ones, requests are refused. Those that only wait for a request are closed to
  /// make room, the oldest first.
  std::size_t max_connections = 16384;
  /// Of one request or message. The bodies being read may take four times as much together.
  std::size_t max_body_bytes = 64U << 20U;
  /// For a head to come, and for each 64 KiB of a body to come or to be taken.
  std::chrono::milliseconds patience = std::chrono::seconds(10);
  /// For the next request on a connection.
  std::chrono::milliseconds keep_alive = std::chrono::seconds(120);
};

class HttpServer {
 public:
  /// Any thread may construct it. Throws `invalid_input` if it cannot listen.
  HttpServer(Loop& loop, HttpOptions options, HttpHandlers handlers);

  const std::string& url() const;
  bool is_on_loopback() const;

  void start();

  /// Closes every connection. No handler is called afterwards.
  void close();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace drover::io
