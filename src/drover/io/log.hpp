#pragma once

#include <drover/messages/ids.hpp>

#include <string_view>

/// Drover's own diagnostics, on stderr. `DROVER_LOG` names the level; the default is `info`.
namespace drover::io {

void log_debug(std::string_view message, const SessionId& session = {}, const TurnId& turn = {});
void log_info(std::string_view message, const SessionId& session = {}, const TurnId& turn = {});
void log_error(std::string_view message, const SessionId& session = {}, const TurnId& turn = {});

/// From now on each line is a JSON object, and is written by a thread of its own. While stderr
/// takes nothing, the oldest are dropped. Call it before any other thread logs.
void log_for_machines();

/// Gives that thread a moment to write what is left.
void flush_log();

}  // namespace drover::io
