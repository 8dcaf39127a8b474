#pragma once

#include <drover/actors/fleet_protocol.hpp>
#include <drover/codex/wire.hpp>

namespace drover {

/// A session's dealings with the dispatcher: it asks when and where a turn may run, reports how the
/// endpoint answers, and decides whether a failed turn gets another try.
class Clearance {
 public:
  Clearance(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}
  Clearance(const Clearance&) = delete;
  Clearance& operator=(const Clearance&) = delete;
  ~Clearance();

  /// The answers to earlier questions no longer count.
  void ask(bool has_thread);
  bool is_current(const Dispatched& answer) const { return answer.round == round_; }

  /// Makes this the endpoint of the session's next thread. Gives a notice if it has had another.
  std::optional<Notice> move_to(const std::string& endpoint);

  /// The session opens a thread with its present choices.
  void begin_thread();

  /// Codex is given a turn.
  void begin_attempt() { attempt_ = {}; }

  /// Tells whether the message was for this class alone.
  bool observe(const codex::Message& message);

  /// Whether Codex has put the attempt's prompt into the thread.
  bool prompt_taken() const { return attempt_.prompt_taken; }

  /// Whether a text of the attempt broke off.
  bool text_broke_off() const { return attempt_.text_open; }

  /// Reports the attempt's failure. If the turn is to go on, it gives the notice that says why.
  std::optional<Notice> retry_after(const Error& error);

  void stand_aside();
  void end_turn(bool keeps_thread);

 private:
  struct Attempt {
    bool accepted = false;
    bool prompt_taken = false;
    bool text_open = false;
  };

  struct Setbacks {
    std::size_t refusals = 0;  ///< In a row, with no reset time.
    fleet::Time since{};
    std::set<std::string> failed_endpoints;
  };

  std::optional<Notice> wait_after(const Error& error);
  std::optional<fleet::Reset> reset_of(const Error& usage_limit) const;
  void report_quota(const JsonView& params);
  fleet::Reset reset_at(Event::Time time) const;
  Error shareable(Error error) const;
  std::size_t thread_bytes() const;
  void report(TurnNews::Body news);

  Self& self_;
  SessionHandle session_;
  std::uint64_t round_ = 0;
  std::string endpoint_;                         ///< Of the latest thread.
  std::optional<fleet::Reset> exhausted_until_;  ///< By the last quota that it has passed on.
  Attempt attempt_;
  Setbacks setbacks_;
  Duration delay_{};  ///< Before the next question.
  Timer delayed_;
};

Notice pause_notice(const std::string& endpoint, const fleet::Refusal& cause);

}  // namespace drover
