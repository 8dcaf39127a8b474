#pragma once

#include <drover/io/process.hpp>

namespace drover::io {

/// The way to a place that only a shell's stdio reaches. That shell becomes `outpost.cpp`, and the
/// two pipes then carry all else: the command with its environment, its stdio, signals and exit,
/// connections to this machine's loopback, and beats by which each side notices the other's loss.
struct Passage {
  std::string name;               ///< For errors.
  Command shell;                  ///< Of this machine. It gives a shell there, which reads stdin.
  std::filesystem::path outpost;  ///< There.
  Duration silence{};

  /// Scripts, which run there before the command, and before its first output is passed on.
  std::string setup{};
  std::string on_first_output{};

  /// Bytes of a file there. The outpost ends whichever other one has them, and then holds them.
  std::filesystem::path lock_file{};
  std::vector<std::uint32_t> locks{};

  /// On this machine's loopback. Each gets a port there, and where the command's input has one as
  /// the JSON member `...url`, it is spelled with that port.
  std::vector<std::string> urls{};

  /// For when the way is lost: ends what may still run there, and tells whether it did. It blocks.
  std::function<bool()> end{};
};

/// `local_launcher`, but for commands that have a passage.
Launcher passage_launcher(Loop& loop, Executor blocking);

bool is_loopback_url(std::string_view url);

}  // namespace drover::io
