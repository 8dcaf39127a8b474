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

/// The same behind a launcher, from what was found there.
codex::Confinement confine_elsewhere(const codex::Choices& choices,
                                     const std::set<std::filesystem::path>& hidden,
                                     const std::set<std::filesystem::path>& programs);

/// A command could rename a folder above a protected path and so take the path out from under its
/// protection. These are such folders in `roots`; as mount points, they cannot be renamed.
std::set<std::filesystem::path> parents_to_pin(const std::set<std::filesystem::path>& guarded,
                                               const std::set<std::filesystem::path>& roots);

bool is_within_any(const std::filesystem::path& path,
                   const std::set<std::filesystem::path>& folders);

/// The workspace, then the writable roots.
std::vector<std::filesystem::path> folders_of(const codex::Choices& choices);

/// Git's own folder, if `folder` is a worktree that Drover has made.
std::optional<std::filesystem::path> repository_of_worktree(const Settings& settings,
                                                            const std::filesystem::path& folder);

/// The working folder and each one above it, and whether the operator trusts it.
std::map<std::filesystem::path, bool> project_trust(const Settings& settings,
                                                    const std::filesystem::path& cwd);

/// Throws `unsupported` if a trusted project has MCP servers of its own: `config/read` would not
/// show them, since Codex hears of the trust only with the thread.
void refuse_project_servers(const std::map<std::filesystem::path, bool>& trusted);

/// Throws `unsupported` if Codex would load rules of its own: what they allow, it never asks about.
void refuse_codex_rules(const std::map<std::filesystem::path, bool>& trusted);
[[noreturn]] void refuse_rules(const std::filesystem::path& folder);

/// Makes a patch's paths relative to the workspace, with links resolved, and marks it as an
/// escalation if the sandbox would not let a command write to one of them.
void place_patch(Subject& patch, const codex::Choices& choices);

/// The files around a workspace, wherever that is.
struct WorkspaceFiles {
  std::function<bool(const std::filesystem::path&)> exists;
  /// The beginning of a file. Nothing if there is none, or none that the model may see.
  std::function<std::optional<std::string>(const std::filesystem::path&, std::size_t)> read;
};

/// This machine's. `may_see` judges a path whose links are resolved.
WorkspaceFiles local_files(std::function<bool(const std::filesystem::path&)> may_see);

[[noreturn]] void cannot_read_instructions(const std::filesystem::path& file);

/// All that `Grounds::read_instructions` may ask about, and how much of a file.
std::vector<std::filesystem::path> instruction_paths(const codex::Choices& choices);
std::size_t instruction_budget(const codex::Choices& choices);

/// What a thread's plan needs to know of the place where Codex runs.
struct Grounds {
  codex::Confinement confinement;
  std::map<std::filesystem::path, bool> trusted;
  Environment environment;  ///< What commands see.
  std::filesystem::path helpers;
  std::filesystem::path grants;
  bool has_codex_settings = false;  ///< In /etc/codex.
  std::string project_instructions{};

  /// Codex reads no `AGENTS.md` in a project that it does not trust, so this chooses and words
  /// those files as Codex does in one that it trusts.
  void read_instructions(const codex::Choices& choices, const WorkspaceFiles& files);
};

/// Another session's command may have put a link in the place of a folder that this one may write.
void refuse_moved_folders(const std::vector<std::filesystem::path>& folders);

}  // namespace drover::launch
