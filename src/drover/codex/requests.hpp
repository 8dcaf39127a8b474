#pragma once

// The requests that Drover sends. Those that open a thread are in `thread_config.hpp`.

#include <drover/codex/wire.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/settings.hpp>

namespace drover::codex {

Request initialize();

/// Codex's version, from the result of `initialize`. Empty if it gives none.
std::string version_of(const RawJson& initialized);

/// A prompt as Codex's input items.
RawJson input_items(const Prompt& prompt);

Request start_turn(std::string_view thread, const Prompt& prompt, Sandbox sandbox);

/// An empty `turn` means the one that is starting.
Request interrupt_turn(std::string_view thread, std::string_view turn);

/// An interrupt alone ends no command.
Request end_commands(std::string_view thread);

Request release_thread(std::string_view thread);

/// Adds Responses API items to the thread's history.
Request inject_items(std::string_view thread, const std::vector<RawJson>& items);

/// The item that brings new instructions to a resumed thread, which would ignore them until its
/// next compaction.
RawJson instructions_item(std::string_view instructions);

/// Codex gives these refusals of `thread/resume` no code of their own.
bool is_thread_missing(const Error& error);
bool is_thread_held_elsewhere(const Error& error);

}  // namespace drover::codex
