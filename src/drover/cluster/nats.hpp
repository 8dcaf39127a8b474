#pragma once

#include <drover/cluster/stream.hpp>
#include <drover/messages/cluster_settings.hpp>

#include <memory>

namespace drover::cluster {

/// One connection to NATS, which comes back by itself. Any thread may use it but an event loop's:
/// each call can block. A message arrives at most once.
class Nats {
 public:
  struct Message {
    std::string subject{};
    std::string data{};
    std::string reply{};
    std::string status{};                  ///< Such as 503, from the server itself.
    std::optional<std::uint64_t> after{};  ///< For a stream: see `Stream::Append`.
  };

  /// Ends when it is destroyed, which waits for a call under way.
  using Subscription = std::shared_ptr<const void>;

  /// Throws `invalid_input`, `unauthorized` or `connection_failed`.
  explicit Nats(const ClusterSettings& settings);
  Nats(const Nats&) = delete;
  Nats& operator=(const Nats&) = delete;
  ~Nats();

  void publish(const Message& message);

  /// Sends them side by side, and gives the replies that come in time.
  std::vector<std::optional<Message>> request(std::vector<Message> messages, Duration time);

  /// One thread calls all handlers, in the order of arrival. What they throw is logged.
  Subscription subscribe(const std::string& subject, std::function<void(Message)> handler);

  static std::string new_inbox();

  /// Of a message's data.
  std::size_t max_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::cluster
