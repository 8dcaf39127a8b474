#include <drover/io/http_connection.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>

namespace drover::io {
namespace {

namespace http = boost::beast::http;
using boost::system::error_code;

constexpr std::uint32_t max_head_bytes = 16U << 10U;
constexpr std::size_t stride_bytes = 64U << 10U;
constexpr std::size_t bodies_at_once = 4;
constexpr std::chrono::seconds linger{2};

std::string head_of(const HttpResponse& response) {
  return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}", response.status,
                     std::string(http::obsolete_reason(http::int_to_status(response.status))),
                     response.type, response.headers);
}

/// Takes one request at a time.
class Connection final : public Visitor,
                         public Responder,
                         public Outlet,
                         public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::shared_ptr<Site> site, std::unique_ptr<Transport> transport)
      : site_(std::move(site)), transport_(std::move(transport)), deadline_(site_->loop) {}

  void start() {
    place_ = list_->insert(list_->end(), shared_from_this());
    expire_after(site_->options.patience);
    transport_->handshake(then([this](std::size_t) { read_head(); }));
  }

  void close() override {
    if (stage_ == Stage::closed) return;
    const auto self = shared_from_this();
    stage_ = Stage::closed;
    end_reading();
    deadline_.cancel();
    if (transport_ && !is_with_sender_) transport_->close();
    list_->erase(place_);
    report_closed();
  }

  void respond(HttpResponse response) override {
    if (stage_ == Stage::closed) return;
    stage_ = keeps_alive_ ? Stage::responding : Stage::ending;
    // The length comes last: the scripted app-server counts on that.
    queued_ += fmt::format("{}{}Content-Length: {}\r\n\r\n", head_of(response),
                           keeps_alive_ ? "" : "Connection: close\r\n", response.body.size());
    if (!is_head_) queued_ += response.body;
    flush();
  }

  std::shared_ptr<Outlet> stream(HttpResponse head) override {
    if (stage_ == Stage::closed) return nullptr;
    stage_ = Stage::streaming;
    stream_socket_ = transport_->bare_socket();
    deadline_.cancel();
    buffer_ = {};
    send(head_of(head) + "Connection: close\r\n\r\n" + head.body);
    discard_input();
    return shared_from_this();
  }

  std::shared_ptr<Outlet> upgrade(std::string protocol) override {
    auto socket = serve_websocket(site_, std::move(transport_), *request_, std::move(protocol));
    close();
    return socket;
  }

  void send(std::string bytes) override {
    if (stage_ != Stage::streaming) return;
    queued_.empty() ? queued_.swap(bytes) : static_cast<void>(queued_ += bytes);
    flush();
  }

  std::size_t backlog() const override { return queued_.size() + writing_.size(); }
  bool is_full() const override { return backlog() >= full_bytes; }
  bool is_gone() const override { return stage_ == Stage::closed; }

  void finish() override {
    if (stage_ != Stage::streaming) return;
    stage_ = Stage::ending;
    expire_after(site_->options.patience);
    if (writing_.empty()) on_written();
  }

 private:
  enum class Stage : std::uint8_t { reading, serving, responding, streaming, ending, closed };

  /// A handler that goes on to `step`, or closes the connection.
  template <class Step>
  Transport::Then then(Step step) {
    return [self = shared_from_this(), step](const error_code& error, std::size_t size) {
      if (self->stage_ != Stage::closed) error ? self->close() : step(size);
    };
  }

  template <class Step>
  Transport::Then then_parsed(Step step) {
    return [this, self = shared_from_this(), step](const error_code& error, std::size_t size) {
      if (stage_ != Stage::reading) return;
      if (!error) return step(size);
      if (error == http::error::body_limit)
        return refuse(
            413, fmt::format("a request's body may have {} bytes", site_->options.max_body_bytes));
      if (error == http::error::header_limit)
        return refuse(431, fmt::format("a request's head may have {} bytes", max_head_bytes));
      const bool is_malformed =
          error.category() == make_error_code(http::error::bad_method).category() &&
          error != http::error::end_of_stream;
      is_malformed ? refuse(400, "this is not an HTTP request: " + error.message()) : close();
    };
  }

  void move_to(Site::List& list) {
    list.splice(list.end(), *list_, place_);
    list_ = &list;
  }

  void expire_after(std::chrono::milliseconds time) {
    moved_bytes_ = 0;
    deadline_.set(time, [this] { close(); });
  }

  void note_progress(std::size_t bytes) {
    moved_bytes_ += bytes;
    if (moved_bytes_ >= stride_bytes) expire_after(site_->options.patience);
  }

  void await_request() {
    stage_ = Stage::reading;
    move_to(site_->waiting);
    if (buffer_.size() == 0) buffer_ = {};
    expire_after(site_->options.keep_alive);
    const auto begin = [this](std::size_t size) {
      buffer_.commit(size);
      expire_after(site_->options.patience);
      read_head();
    };
    buffer_.size() > 0 ? begin(0) : transport_->read(buffer_.prepare(1024), then(begin));
  }

  void read_head() {
    parser_ = std::make_unique<http::request_parser<http::string_body>>();
    parser_->header_limit(max_head_bytes);
    parser_->body_limit(site_->options.max_body_bytes);
    is_head_ = false;
    http::async_read_header(*transport_, buffer_, *parser_,
                            then_parsed([this](std::size_t) { on_head(); }));
  }

  void on_head() {
    const auto& head = parser_->get();
    request_ = std::make_unique<HttpRequest>(HttpRequest{head.method_string(), head.target()});
    for (const auto& field : head) {
      auto& value = request_->headers[lowercase(field.name_string())];
      value.append(value.empty() ? "" : ", ").append(field.value());
    }
    request_->is_upgrade = lowercase(request_->header("upgrade")) == "websocket";
    is_head_ = head.method() == http::verb::head;
    keeps_alive_ = head.keep_alive() && head.version() == 11;

    if (auto answer = site_->handlers.screen(*request_)) {
      keeps_alive_ &= parser_->is_done();
      end_reading();
      return respond(std::move(*answer));
    }
    if (site_->busy.size() >= site_->options.max_connections)
      return refuse(429, "the server has no room for another connection");
    move_to(site_->busy);
    if (!reserve(parser_->content_length().value_or(0))) return;
    if (!parser_->is_done() && lowercase(request_->header("expect")) == "100-continue") {
      queued_ = "HTTP/1.1 100 Continue\r\n\r\n";
      flush();
    }
    expire_after(site_->options.patience);
    read_body();
  }

  /// Counts the body against what all may take, or refuses the request.
  bool reserve(std::size_t bytes) {
    if (bytes <= std::max(reserved_bytes_, stride_bytes)) return true;
    site_->body_bytes += bytes - std::exchange(reserved_bytes_, bytes);
    if (site_->body_bytes <= bodies_at_once * site_->options.max_body_bytes) return true;
    refuse(429, "the server is reading too many large requests");
    return false;
  }

  void read_body() {
    if (!parser_->is_done()) {
      if (parser_->content_length_remaining().value_or(stride_bytes) >= stride_bytes)
        buffer_.reserve(stride_bytes);
      return http::async_read_some(*transport_, buffer_, *parser_,
                                   then_parsed([this](std::size_t size) {
                                     note_progress(size);
                                     if (reserve(parser_->get().body().size())) read_body();
                                   }));
    }
    auto request = request_->is_upgrade ? *request_ : std::move(*request_);
    request.body = std::move(parser_->get().body());
    stage_ = Stage::serving;
    watch_peer();
    site_->handlers.serve(std::move(request), shared_from_this());
    end_reading();
    parser_.reset();
  }

  /// Nothing is read while a request is served, so nothing else would notice.
  void watch_peer() {
    deadline_.set(site_->options.patience / 5,
                  [this] { transport_->has_peer_left() ? close() : watch_peer(); });
  }

  void end_reading() {
    site_->body_bytes -= std::exchange(reserved_bytes_, 0);
    request_.reset();
  }

  void refuse(unsigned status, const std::string& reason) {
    keeps_alive_ = false;
    end_reading();
    respond(site_->handlers.refuse(status, reason));
  }

  void flush() {
    if (stage_ == Stage::responding || stage_ == Stage::ending)
      expire_after(site_->options.patience);
    if (!writing_.empty() || queued_.empty()) return;
    writing_.swap(queued_);
    if (stream_socket_ < 0) return write_from(0);
    is_with_sender_ = true;
    site_->sender->send(stream_socket_, writing_,
                        [this, self = shared_from_this()](std::size_t size) {
                          is_with_sender_ = false;
                          stage_ == Stage::closed ? transport_->close() : on_sent(0, size);
                        });
  }

  void write_from(std::size_t offset) {
    transport_->write({boost::asio::buffer(writing_) + offset},
                      then([this, offset](std::size_t size) { on_sent(offset, size); }));
  }

  void on_sent(std::size_t offset, std::size_t size) {
    if (stage_ != Stage::streaming && stage_ != Stage::serving) note_progress(size);
    if (offset + size < writing_.size()) return write_from(offset + size);
    std::string().swap(writing_);
    queued_.empty() ? on_written() : flush();
  }

  void on_written() {
    if (stage_ == Stage::responding) return await_request();
    if (stage_ == Stage::streaming && on_drained) return Job(on_drained)();
    if (stage_ != Stage::ending) return;
    // Closing with input unread would reset the connection, and could take the response with it.
    transport_->end_output();
    move_to(site_->waiting);
    expire_after(linger);
    if (!std::exchange(is_discarding_, true)) discard_input();
  }

  /// Also notices that the peer has gone.
  void discard_input() {
    is_discarding_ = true;
    transport_->read(buffer_.prepare(stage_ == Stage::streaming ? 16 : stride_bytes),
                     then([this](std::size_t) { discard_input(); }));
  }

  std::shared_ptr<Site> site_;
  std::unique_ptr<Transport> transport_;
  Site::List* list_ = &site_->waiting;
  Site::List::iterator place_;
  Alarm deadline_;
  boost::beast::flat_buffer buffer_;
  std::unique_ptr<http::request_parser<http::string_body>> parser_;
  std::unique_ptr<HttpRequest> request_;
  std::string writing_;
  std::string queued_;
  std::size_t moved_bytes_ = 0;  ///< Since the deadline was set.
  std::size_t reserved_bytes_ = 0;
  int stream_socket_ = -1;  ///< If the site's sender can write to it.
  Stage stage_ = Stage::reading;
  bool is_with_sender_ =
      false;  ///< Meanwhile the socket must stay open: its number could be reused.
  bool is_head_ = false;
  bool keeps_alive_ = false;
  bool is_discarding_ = false;
};

}  // namespace

void serve_http(std::shared_ptr<Site> site, std::unique_ptr<Transport> transport) {
  std::make_shared<Connection>(std::move(site), std::move(transport))->start();
}

}  // namespace drover::io
