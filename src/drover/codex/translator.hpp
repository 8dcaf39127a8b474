#pragma once

#include <drover/codex/fence.hpp>
#include <drover/codex/history_items.hpp>
#include <drover/codex/text_items.hpp>
#include <drover/codex/tool_items.hpp>
#include <drover/codex/usage_meter.hpp>
#include <drover/codex/wire.hpp>

namespace drover::codex {

/// Turns one thread's notifications into events. Only the root thread's current turn can supply
/// the answer, the usage or the outcome; whatever has no mapping is kept as a `native` event.
class Translator {
 public:
  struct Output {
    std::vector<Event> events;
    Items history;  ///< What rebuilds an ephemeral thread.
  };

  /// What the turn's owner must act on.
  enum class Signal : std::uint8_t {
    none,
    progress,          ///< The model or a tool produced something.
    started,           ///< The turn can be interrupted from now on.
    connection_lost,   ///< Codex retries a request that got no HTTP status.
    relay_call_began,  ///< The message is the item of a host tool that is called over MCP.
    host_tool_ended,   ///< The message is the completed item of a host tool.
    input_applied,     ///< The message is the item of a user's input, with its `clientId`.
    prompt_taken,      ///< Codex has the prompt. Only in a turn that reads fences.
    foreign_turn,      ///< Codex began a turn that nobody asked for.
    ended,             ///< Call `end`.
  };

  /// With no `codex_turn`, it is a compaction, and the next turn to start is that. `text_ids` are
  /// those of the turn's earlier attempts.
  void begin(TurnId turn, std::string codex_turn, const std::vector<std::string>& text_ids = {});
  Signal translate(const Message& message);

  /// Takes `tool_call` blocks out of the messages of the turn that has begun.
  void read_fences() { turn_.reads_fences = true; }

  /// Those of the turn's complete messages.
  const std::vector<Fence>& fences() const { return turn_.fences; }

  /// The ids that the turn's texts have had, those given to `begin` included.
  std::vector<std::string> text_ids() const;

  /// Closes the turn and gives Codex's outcome, or `failed` if it gave none. One that was
  /// interrupted keeps getting the results of its calls, until this is called again.
  TurnFinished end();

  /// Ends the open calls of a thread that is lost.
  void cut_off();

  const std::string& codex_turn() const { return turn_.codex_id; }

  /// What `turn/completed` would have said, from the reply to `thread/read`, if the thread is idle.
  Message lost_ending(const JsonView& thread) const;

  /// Whether `message` is about the root thread's current turn.
  bool is_current(const Message& message) const;

  /// Whether the model waits for a tool, so that silence means nothing. It does not for a command
  /// that has gone to the background.
  bool waits_for_tool() const {
    return turn_.opaque_tools > 0 || (tool_running() && !turn_.tools_returned);
  }

  bool tool_running() const { return running_tools() > 0; }

  std::size_t running_tools() const {
    return tools_.running() + static_cast<std::size_t>(turn_.opaque_tools);
  }

  Output take_output() { return std::exchange(output_, {}); }

 private:
  /// One model response and its tool work.
  struct Step {
    bool open = false;
    bool has_tools = false;
    bool has_commentary = false;
    std::optional<Usage> usage;
  };

  struct Turn {
    TurnId id;
    std::string codex_id;
    TextItems messages;
    TextItems reasoning;
    Step step;
    TurnFinished outcome;
    bool answer_is_final = false;
    bool tools_returned = false;  ///< Codex reports a step's usage once its calls have an output.
    int opaque_tools = 0;         ///< Running tools that `ToolItems` does not follow.
    ConversationFilter conversation;
    bool is_compaction = false;
    std::optional<std::string> summary;  ///< Set while Codex compacts.
    bool reads_fences = false;
    std::map<std::string, FenceParser> parsers;  ///< Of the messages that are being written.
    std::vector<Fence> fences;
  };

  bool is_current(const JsonView& params) const;
  std::optional<Signal> translate_in_turn(const std::string& method, const JsonView& params);
  bool translate_any_time(const std::string& method, const JsonView& params);
  std::optional<Signal> item_started(const JsonView& item);
  std::optional<Signal> item_completed(const JsonView& item);
  void message_completed(const JsonView& item);
  std::string take_fences(const std::string& id, const std::string& whole);
  void turn_completed(const JsonView& turn);
  void record_history(const JsonView& item);
  void begin_model_output(bool is_answer);
  void begin_tool_work();
  void close_step();
  std::vector<std::string> abandon_texts();
  void emit(Event::Body body);
  void emit_all(ToolItems::Bodies bodies, bool in_turn);

  template <class Delta>
  void emit_text(TextItems::Piece piece);

  Turn turn_;
  ToolItems tools_;
  UsageMeter meter_;
  Output output_;
};

}  // namespace drover::codex
