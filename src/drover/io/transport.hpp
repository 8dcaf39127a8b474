#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>

#include <filesystem>
#include <functional>

namespace drover::io {

/// A connection with or without TLS, as one type of Asio stream, so that Beast is compiled once.
class Transport {
 public:
  using executor_type = boost::asio::io_context::executor_type;
  using Socket = boost::asio::ip::tcp::socket::rebind_executor<executor_type>::other;
  using Then = std::function<void(const boost::system::error_code&, std::size_t)>;
  using Pieces = std::array<boost::asio::const_buffer, 4>;

  explicit Transport(Socket socket) : socket_(std::move(socket)) {}
  virtual ~Transport() = default;

  virtual void handshake(Then then) { then({}, 0); }
  virtual void read(boost::asio::mutable_buffer buffer, Then then);
  virtual void write(const Pieces& pieces, Then then);

  /// The socket, if bytes go to it as they are; else -1.
  virtual int bare_socket() { return socket_.native_handle(); }

  /// Tells the peer that nothing more will come.
  virtual void end_output();
  void close();
  bool has_peer_left();

  executor_type get_executor() { return socket_.get_executor(); }

  template <class Buffers, class Handler>
  void async_read_some(const Buffers& buffers, Handler&& handler) {
    boost::asio::mutable_buffer first;
    for (auto at = boost::asio::buffer_sequence_begin(buffers);
         at != boost::asio::buffer_sequence_end(buffers) && first.size() == 0; ++at)
      first = *at;
    read(first, shared(std::forward<Handler>(handler)));
  }

  template <class Buffers, class Handler>
  void async_write_some(const Buffers& buffers, Handler&& handler) {
    Pieces pieces;
    std::size_t count = 0;
    for (auto at = boost::asio::buffer_sequence_begin(buffers);
         at != boost::asio::buffer_sequence_end(buffers) && count < pieces.size(); ++at)
      pieces.at(count++) = *at;
    write(pieces, shared(std::forward<Handler>(handler)));
  }

 protected:
  Socket socket_;

 private:
  template <class Handler>
  static Then shared(Handler handler) {
    return [kept = std::make_shared<Handler>(std::move(handler))](
               const boost::system::error_code& error, std::size_t size) { (*kept)(error, size); };
  }
};

using MakeTransport = std::function<std::unique_ptr<Transport>(Transport::Socket)>;

/// With a certificate, they speak TLS. Throws `invalid_input` if that or its key cannot be used.
MakeTransport transports(const std::filesystem::path& certificate,
                         const std::filesystem::path& key);

}  // namespace drover::io
