#pragma once

// Requests and replies of any size, each carried out at most once however often it is sent.

#include <drover/cluster/nats.hpp>

#include <condition_variable>
#include <mutex>

namespace drover::cluster {

/// One message of a request or a reply.
struct Frame {
  std::string call;
  std::string sender;  ///< Where the reply goes.
  std::size_t place = 0;
  std::size_t count = 1;
  std::string bytes{};
};

/// Puts frames together, in whatever order and however often they come.
class Assembly {
 public:
  /// Gives the whole once it is there.
  std::optional<std::string> add(Frame frame);

 private:
  std::map<std::size_t, std::string> parts_;
};

class Caller {
 public:
  explicit Caller(Nats& nats);

  /// Sends `request` again and again, until there is a reply or `is_alive` says no. `sent` is
  /// called behind the first time.
  std::optional<std::string> call(const std::string& subject, const std::string& request,
                                  const std::function<bool()>& is_alive,
                                  const std::function<void()>& sent);

 private:
  struct Call {
    Assembly assembly;
    std::optional<std::string> reply;
    std::condition_variable answered;
  };

  Nats& nats_;
  std::string inbox_ = Nats::new_inbox();
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Call>> calls_;
  Nats::Subscription subscription_;
};

class Callee {
 public:
  /// It blocks.
  using Respond = std::function<void(std::string)>;

  /// `handler` gets each request once, in the order of arrival, and must not block.
  Callee(Nats& nats, const std::string& subject, std::function<void(std::string, Respond)> handler);

 private:
  struct Call {
    Assembly assembly;
    bool is_whole = false;
    std::optional<std::string> reply;
    Time last_heard;
  };

  void on_frame(Frame frame);

  Nats& nats_;
  std::function<void(std::string, Respond)> handler_;
  std::mutex mutex_;
  std::map<std::string, Call> calls_;
  Time next_sweep_{};
  Nats::Subscription subscription_;
};

}  // namespace drover::cluster
