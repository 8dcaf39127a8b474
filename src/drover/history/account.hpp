#pragma once

#include <drover/io/store.hpp>
#include <drover/messages/transcript.hpp>

#include <set>

namespace drover::history {

/// A prompt, or an input that steered the turn.
struct Asked {
  ChatMessage message;
};

struct Said {
  std::string id;
  std::string text;
  bool whole = false;  ///< Events mark no end of a text, so only what follows it can tell.
};

struct Called {
  ToolCall call;
  std::size_t step = 0;
  std::optional<ToolResult> result{};
  bool has_receipt = false;
  bool waits = false;  ///< For an approval.
};

/// What the journal says that one turn did.
struct Account {
  using Deed = std::variant<Asked, Said, Called>;

  std::vector<Deed> deeds;  ///< Without abandoned texts.
  std::vector<io::StoredInput> inputs;
  bool is_compaction = false;
  std::optional<Usage> usage;
  std::size_t steps = 0;
  bool step_open = false;
  bool is_paused = false;        ///< Its endpoint has refused it, and nothing has happened since.
  bool has_lost_worker = false;  ///< And has not gone on since. It may have done more than this.
  std::size_t recoveries = 0;
  std::vector<std::string> text_ids;
  std::vector<std::string> open_reasoning;  ///< At most one: that behind which nothing came.
  std::map<std::string, std::string> open_approvals;  ///< The call of each.
  std::set<std::string> reported_calls;               ///< Named by a notice already.

  void add(const Event& event);

  /// The latest call with this id.
  Called* find_call(const std::string& id);
};

Account read_account(io::Store& store, io::SessionKey session, const TurnInfo& turn);

/// The session's imported messages, and every turn through `last` that reached Codex. A call that
/// has no result gets one that says so.
Transcript read_transcript(io::Store& store, io::SessionKey session, const TurnId& last = {});

}  // namespace drover::history
