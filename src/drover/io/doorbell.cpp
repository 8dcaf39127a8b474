#include <drover/io/doorbell.hpp>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/datagram_protocol.hpp>
#include <boost/asio/post.hpp>

namespace drover::io {
namespace {

namespace asio = boost::asio;
using Protocol = asio::local::datagram_protocol;

/// An abstract address: it needs no file, and goes with its process.
Protocol::endpoint address(const std::string& name) { return {'\0' + ("drover-" + name)}; }

}  // namespace

struct Doorbell::State : std::enable_shared_from_this<State> {
  State(Loop& loop, const std::string& name, std::function<void(std::string)> listener)
      : socket(loop.context(), address(name)), on_ring(std::move(listener)) {
    fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
  }

  void listen() {
    socket.async_receive(asio::buffer(text),
                         [self = shared_from_this()](const auto& error, std::size_t size) {
                           if (error) return;
                           self->on_ring(std::string(self->text.data(), size));
                           self->listen();
                         });
  }

  Protocol::socket socket;
  std::function<void(std::string)> on_ring;
  std::array<char, 256> text{};
};

Doorbell::Doorbell(Loop& loop, const std::string& name, std::function<void(std::string)> on_ring)
    : state_(std::make_shared<State>(loop, name, std::move(on_ring))) {
  state_->listen();
}

Doorbell::~Doorbell() {
  asio::post(state_->socket.get_executor(), [state = state_] { state->socket.close(); });
}

void ring(const std::string& name, std::string_view text) {
  asio::io_context context;
  Protocol::socket socket(context, Protocol());
  boost::system::error_code unheard;
  socket.non_blocking(true);
  socket.send_to(asio::buffer(text), address(name), MSG_DONTWAIT, unheard);
}

}  // namespace drover::io
