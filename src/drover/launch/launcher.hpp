#pragma once

#include <drover/io/process.hpp>

namespace drover::launch {

/// What one shell needs around it. Paths are this machine's, and mean the same inside.
struct Cell {
  std::string run;     ///< Random, and new for each shell.
  std::string home{};  ///< Random, and the same all a session's life. Empty for a first look.
  std::vector<std::filesystem::path> folders{};  ///< The workspace, then more to write to.
  std::set<std::filesystem::path> read_only{};   ///< Codex and its helpers, for one.
  std::set<std::filesystem::path> hidden{};      ///< Even where they lie in one of those.
  Environment environment{};                     ///< Drover's own, without its keys.
  std::filesystem::path keeper{};                ///< For `io::Command::keeper`.
};

/// Runs Codex somewhere else than as Drover's plain child. All that it must give is a shell there:
/// Drover brings Codex, the session's home and the rest through that shell's stdio. Calls come from
/// any thread, may block, may overlap, and throw on failure.
class Launcher {
 public:
  struct Traits {
    /// Each shell is in a new place, with its home's files alone. If not, all are in the same one.
    bool has_cells = false;
    bool shows_programs = false;   ///< A cell has `Cell::read_only`. If not, Codex is copied there.
    bool shows_workspace = false;  ///< A cell has `Cell::folders`. If not, it has its own there.
    /// For Codex's homes there, and its copy. It may begin with `~/`.
    std::string folder = "~/.local/share/drover-far";
  };

  virtual ~Launcher() = default;

  /// It does not block.
  virtual Traits traits() const { return {}; }

  /// A command of this machine to which Drover adds the one argument `sh`.
  virtual io::Command prefix(const Cell& cell) = 0;

  /// Ends all that runs in a cell whose command was lost. False leaves that to Drover, which tries
  /// it through another shell.
  virtual bool end(const std::string& /*run*/) { return false; }

  /// Removes a home's files. False leaves that to Drover in the same way.
  virtual bool remove(const std::string& /*home*/) { return false; }
};

}  // namespace drover::launch
