#include <drover/io/workers.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>
#include <drover/scripted/model_server.hpp>
#include <drover/scripted/script.hpp>

#include <fmt/core.h>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>

namespace drover::scripted {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::use_awaitable;
using asio::ip::tcp;

class ModelServer::State {
 public:
  explicit State(ModelServerOptions options)
      : options_(std::move(options)),
        model_(options_.deltas),
        acceptor_(context_, {asio::ip::make_address(options_.host), options_.port}) {
    if (!options_.tls_certificate.empty()) {
      tls_.emplace(asio::ssl::context::tls_server);
      tls_->use_certificate_chain_file(options_.tls_certificate);
      tls_->use_private_key_file(options_.tls_key, asio::ssl::context::pem);
    }
    const auto host = options_.host.contains(':') ? "[" + options_.host + "]" : options_.host;
    url_ = fmt::format("{}://{}:{}/v1", tls_ ? "https" : "http", host,
                       acceptor_.local_endpoint().port());
    accept();
    thread_ = io::start_thread([this] { context_.run(); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    context_.stop();
    thread_.join();
  }

  const std::string& url() const { return url_; }

 private:
  static constexpr std::uint64_t max_request_bytes = 512U << 20U;

  void accept() {
    acceptor_.async_accept([this](const auto& error, tcp::socket socket) {
      if (!error) asio::co_spawn(context_, connect(std::move(socket)), asio::detached);
      accept();
    });
  }

  asio::awaitable<void> connect(tcp::socket socket) {
    socket.set_option(tcp::no_delay(true));
    if (!tls_) co_return co_await serve(&socket);
    asio::ssl::stream<tcp::socket> stream(std::move(socket), *tls_);
    co_await stream.async_handshake(asio::ssl::stream_base::server, use_awaitable);
    co_await serve(&stream);
  }

  /// Ends with an exception when the client goes.
  template <class Stream>
  asio::awaitable<void> serve(Stream* stream) {
    boost::beast::flat_buffer buffer;
    buffer.reserve(65536);
    for (;;) {
      http::request_parser<http::string_body> parser;
      parser.body_limit(max_request_bytes);
      co_await http::async_read(*stream, buffer, parser, use_awaitable);
      Interception limits;
      const auto reply = answer(parser.release(), limits);
      if (reply.ending == HttpReply::Ending::never) continue;

      if (limits.delay.count() > 0) {
        asio::steady_timer timer(context_, limits.delay);
        co_await timer.async_wait(use_awaitable);
      }
      std::string headers;
      for (const auto& [name, value] : limits.headers)
        headers += fmt::format("{}: {}\r\n", name, value);
      const auto bytes = fmt::format(
          "HTTP/1.1 {} Scripted\r\n{}Content-Type: {}\r\nContent-Length: {}\r\n\r\n{}",
          reply.status, headers, reply.status == 200 ? "text/event-stream" : "application/json",
          reply.body.size() + (reply.ending == HttpReply::Ending::whole ? 0 : 1), reply.body);
      co_await asio::async_write(*stream, asio::buffer(bytes), use_awaitable);
      if (reply.ending == HttpReply::Ending::cut) co_return;
    }
  }

  HttpReply answer(http::request<http::string_body> message, Interception& limits) {
    ModelRequest request{std::string(message.target()), {}, std::move(message.body())};
    const auto path = request.target.substr(0, request.target.find('?'));
    if (options_.documents.contains(path)) return {200, options_.documents.at(path)};
    if (!path.ends_with("/responses")) return {404, "{}"};
    // This status makes Codex fall back from WebSocket at once.
    if (message.method() != http::verb::post) return {426, "{}"};
    if (options_.on_request) {
      for (const auto& field : message)
        request.headers[lowercase(field.name_string())] = field.value();
      options_.on_request(request);
    }
    if (options_.intercept) limits = options_.intercept(request);
    return limits.status != 0 ? HttpReply{limits.status, limits.body} : model_.answer(request.body);
  }

  ModelServerOptions options_;
  Model model_;
  std::optional<asio::ssl::context> tls_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_;
  std::string url_;
  std::thread thread_;
};

ModelServer::ModelServer(ModelServerOptions options) {
  const auto address = fmt::format("{}:{}", options.host, options.port);
  try {
    state_ = std::make_unique<State>(std::move(options));
  } catch (const boost::system::system_error& error) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("cannot serve the scripted model on {}: {}", address, error.what()));
  }
}

ModelServer::~ModelServer() = default;

std::string ModelServer::url() const { return state_->url(); }

}  // namespace drover::scripted
