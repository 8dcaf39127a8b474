#pragma once

#include <drover/messages/settings.hpp>

#include <memory>

namespace drover {
class Gateway;
}

namespace drover::http {

/// `drover serve`: the engine behind HTTP and WebSocket.
class Server {
 public:
  /// When it returns, the unfinished turns of an earlier server are going on, and requests are
  /// taken. Throws `Failure` for settings that cannot work.
  explicit Server(Settings settings, std::shared_ptr<Gateway> gateway = {});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  /// Turns that are unfinished by then wait for the next server on this state folder.
  ~Server();

  const std::string& url() const;

  /// Refuses new work, and lets `wait` return once the turns are done or `server.drain` has passed.
  /// Any thread may call it.
  void drain();

  /// Blocks until the server has drained, or has been idle for `server.idle_exit`.
  void wait();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::http
