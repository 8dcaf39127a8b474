#pragma once

// The requests that Drover sends. Those that open a thread are in `thread_config.hpp`.

#include <drover/codex/wire.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/settings.hpp>

namespace drover::codex {

Request initialize();

/// Codex's version, from the result of `initialize`. Empty if it gives none.
std::string version_of(const RawJson& initialized);

/// For the sessions on a Codex that is not `is_tested`.
Message untested_warning(std::string_view version);

/// A prompt as Codex's input items.
RawJson input_items(const Prompt& prompt);

/// What a turn asks of Codex, in the form that the journal keeps.
struct Work {
  RawJson input{"[]"};  ///< With none, the model goes on from the thread's history.
  std::optional<RawJson> output_schema{};
  bool compaction = false;
};

RawJson to_json(const Work& work);
Work parse_work(const RawJson& stored);

/// The reply to a compaction names no turn: `turn/started` does.
Request start_turn(std::string_view thread, const Work& work, Sandbox sandbox);

Request steer_turn(std::string_view thread, std::string_view turn, std::string_view id,
                   const RawJson& input);
Request read_thread(std::string_view thread, bool with_turns);

/// An empty `turn` means the one that is starting.
Request interrupt_turn(std::string_view thread, std::string_view turn);

/// An interrupt alone ends no command.
Request end_commands(std::string_view thread);

Request release_thread(std::string_view thread);
Request archive_thread(std::string_view thread);
Request unarchive_thread(std::string_view thread);
Request delete_thread(std::string_view thread);

/// Adds Responses API items to the thread's history.
Request inject_items(std::string_view thread, const std::vector<RawJson>& items);

/// Whether it is refused while another process has its thread loaded.
bool takes_thread(const Request& request);

/// Whether Codex itself said no, so that the request is known to have had no effect.
bool is_refusal(const Error& error);

/// Codex gives these refusals no code of their own.
bool is_thread_missing(const Error& error);
bool is_thread_archived(const Error& error);
bool is_thread_held_elsewhere(const Error& error);

}  // namespace drover::codex
