#pragma once

#include <drover/codex/exec_legacy.hpp>
#include <drover/codex/rollout.hpp>
#include <drover/codex/wire.hpp>
#include <drover/messages/line_framer.hpp>

namespace drover::codex {

/// Turns the output of one `codex exec --json` into the notifications of one app-server turn.
class ExecReader {
 public:
  struct Start {
    std::string turn;      ///< It also sets this run's items apart, whose ids begin anew.
    std::string resume{};  ///< The thread that Codex was asked to resume.
    Usage before{};        ///< That thread's total.
    std::string cwd{};
    std::size_t max_line_bytes = 0;
  };

  struct End {
    bool interrupted = false;  ///< It was asked to stop.
    bool killed = false;
    int status = 0;
    std::string description{};  ///< Of its exit, with the end of its stderr.
    RolloutEnd rollout{};
  };

  /// The turn starts with the process, before any output.
  explicit ExecReader(Start start);

  void receive(std::string_view bytes);

  /// Takes a last line that has no line feed.
  void end_output() { receive("\n"); }

  /// Completes the turn, unless the run has a `failure`, or gets one now.
  void finish(const End& end);

  std::vector<Message> take_messages() { return std::exchange(messages_, {}); }

  /// Codex's own id, once it has said it.
  const std::string& thread() const { return thread_; }

  /// Whether Codex has said how the turn ends.
  bool has_ending() const { return ending_.has_value(); }

  /// Why the run cannot be trusted. Nothing more is read then, and the process must be ended.
  const std::optional<Error>& failure() const { return failure_; }

 private:
  struct Ending {
    TurnStatus status = TurnStatus::completed;
    std::string message{};
  };

  void on_line(std::string_view line);
  bool on_event(const JsonView& event);
  void on_thread(const std::string& id);
  void on_item(const JsonView& item, bool completed);
  void on_todo_list(const JsonView& items);
  std::optional<Ending> ending_at(const End& end);
  void report_usage(const Usage& total);
  void report_error(std::string_view message, bool retries);
  void send_item(bool completed, const RawJson& item);
  void send(std::string method, JsonWriter params);

  Start start_;
  LineFramer framer_;
  LegacyEvents legacy_;
  std::vector<Message> messages_;
  std::string thread_;
  bool begun_ = false;
  bool answered_ = false;
  bool met_unknown_item_ = false;
  Usage reported_;
  std::map<std::string, std::string> open_tools_;  ///< The type of each.
  std::string todo_list_;
  std::size_t todo_lists_ = 0;
  std::optional<std::string> last_error_;  ///< What follows tells whether it ended the turn.
  std::optional<Ending> ending_;
  std::optional<Error> failure_;
};

}  // namespace drover::codex
