#pragma once

#include <drover/codex/history_items.hpp>
#include <drover/messages/event.hpp>

namespace drover::codex {

/// One of Codex's turns, as its thread's file has it.
struct RolloutTurn {
  std::string id;
  Items items{};  ///< With those that were injected behind it.
  bool ended = false;
  bool damaged = false;  ///< A line of it, other than the last of the file, cannot be read.
};

/// Lines that are torn or unknown are skipped, as is all before the first turn.
std::vector<RolloutTurn> parse_rollout(std::string_view text);

/// What a thread's file says of it that `codex exec` does not.
struct RolloutEnd {
  bool has_conversation = false;
  Usage total{};
  RawJson error{};  ///< Of the last turn, as the file spells it.
};

RolloutEnd read_rollout_end(std::string_view text);

/// Token counts, as rollouts and `codex exec` spell them.
Usage read_usage(const JsonView& counts);

}  // namespace drover::codex
