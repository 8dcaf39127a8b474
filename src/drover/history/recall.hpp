#pragma once

// Works out how a session gets a thread with its whole conversation. All of it blocks.

#include <drover/codex/thread_config.hpp>
#include <drover/history/mend.hpp>

namespace drover::history {

/// The thread that a session needs now.
struct Needs {
  io::SessionKey session{};
  std::string home;  ///< Empty for an ephemeral one.
  std::string shape;
  std::string issuer;
  bool strict = false;
  std::set<std::string> host_tools{};
  bool fences = false;       ///< They are called in fences.
  TurnId unfinished{};       ///< A turn that was cut off, and is to go on.
  bool thread_gone = false;  ///< Codex has refused to resume the stored one.
};

struct Recollection {
  std::string resume;  ///< The thread to resume; empty to start one.
  codex::Items items;  ///< To inject into it.
  /// To be stored before a thread is started: with it, the journal does without the old one.
  std::map<TurnId, codex::Items> history;
  std::vector<io::StoredThread> old_threads;
  std::optional<Notice> notice;
  std::optional<Continuation> continuation;
};

/// Names the provider that can read a model's encrypted reasoning.
std::string issuer_of(const codex::Choices& choices);

/// Throws `history_lost` where the thread is gone and `needs` is strict.
Recollection recall(io::Store& store, const Settings& settings, const Needs& needs);

/// The history through `last`, as exactly as it is still known.
codex::Items exact_history(io::Store& store, const Settings& settings, io::SessionKey session,
                           const TurnId& last);

/// The summary that a compaction turn left in a thread on disk.
std::string stored_summary(io::Store& store, const Settings& settings, io::SessionKey session,
                           const std::string& codex_turn);

}  // namespace drover::history
