#pragma once

#include <drover/io/loop.hpp>
#include <drover/messages/line_framer.hpp>

namespace drover::acp {

inline constexpr std::size_t max_message_bytes = 64U << 20U;

/// Lines on this process's stdin and stdout. It takes both for itself: whatever else is written to
/// stdout goes to stderr. But for its constructor, it is for the loop's thread.
class Wire {
 public:
  explicit Wire(io::Loop& loop);
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire();

  /// `on_end` is called once, when the client has closed either end.
  void start(LineFramer::Sink on_line, io::Job on_end);

  void send(std::string_view line);

  /// Whether the client is so far behind that what can wait should. If answers pile up even so,
  /// no more requests are read.
  bool is_full() const;
  void when_drained(io::Job job);

  /// Closes, once the client has read all or has had a moment to.
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::acp
