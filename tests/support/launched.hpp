#pragma once

#include <support/agent.hpp>

namespace drover::test {

/// An agent whose sessions run behind the launcher `it`.
struct Launched : Agent {
  /// Takes its settings as JSON.
  void launch_with(const std::string& given);

  /// The answer of a turn that runs `line`, and must complete.
  std::string output_of(const std::string& line);

  /// Gives a turn whose command has started `sleeper` three times: in a session of its own, deaf to
  /// SIGTERM, and in front.
  std::future<TurnFinished> start_spawning(const Sleeper& sleeper);

  /// `drover run` in the same place, with a secret in the session's `env`.
  io::Command run_command(const std::string& prompt) const;

  std::string launcher_json;  ///< Empty for one that only a program can give.
  /// The workspace as the test sees it.
  fs::path files = workspace;
  /// How many homes there are behind the launcher.
  std::function<std::size_t()> count_homes;
};

/// What holds behind every launcher, in sections.
void check_launcher_contract(Launched& world);

/// 0 for a process that has ended.
int parent_of(int process);

std::size_t count_entries(const fs::path& folder);

}  // namespace drover::test
