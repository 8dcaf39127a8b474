#pragma once

#include <drover/actors/protocol.hpp>

namespace drover {

/// The turn actor's hold on a lease and its thread. One is opened only once the last is gone.
class ThreadLink {
 public:
  enum class State : std::uint8_t { closed, opening, open, releasing };

  /// An opening that fails, or is released meanwhile, ends by closing the link instead.
  ThreadLink(Self& self, SessionHandle session, std::function<void(OpenedThread)> on_opened);

  State state() const { return state_; }
  const std::string& thread() const { return thread_; }

  void open(OpenThread request);

  /// Ends the lease and all that runs on it. The link is closed by the `LeaseLost` that follows.
  void release(const Error& reason = {ErrorCode::closed, "the session gave up its process"});

  /// Tells whether this closed the link.
  bool on_lost(const LeaseLost& lost);

  /// The error of the opening that this closing ends, if any.
  std::optional<Error> take_failure() { return std::exchange(failure_, {}); }

  /// Whether something may be left of a lease that has ended since the last call.
  bool take_unconfirmed() { return std::exchange(unconfirmed_, false); }

  void mark_used() { is_blank_ = false; }

 private:
  void on_reply(Result<OpenedThread> opened);

  Self& self_;
  SessionHandle session_;
  std::function<void(OpenedThread)> on_opened_;
  State state_ = State::closed;
  std::string thread_;
  bool is_blank_ = false;
  bool unwanted_ = false;  ///< It was released while it was opening.
  bool unconfirmed_ = false;
  std::optional<Error> failure_;
};

}  // namespace drover
