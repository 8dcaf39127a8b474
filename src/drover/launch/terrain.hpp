#pragma once

#include <drover/launch/far_shell.hpp>
#include <drover/launch/kit.hpp>
#include <drover/launch/launcher.hpp>

namespace drover::launch {

/// Where one place has the programs that Drover needs.
struct Programs {
  std::filesystem::path package;  ///< Codex's, with `bin/codex`.
  std::filesystem::path kit;
  std::filesystem::path outpost;

  std::filesystem::path codex() const { return package / "bin/codex"; }
};

/// Those of this machine. It writes the outpost into the state folder. Throws `unsupported` for a
/// Codex that is not a whole package.
Programs local_programs(const Settings& settings, const Kit& kit);

/// What a launcher leads to.
struct Terrain {
  std::filesystem::path folder;  ///< `Traits::folder`, with links resolved.
  Programs programs;
  std::string shell;
  Environment environment;
  bool has_codex_settings = false;  ///< In /etc/codex.
  bool has_codex_rules = false;
  std::string sandbox_fault;  ///< Why Codex's own sandbox cannot start there, if so.
};

/// Looks around, and copies the programs there if they are needed and missing.
Terrain survey(FarShell& shell, const Launcher::Traits& traits, const Programs& local);

}  // namespace drover::launch
