#pragma once

// Codex reports work before it stores it, and stores work before we have recorded it. So after a
// crash, neither its history nor our events tell the whole of a turn.

#include <drover/codex/history_items.hpp>
#include <drover/history/account.hpp>

namespace drover::history {

struct Mending {
  codex::Items missing;  ///< To go behind what is held.
  std::vector<std::string>
      unknown_calls;               ///< Held calls that no event tells of, and that have no output.
  std::set<std::string> answered;  ///< Held calls that have an output.
  std::vector<std::string> abandoned;  ///< Texts that were shown in part.
};

/// What the items that are `held` of a turn lack of its `account`. Every call gets an output.
/// Mending what has been mended finds nothing missing.
Mending mend(const codex::Items& held, const Account& account);

/// Whether the last word is the model's, and calls tools in fences.
bool ends_with_fence(const codex::Items& items);

/// The events that settle what a turn has left open, if it is not to go on.
std::vector<Event::Body> loose_ends(const Account& account,
                                    const std::set<std::string>& host_tools);

/// How the model is told to go on, once the calls that waited for an approval have a decision.
inline constexpr std::string_view call_again =
    "The last calls did not run: they were waiting for an approval, which has been decided since. "
    "Nobody has interrupted you. Make exactly the same calls again.";

/// How a turn goes on that Codex or Drover died in.
struct Continuation {
  bool from_prompt = false;  ///< Nothing of it had happened.
  /// Its answer, if only its end was lost.
  std::optional<std::string> answer{};
  std::vector<Event::Body> events{};  ///< The notice, and those that settle what was open.
  std::optional<Usage> usage{};
  std::size_t recoveries = 0;  ///< Before this one.
  std::vector<std::string> text_ids{};
};

struct Resumption {
  codex::Items missing;
  Continuation continuation;
};

/// `ended` says that Codex got to the end of the turn; `fences`, that host tools are called in
/// them.
Resumption resume_turn(const codex::Items& held, Account account, bool ended,
                       const std::set<std::string>& host_tools, bool fences = false);

}  // namespace drover::history
