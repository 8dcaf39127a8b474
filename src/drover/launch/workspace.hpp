#pragma once

#include <drover/codex/thread_config.hpp>
#include <drover/messages/policy.hpp>

namespace drover::launch {

/// Drover's state and settings and every Codex login, as far as they exist.
std::set<std::filesystem::path> private_paths(const Settings& settings,
                                              const Environment& environment);

/// Hides the private paths from commands and keeps Codex's installation read-only, even where
/// these lie in a folder that commands may write to.
codex::Confinement confine(const Settings& settings, const Environment& environment,
                           const codex::Choices& choices);

/// The working folder and each one above it, and whether the operator trusts it.
std::map<std::filesystem::path, bool> project_trust(const Settings& settings,
                                                    const std::filesystem::path& cwd);

/// Throws `unsupported` if a trusted project has MCP servers of its own: `config/read` would not
/// show them, since Codex hears of the trust only with the thread.
void refuse_project_servers(const std::map<std::filesystem::path, bool>& trusted);

/// Throws `unsupported` if Codex would load rules of its own: what they allow, it never asks about.
void refuse_codex_rules(const std::map<std::filesystem::path, bool>& trusted);

/// Makes a patch's paths relative to the workspace, with links resolved, and marks it as an
/// escalation if the sandbox would not let a command write to one of them.
void place_patch(Subject& patch, const codex::Choices& choices);

/// The project's `AGENTS.md` files, chosen and worded as Codex does for a trusted project. A link
/// to one of `hidden` is not followed.
std::string project_instructions(const codex::Choices& choices,
                                 const std::set<std::filesystem::path>& hidden);

/// Another session's command may have put a link in the place of a folder that this one may write.
void refuse_moved_folders(const codex::Choices& choices);

}  // namespace drover::launch
