#pragma once

// The typed controls and MCP servers: how Codex is told of them, and how it is held to them.

#include <drover/codex/thread_config.hpp>

namespace boost::json {
class object;
}

namespace drover::codex {

/// Lays them over a thread's `config`.
void add_controls(boost::json::object& config, const Choices& choices,
                  const Surroundings& surroundings);

/// A question for Codex before a thread is opened.
struct Preflight {
  Request request;
  /// Why the thread must not be opened, or nothing.
  std::function<std::string(const JsonView& reply)> objection;
};

/// Whether any is set that Codex's managed settings could undo.
bool has_overridable_controls(const SessionSettings& given);

/// None for `codex exec`, which cannot be asked: see `launch::check_exec`.
std::vector<Preflight> preflights(const Choices& choices);

}  // namespace drover::codex
