#pragma once

#include <drover/io/loop.hpp>
#include <drover/io/workers.hpp>

#include <optional>
#include <string_view>

namespace drover::io {

/// Writes to many sockets beside the loop. With thousands of readers, the kernel's part of sending
/// is a third of all that a delta costs. It is called on the loop's thread alone.
class Sender {
 public:
  /// Gets the number of bytes that the socket took at once: 0 if it is full or broken.
  using Then = std::function<void(std::size_t)>;

  explicit Sender(Loop& loop) : loop_(loop) {}

  /// The socket must stay open, and the bytes as they are, until `then` is called on the loop.
  /// `then` must keep this alive.
  void send(int socket, std::string_view bytes, Then then);

  /// Ends the thread, so that the loop has all that is left to do.
  void stop() { thread_.reset(); }

 private:
  struct Parcel {
    int socket;
    std::string_view bytes;
    Then then;
    std::size_t sent = 0;
  };

  void dispatch();

  Loop& loop_;
  std::vector<Parcel> gathered_;
  std::optional<Workers> thread_{1};
};

}  // namespace drover::io
