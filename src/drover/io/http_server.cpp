#include <drover/io/http_connection.hpp>
#include <drover/messages/error.hpp>

#include <fmt/core.h>
#include <sys/resource.h>

namespace drover::io {
namespace {

using boost::asio::ip::tcp;

constexpr std::chrono::milliseconds accept_retry{50};

/// A quarter of the descriptors stays for Codex's pipes and the journal.
std::size_t spare_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur - limit.rlim_cur / 4;
}

}  // namespace

class HttpServer::State : public std::enable_shared_from_this<State> {
 public:
  explicit State(Site site)
      : site_(std::make_shared<Site>(std::move(site))),
        make_transport_(transports(site_->options.tls_certificate, site_->options.tls_key)),
        acceptor_(site_->loop.context().get_executor()),
        retry_(site_->loop) {
    const auto& [host, port] = site_->options.address;
    const auto endpoint = tcp::resolver(acceptor_.get_executor())
                              .resolve(host, std::to_string(port), tcp::resolver::passive)
                              ->endpoint();
    acceptor_ = Acceptor(acceptor_.get_executor(), endpoint);
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    is_on_loopback = endpoint.address().is_loopback();
    url = fmt::format("{}://{}:{}", site_->options.tls_certificate.empty() ? "http" : "https",
                      host.contains(':') ? "[" + host + "]" : host,
                      acceptor_.local_endpoint().port());
    site_->options.max_connections = std::min(site_->options.max_connections, spare_descriptors());
  }

  void accept() {
    acceptor_.async_accept(
        [this, self = shared_from_this()](const auto& error, Transport::Socket socket) {
          if (!acceptor_.is_open()) return;
          if (error) return retry_.set(accept_retry, [this] { accept(); });
          admit(std::move(socket));
          accept();
        });
  }

  void close() {
    boost::system::error_code ignored;
    acceptor_.close(ignored);
    retry_.cancel();
    for (auto* list : {&site_->waiting, &site_->busy}) {
      while (!list->empty()) list->front()->close();
    }
    site_->sender->stop();
  }

  std::string url;
  bool is_on_loopback = false;

 private:
  using Acceptor = tcp::acceptor::rebind_executor<Transport::executor_type>::other;

  /// So many more may be there only to be refused.
  static constexpr std::size_t max_surplus = 64;

  void admit(Transport::Socket socket) {
    const auto most = site_->options.max_connections;

    if (site_->waiting.size() + site_->busy.size() >= most + max_surplus) {
      if (site_->waiting.empty()) return;
      site_->waiting.front()->close();
    }
    boost::system::error_code ignored;
    socket.set_option(tcp::no_delay(true), ignored);
    fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
    serve_http(site_, make_transport_(std::move(socket)));
  }

  std::shared_ptr<Site> site_;
  MakeTransport make_transport_;
  Acceptor acceptor_;
  Alarm retry_;
};

HttpServer::HttpServer(Loop& loop, HttpOptions options, HttpHandlers handlers) {
  const auto address = options.address;
  try {
    state_ = std::make_shared<State>(Site{loop, std::move(options), std::move(handlers)});
  } catch (const boost::system::system_error& error) {
    throw Failure(ErrorCode::invalid_input, fmt::format("cannot listen on {}:{}: {}", address.host,
                                                        address.port, error.code().message()));
  }
}

const std::string& HttpServer::url() const { return state_->url; }
bool HttpServer::is_on_loopback() const { return state_->is_on_loopback; }
void HttpServer::start() { state_->accept(); }
void HttpServer::close() { state_->close(); }

}  // namespace drover::io
