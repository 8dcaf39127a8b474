#include <drover/io/http_connection.hpp>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <deque>

namespace drover::io {

// Beast finds these two by their arguments.

void beast_close_socket(Transport& transport) { transport.close(); }

template <class Handler>
void async_teardown(boost::beast::role_type /*role*/, Transport& transport, Handler&& handler) {
  transport.end_output();
  boost::asio::post(transport.get_executor(), [done = std::forward<Handler>(handler)]() mutable {
    done(boost::system::error_code());
  });
}

namespace {

namespace http = boost::beast::http;
namespace websocket = boost::beast::websocket;

/// It reads no further message while it is full, so a client that does not read cannot ask for
/// more.
class WebSocket final : public Visitor,
                        public Outlet,
                        public std::enable_shared_from_this<WebSocket> {
 public:
  WebSocket(std::shared_ptr<Site> site, std::unique_ptr<Transport> transport)
      : site_(std::move(site)), transport_(std::move(transport)), stream_(*transport_) {}

  void start(const HttpRequest& request, std::string protocol) {
    place_ = site_->busy.insert(site_->busy.end(), shared_from_this());
    stream_.read_message_max(site_->options.max_body_bytes);
    stream_.auto_fragment(false);
    stream_.set_option(
        websocket::stream_base::timeout{site_->options.patience, site_->options.keep_alive, true});
    stream_.set_option(websocket::stream_base::decorator(
        [protocol = std::move(protocol)](websocket::response_type& response) {
          response.set(http::field::server, "drover");
          if (!protocol.empty()) response.set(http::field::sec_websocket_protocol, protocol);
        }));
    http::request<http::empty_body> head(http::string_to_verb(request.method), request.target, 11);
    for (const auto& [name, value] : request.headers) head.set(name, value);
    stream_.async_accept(head, [self = shared_from_this()](const auto& error) {
      if (error) return self->close();
      self->is_writing_ = false;
      self->write();
      self->read();
    });
  }

  void close() override {
    if (std::exchange(is_closed_, true)) return;
    const auto self = shared_from_this();
    transport_->close();
    stream_.set_option(websocket::stream_base::timeout{websocket::stream_base::none(),
                                                       websocket::stream_base::none(), false});
    site_->busy.erase(place_);
    report_closed();
  }

  void send(std::string bytes) override {
    if (is_closed_ || is_finishing_) return;
    queued_bytes_ += queue_.emplace_back(std::move(bytes)).size();
    write();
  }

  std::size_t backlog() const override { return queued_bytes_; }
  bool is_full() const override { return queued_bytes_ >= 16 * full_bytes; }

  void finish() override {
    is_finishing_ = true;
    write();
  }

 private:
  void read() {
    is_paused_ = is_full();
    if (is_paused_ || is_closed_) return;
    stream_.async_read(buffer_,
                       [this, self = shared_from_this()](const auto& error, std::size_t size) {
                         if (error) return close();
                         std::string message(static_cast<const char*>(buffer_.data().data()), size);
                         buffer_.clear();
                         if (size > full_bytes) buffer_.shrink_to_fit();
                         if (on_message) on_message(std::move(message));
                         read();
                       });
  }

  void write() {
    if (is_writing_ || is_closed_ || (queue_.empty() && !is_finishing_)) return;
    is_writing_ = true;
    if (queue_.empty())
      return stream_.async_close(websocket::close_code::going_away,
                                 [self = shared_from_this()](const auto&) { self->close(); });
    stream_.async_write(boost::asio::buffer(queue_.front()),
                        [this, self = shared_from_this()](const auto& error, std::size_t) {
                          if (error) return close();
                          is_writing_ = false;
                          queued_bytes_ -= queue_.front().size();
                          queue_.pop_front();
                          if (is_paused_) read();
                          if (queue_.empty() && on_drained) Job{on_drained}();
                          write();
                        });
  }

  std::shared_ptr<Site> site_;
  std::unique_ptr<Transport> transport_;
  websocket::stream<Transport&, false> stream_;
  Site::List::iterator place_;
  boost::beast::flat_buffer buffer_;
  std::deque<std::string> queue_;
  std::size_t queued_bytes_ = 0;
  bool is_writing_ = true;  ///< The handshake counts.
  bool is_paused_ = false;
  bool is_finishing_ = false;
  bool is_closed_ = false;
};

}  // namespace

std::shared_ptr<Outlet> serve_websocket(std::shared_ptr<Site> site,
                                        std::unique_ptr<Transport> transport,
                                        const HttpRequest& request, std::string protocol) {
  auto socket = std::make_shared<WebSocket>(std::move(site), std::move(transport));
  socket->start(request, std::move(protocol));
  return socket;
}

}  // namespace drover::io
