#include <drover/io/files.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/guards.hpp>
#include <drover/launch/workspace.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;
using Paths = std::set<fs::path>;

constexpr std::int64_t default_instruction_bytes = 32 << 10;
constexpr std::int64_t max_instruction_bytes = 16 << 20;

void add_if_present(Paths& paths, const fs::path& path) {
  std::error_code absent;
  if (auto real = fs::canonical(path, absent); !absent) paths.insert(std::move(real));
}

/// From `folder` up to the root.
std::vector<fs::path> lineage(fs::path folder) {
  std::vector<fs::path> folders{folder};
  while (folder.has_relative_path()) folders.push_back(folder = folder.parent_path());
  return folders;
}

/// What Codex keeps read-only in writable roots.
Paths fixed_in(const Paths& roots) {
  Paths fixed;
  for (const auto& root : roots) {
    for (const char* name : {".git", ".codex", ".agents", ".aws"}) fixed.insert(root / name);
  }
  return fixed;
}

/// Where commands may write, but for the temp folder.
Paths writable_folders(const codex::Choices& choices) {
  if (choices.sandbox != Sandbox::workspace_write) return {};
  return {std::from_range, folders_of(choices)};
}

codex::Confinement confinement_of(const codex::Choices& choices, const Paths& roots, Paths hidden,
                                  const Paths& programs) {
  codex::Confinement confinement{.hidden = std::move(hidden)};
  if (choices.sandbox == Sandbox::workspace_write && choices.given.writable_roots)
    confinement.writable.insert_range(*choices.given.writable_roots);
  for (const auto& path : programs) {
    if (is_within_any(path, roots)) confinement.read_only.insert(path);
  }
  for (const auto* paths : {&confinement.hidden, &confinement.read_only})
    confinement.writable.merge(parents_to_pin(*paths, roots));
  return confinement;
}

/// The `.codex` folders that Codex may load: in a trusted folder, or below one.
Paths trusted_settings(const std::map<fs::path, bool>& trusted) {
  Paths folders;
  for (const auto& entry : trusted) {
    if (std::ranges::any_of(lineage(entry.first),
                            [&](const auto& folder) { return trusted.at(folder); }))
      folders.insert(entry.first / ".codex");
  }
  return folders;
}

std::vector<std::string> instruction_names(const codex::Choices& choices) {
  std::vector<std::string> names{"AGENTS.override.md", "AGENTS.md"};
  const JsonView config(choices.given.config.text);
  for (const auto& name : config["project_doc_fallback_filenames"].items())
    names.push_back(name.text());
  return names;
}

/// Those that lie in no other.
Paths outermost(const Paths& paths) {
  Paths outer;
  for (const auto& path : paths) {
    if (!is_within_any(path, outer)) outer.insert(path);
  }
  return outer;
}

}  // namespace

bool is_within_any(const fs::path& path, const Paths& folders) {
  return std::ranges::any_of(folders,
                             [&](const auto& folder) { return io::is_within(path, folder); });
}

Paths parents_to_pin(const Paths& guarded, const Paths& roots) {
  const auto fixed = fixed_in(roots);
  Paths pinned;
  for (const auto& path : guarded) {
    for (const auto& parent : lineage(path.parent_path())) {
      if (is_within_any(parent, roots) && !roots.contains(parent) && !is_within_any(parent, fixed))
        pinned.insert(parent);
    }
  }
  return pinned;
}

std::vector<fs::path> folders_of(const codex::Choices& choices) {
  std::vector folders{choices.cwd};
  if (choices.given.writable_roots) folders.append_range(*choices.given.writable_roots);
  return folders;
}

std::optional<fs::path> repository_of_worktree(const Settings& settings, const fs::path& folder) {
  const auto record = worktree_records(settings) / folder.filename();
  std::error_code absent;
  if (fs::read_symlink(record / "folder", absent) != folder) return std::nullopt;
  return fs::read_symlink(record / "common_dir");
}

Paths private_paths(const Settings& settings, const Environment& environment) {
  const auto usual_config = default_config_file(environment);
  const auto home_login = default_login({{"HOME", variable(environment, "HOME")}});
  Paths paths;
  for (const auto& path :
       {settings.state_dir, settings.sqlite_dir, default_state_dir(environment),
        settings.config_file, usual_config, usual_config.parent_path(), default_login(environment),
        home_login, settings.cluster.credentials, settings.cluster.tls_key}) {
    add_if_present(paths, path);
  }
  for (const auto& path : settings.hidden) add_if_present(paths, path);
  for (const auto& entry : settings.endpoints) add_if_present(paths, entry.second.login);
  // A cluster's worker keeps links there to the private paths of its fronts.
  if (const auto links = settings.state_dir / "hidden";
      !settings.cluster.url.empty() && fs::exists(links)) {
    for (const auto& link : fs::directory_iterator(links)) add_if_present(paths, link.path());
  }

  std::erase_if(paths, [](const fs::path& path) {
    return !fs::is_directory(path) && !fs::is_regular_file(path);
  });
  return outermost(paths);
}

codex::Confinement confine(const Settings& settings, const Environment& environment,
                           const codex::Choices& choices) {
  auto roots = writable_folders(choices);
  if (!roots.empty()) {
    add_if_present(roots, "/tmp");
    add_if_present(roots, variable(environment, "TMPDIR"));
  }
  reserve_settings_dir(environment, roots);

  Paths programs{settings.data_dir};
  add_if_present(programs, settings.codex.path);
  return confinement_of(choices, roots, private_paths(settings, environment), programs);
}

codex::Confinement confine_elsewhere(const codex::Choices& choices, const Paths& hidden,
                                     const Paths& programs) {
  auto roots = writable_folders(choices);
  if (!roots.empty()) roots.insert("/tmp");
  return confinement_of(choices, roots, outermost(hidden), programs);
}

std::map<fs::path, bool> project_trust(const Settings& settings, const fs::path& cwd) {
  std::map<fs::path, bool> trust;
  const auto& trusted = settings.trusted_projects;
  fs::path original;
  auto folders = lineage(cwd);
  std::ranges::reverse(folders);
  for (const auto& folder : folders) {
    original /= folder.has_filename() ? folder.filename() : folder;
    // A worktree that Drover has made stands for its checkout.
    std::error_code absent;
    if (const auto record = worktree_records(settings) / folder.filename();
        !trusted.empty() && fs::read_symlink(record / "folder", absent) == folder)
      original = fs::read_symlink(record / "checkout", absent);
    trust[folder] = std::ranges::count(trusted, folder) + std::ranges::count(trusted, original) > 0;
  }
  return trust;
}

void refuse_moved_folders(const std::vector<fs::path>& folders) {
  for (const auto& folder : folders) {
    if (fs::weakly_canonical(folder) != folder)
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("{} has become a link to another folder", folder.string()));
  }
}

void refuse_project_servers(const std::map<fs::path, bool>& trusted) {
  for (const auto& folder : trusted_settings(trusted)) {
    const auto file = folder / "config.toml";
    if (fs::exists(file) &&
        parse_toml(read_file(file, max_instruction_bytes), file.string()).contains("mcp_servers")) {
      throw Failure(
          ErrorCode::unsupported,
          fmt::format("{} has MCP servers, and `mcp_servers` allows no others", file.string()));
    }
  }
}

void refuse_codex_rules(const std::map<fs::path, bool>& trusted) {
  auto folders = trusted_settings(trusted);
  folders.insert("/etc/codex");
  for (const auto& folder : folders) {
    if (const auto rules = folder / "rules"; fs::exists(rules) && !fs::is_empty(rules))
      refuse_rules(rules);
  }
}

void refuse_rules(const fs::path& folder) {
  throw Failure(
      ErrorCode::unsupported,
      fmt::format("the rules in {} would let commands pass `approvals`", folder.string()));
}

void place_patch(Subject& patch, const codex::Choices& choices) {
  // Links that are out of sight may lead anywhere.
  if (choices.far_workspace) {
    patch.plain = false;
    patch.request.escalation |= is_confined(choices.sandbox);
    return;
  }
  const auto roots = writable_folders(choices);
  for (auto& part : patch.parts) {
    std::error_code unknown;
    const auto path = fs::weakly_canonical(choices.cwd / part, unknown);
    // A link that is left dangles, and may lead anywhere.
    const bool dangles = std::ranges::any_of(lineage(path), [](const fs::path& step) {
      std::error_code absent;
      return fs::is_symlink(step, absent);
    });
    patch.plain &= !unknown && !dangles;
    const bool inside =
        patch.plain && is_within_any(path, roots) && !is_within_any(path, fixed_in(roots));
    patch.request.escalation |= is_confined(choices.sandbox) && !inside;
    if (!unknown)
      part = io::is_within(path, choices.cwd) ? path.lexically_relative(choices.cwd) : path;
  }
}

WorkspaceFiles local_files(std::function<bool(const fs::path&)> may_see) {
  return {[](const fs::path& path) {
            std::error_code unreadable;
            return fs::exists(path, unreadable);
          },
          [may_see = std::move(may_see)](const fs::path& path,
                                         std::size_t max_bytes) -> std::optional<std::string> {
            std::error_code absent;
            if (!fs::is_regular_file(path, absent)) return std::nullopt;
            if (access(path.c_str(), R_OK) != 0) cannot_read_instructions(path);
            // The open file is judged, not its name: a command may swap a link in between.
            const io::File file(path, O_RDONLY | O_NONBLOCK);
            const auto real = file.path();
            if (!may_see(real) || io::is_within(real, "/proc")) return std::nullopt;
            return file.read(max_bytes);
          }};
}

void cannot_read_instructions(const fs::path& file) {
  throw Failure(ErrorCode::invalid_input,
                fmt::format("cannot read the instructions in {}", file.string()));
}

std::vector<fs::path> instruction_paths(const codex::Choices& choices) {
  std::vector<fs::path> paths;
  for (const auto& folder : lineage(choices.cwd)) {
    paths.push_back(folder / ".git");
    for (const auto& name : instruction_names(choices)) paths.push_back(folder / name);
  }
  return paths;
}

std::size_t instruction_budget(const codex::Choices& choices) {
  const auto given = JsonView(choices.given.config.text)["project_doc_max_bytes"].integer();
  return static_cast<std::size_t>(std::clamp(given.value_or(default_instruction_bytes),
                                             std::int64_t{0}, max_instruction_bytes));
}

void Grounds::read_instructions(const codex::Choices& choices, const WorkspaceFiles& files) {
  if (trusted.at(choices.cwd) || choices.given.environment == Execution::none) return;
  const auto names = instruction_names(choices);
  auto budget = instruction_budget(choices);

  auto folders = lineage(choices.cwd);
  const auto root = std::ranges::find_if(
      folders, [&](const fs::path& folder) { return files.exists(folder / ".git"); });
  folders.erase((root == folders.end() ? folders.begin() : root) + 1, folders.end());
  std::ranges::reverse(folders);

  std::string text;
  for (const auto& folder : folders) {
    for (const auto& name : names) {
      const auto content = files.read(folder / name, budget).transform(to_utf8);
      if (!content) continue;
      if (!trim(*content).empty()) {
        text += (text.empty() ? "" : "\n\n") + *content;
        budget -= std::min(budget, content->size());
      }
      break;
    }
  }
  if (text.empty()) return;
  project_instructions =
      fmt::format("# AGENTS.md instructions for {}\n\n<INSTRUCTIONS>\n{}\n</INSTRUCTIONS>",
                  choices.cwd.string(), text);
}

}  // namespace drover::launch
