#pragma once

#include <drover/launch/provisioner.hpp>

namespace drover::launch {

/// A shell that writes one byte, as a sign that its sandbox is up, and then runs a script.
struct ShellStart {
  io::Command command;
  /// It has the session's variables too: no argument list shows them, and none acts on Codex.
  std::string input;
};

/// For a script that runs where the session's own commands do. In a confined session that is under
/// `codex sandbox`, with the very profile that its thread gets. It blocks.
ShellStart plan_shell(Provisioner& provisioner, const Settings& settings, const SessionId& session,
                      const codex::Choices& choices, std::string_view script);

}  // namespace drover::launch
