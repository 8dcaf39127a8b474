#pragma once

#include <drover/messages/event.hpp>
#include <drover/messages/tools.hpp>

#include <functional>
#include <span>

namespace drover::cluster {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Now = std::function<Time()>;

/// For NATS to answer, as while it elects a leader. Past it, work fails with `storage_error`.
inline constexpr Duration patience = std::chrono::seconds(30);

inline Event::Time wall_time() {
  return std::chrono::floor<Duration>(std::chrono::system_clock::now());
}

/// What the cluster needs of one JetStream stream: messages under keys, numbered in one order.
/// Any thread may use it. Calls block, and all but `append` throw `storage_error`.
class Stream {
 public:
  struct Message {
    std::uint64_t seq = 0;
    std::string data;
  };

  struct Append {
    std::string key;
    std::string data;
    /// It is refused unless this is the key's last message; 0 stands for none.
    std::optional<std::uint64_t> after{};
  };

  enum class Outcome : std::uint8_t { unknown, stored, refused };

  struct Receipt {
    Outcome outcome = Outcome::unknown;
    std::uint64_t seq = 0;
    std::string reason = "no answer";  ///< Why it is unknown.
  };

  virtual ~Stream() = default;

  /// Sends them side by side, once. An unknown one may still be stored at any later time.
  virtual std::vector<Receipt> append(std::span<const Append> messages) = 0;

  virtual std::optional<Message> last(const std::string& key) = 0;
  virtual std::optional<Message> at(std::uint64_t seq) = 0;

  /// Those that begin with `prefix`, which is empty or ends in a dot.
  virtual std::vector<std::string> keys(const std::string& prefix) = 0;

  /// Removes the key's messages before `seq`.
  virtual void erase(const std::string& key, std::uint64_t seq) = 0;

  /// Of one message's data.
  virtual std::size_t max_bytes() const = 0;
};

/// Sends until each is stored or refused. One that an earlier try has stored counts as stored, as
/// long as it is its key's last. Throws `storage_error`.
std::vector<Stream::Receipt> settle(Stream& stream, std::vector<Stream::Append> messages,
                                    const Now& now = Clock::now);

/// A session's id as a key, which has no dot; and back.
std::string key_of(const SessionId& session);
SessionId session_of(std::string key);

}  // namespace drover::cluster
