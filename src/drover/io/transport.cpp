#include <drover/io/transport.hpp>
#include <drover/messages/error.hpp>

#include <fmt/core.h>
#include <poll.h>
#include <boost/asio/ssl.hpp>

namespace drover::io {
namespace {

namespace ssl = boost::asio::ssl;

class TlsTransport final : public Transport {
 public:
  TlsTransport(Socket socket, ssl::context& context)
      : Transport(std::move(socket)), stream_(socket_, context) {}

  void handshake(Then then) override {
    stream_.async_handshake(ssl::stream_base::server,
                            [then = std::move(then)](const auto& error) { then(error, 0); });
  }

  void read(boost::asio::mutable_buffer buffer, Then then) override {
    stream_.async_read_some(buffer, std::move(then));
  }
  void write(const Pieces& pieces, Then then) override {
    stream_.async_write_some(pieces, std::move(then));
  }

  int bare_socket() override { return -1; }

  /// Asio's own shutdown would wait for the peer's, and cannot run beside a read.
  void end_output() override {
    SSL_set_shutdown(stream_.native_handle(), SSL_RECEIVED_SHUTDOWN);
    boost::system::error_code ignored;
    socket_.non_blocking(true, ignored);
    stream_.shutdown(ignored);
    Transport::end_output();
  }

 private:
  ssl::stream<Socket&> stream_;
};

}  // namespace

void Transport::read(boost::asio::mutable_buffer buffer, Then then) {
  socket_.async_read_some(buffer, std::move(then));
}

void Transport::write(const Pieces& pieces, Then then) {
  socket_.async_write_some(pieces, std::move(then));
}

void Transport::end_output() {
  boost::system::error_code ignored;
  socket_.shutdown(Socket::shutdown_send, ignored);
}

bool Transport::has_peer_left() {
  pollfd state{socket_.native_handle(), POLLRDHUP, 0};
  return poll(&state, 1, 0) > 0;
}

void Transport::close() {
  boost::system::error_code ignored;
  socket_.close(ignored);
}

MakeTransport transports(const std::filesystem::path& certificate,
                         const std::filesystem::path& key) {
  if (certificate.empty() && key.empty())
    return [](Transport::Socket socket) { return std::make_unique<Transport>(std::move(socket)); };
  const auto context = std::make_shared<ssl::context>(ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
  boost::system::error_code error;
  context->use_certificate_chain_file(certificate, error);
  if (!error) context->use_private_key_file(key, ssl::context::pem, error);
  if (error) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("cannot use the TLS certificate `{}` with the key `{}`: {}",
                              certificate.string(), key.string(), error.message()));
  }
  return [context](Transport::Socket socket) {
    return std::make_unique<TlsTransport>(std::move(socket), *context);
  };
}

}  // namespace drover::io
