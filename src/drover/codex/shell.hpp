#pragma once

#include <string>
#include <vector>

namespace drover::codex {

/// The arguments of a command as Codex shows it: joined with a POSIX shell's quoting.
std::vector<std::string> split_command(std::string_view command);

/// What can be told of a command without running it.
struct CommandReading {
  /// Each simple command in it, as far as punctuation shows them, with single spaces.
  std::vector<std::string> parts;
  bool plain = false;  ///< It is one simple command for a system shell, with nothing to expand.
  bool read_only = false;
};

CommandReading read_command(std::string_view command);

}  // namespace drover::codex
