#pragma once

#include <drover/messages/tools.hpp>

namespace drover {

/// A caller's own command for a session's sandbox, such as a check of the agent's work.
struct ShellCommand {
  std::string script;  ///< For bash, or for `sh` where there is none. Its stdin is empty.
  Duration deadline = std::chrono::minutes(10);
  std::size_t output_bytes = 16U << 10U;
};

inline constexpr std::size_t max_script_bytes = 100'000;

/// How it ended. Nothing that it started is still running.
struct ShellOutcome {
  std::optional<int> exit_code{};  ///< None if it was stopped.
  bool timed_out = false;
  bool cancelled = false;
  std::string output{};  ///< The end of its stdout and stderr, in UTF-8 and with keys redacted.
  bool truncated = false;
  Duration duration{};

  bool passed() const { return exit_code == 0; }
};

/// Throws `invalid_input` for a command that cannot be run.
void check_shell_command(const ShellCommand& command);

}  // namespace drover
