#include <drover/io/files.hpp>
#include <drover/launch/environment.hpp>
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

bool is_within_any(const fs::path& path, const Paths& folders) {
  return std::ranges::any_of(folders,
                             [&](const auto& folder) { return io::is_within(path, folder); });
}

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

/// A command could rename a folder above a protected path and so take the path out from under its
/// protection. A writable root is a mount point, which cannot be renamed: each folder becomes one.
void pin_parents(const fs::path& path, const Paths& roots, Paths& pinned) {
  const auto fixed = fixed_in(roots);
  for (const auto& parent : lineage(path.parent_path())) {
    if (is_within_any(parent, roots) && !roots.contains(parent) && !is_within_any(parent, fixed)) {
      pinned.insert(parent);
    }
  }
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

std::optional<std::string> read_instructions(const fs::path& path, std::size_t max_bytes,
                                             const Paths& hidden) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return std::nullopt;
  if (access(path.c_str(), R_OK) != 0) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("cannot read the instructions in {}", path.string()));
  }
  // The open file is judged, not its name: a command may swap a link in between.
  const io::File file(path, O_RDONLY | O_NONBLOCK);
  const auto real = file.path();
  if (is_within_any(real, hidden) || io::is_within(real, "/proc")) return std::nullopt;
  return to_utf8(file.read(max_bytes));
}

}  // namespace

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

  Paths outermost;
  for (const auto& path : paths) {
    const bool is_stream = !fs::is_directory(path) && !fs::is_regular_file(path);
    if (!is_stream && !is_within_any(path, outermost)) outermost.insert(path);
  }
  return outermost;
}

codex::Confinement confine(const Settings& settings, const Environment& environment,
                           const codex::Choices& choices) {
  codex::Confinement confinement;
  Paths roots;
  if (choices.sandbox == Sandbox::workspace_write) {
    for (const auto& root : choices.given.writable_roots.value_or(std::vector<fs::path>{})) {
      confinement.writable.insert(root);
    }
    roots = confinement.writable;
    for (const fs::path& root :
         {choices.cwd, fs::path("/tmp"), fs::path(variable(environment, "TMPDIR"))}) {
      add_if_present(roots, root);
    }
  }
  // Settings that do not exist yet could be planted, so their folder is made, to be hidden.
  const auto settings_dir = default_config_file(environment).parent_path();
  if (!settings_dir.empty() && is_within_any(fs::weakly_canonical(settings_dir), roots)) {
    io::make_private_dir(settings_dir);
  }

  confinement.hidden = private_paths(settings, environment);
  Paths programs{settings.data_dir};
  add_if_present(programs, settings.codex.path);
  for (const auto& path : programs) {
    if (is_within_any(path, roots)) confinement.read_only.insert(path);
  }
  for (const auto* paths : {&confinement.hidden, &confinement.read_only}) {
    for (const auto& path : *paths) pin_parents(path, roots, confinement.writable);
  }
  return confinement;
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

void refuse_moved_folders(const codex::Choices& choices) {
  auto folders = choices.given.writable_roots.value_or(std::vector<fs::path>{});
  folders.push_back(choices.cwd);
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
    if (const auto rules = folder / "rules"; fs::exists(rules) && !fs::is_empty(rules)) {
      throw Failure(
          ErrorCode::unsupported,
          fmt::format("the rules in {} would let commands pass `approvals`", rules.string()));
    }
  }
}

void place_patch(Subject& patch, const codex::Choices& choices) {
  Paths roots;
  if (choices.sandbox == Sandbox::workspace_write) {
    roots.insert(choices.cwd);
    for (const auto& root : choices.given.writable_roots.value_or(std::vector<fs::path>{}))
      roots.insert(root);
  }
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

std::string project_instructions(const codex::Choices& choices, const Paths& hidden) {
  const JsonView config(choices.given.config.text);
  std::vector<std::string> names{"AGENTS.override.md", "AGENTS.md"};
  for (const auto& name : config["project_doc_fallback_filenames"].items())
    names.push_back(name.text());
  auto budget = static_cast<std::size_t>(
      std::clamp(config["project_doc_max_bytes"].integer().value_or(default_instruction_bytes),
                 std::int64_t{0}, max_instruction_bytes));

  auto folders = lineage(choices.cwd);
  const auto root = std::ranges::find_if(folders, [](const fs::path& folder) {
    std::error_code unreadable;
    return fs::exists(folder / ".git", unreadable);
  });
  folders.erase((root == folders.end() ? folders.begin() : root) + 1, folders.end());
  std::ranges::reverse(folders);

  std::string text;
  for (const auto& folder : folders) {
    for (const auto& name : names) {
      const auto content = read_instructions(folder / name, budget, hidden);
      if (!content) continue;
      if (!trim(*content).empty()) {
        text += (text.empty() ? "" : "\n\n") + *content;
        budget -= std::min(budget, content->size());
      }
      break;
    }
  }
  if (text.empty()) return text;
  return fmt::format("# AGENTS.md instructions for {}\n\n<INSTRUCTIONS>\n{}\n</INSTRUCTIONS>",
                     choices.cwd.string(), text);
}

}  // namespace drover::launch
