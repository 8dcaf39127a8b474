#include <drover/io/passage.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/guards.hpp>
#include <drover/launch/homes.hpp>
#include <drover/launch/launchers.hpp>
#include <drover/launch/site.hpp>
#include <drover/messages/policy.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::size_t max_record_bytes = 64U << 10U;
constexpr auto own_roots_variable = "CODEX_CA_CERTIFICATE";

fs::path record_of(const Home& home) { return home.files / "far.json"; }

/// Each is a byte that outposts lock. A run's is even and a home's odd, so they never meet.
std::uint32_t lock_byte(const std::string& id, bool is_home) {
  const auto bits = static_cast<std::uint32_t>(std::stoul(id.substr(0, 8), nullptr, 16));
  return (bits & ~1U) | (is_home ? 1U : 0U);
}

/// As `Kit::furnish`.
std::string furnishing(const Terrain& terrain, const FarHome& home, const HostSpec& host) {
  auto script = fmt::format(
      R"sh(cd {0}
[ -e furnished ] || {{ cp {1}/template/* .; : >furnished; }}
ln -sfn {1}/skills skills
rm -f config.toml
printf %s {2} >config.toml
)sh",
      far_word(home.path), far_word(terrain.programs.kit), far_word(codex::home_config(false, {})));
  if (host.has_own_servers)
    script +=
        R"sh([ ! -e .credentials.json ] || { echo "$PWD/.credentials.json holds MCP credentials that mcp_servers does not declare"; exit 1; })sh";
  return script;
}

/// As `Kit::install_shim`. It fails if Codex has made no link.
std::string shimming(const Terrain& terrain, const FarHome& home) {
  return fmt::format(R"(for link in {}/tmp/*/*/codex-linux-sandbox; do ln -sfn {} "$link"; done)",
                     far_word(home.path), far_word(terrain.programs.kit / "shim"));
}

WorkspaceFiles files_in(const std::map<fs::path, Sight>& seen, const std::set<fs::path>& hidden) {
  const auto at = [&seen](const fs::path& path) {
    const auto found = seen.find(path);
    return found == seen.end() ? Sight{} : found->second;
  };
  return {[at](const fs::path& path) { return at(path).kind != Sight::Kind::nothing; },
          [at, &hidden](const fs::path& path, std::size_t max_bytes) -> std::optional<std::string> {
            const auto sight = at(path);
            if (sight.kind == Sight::Kind::unreadable) cannot_read_instructions(path);
            if (sight.kind != Sight::Kind::file || is_within_any(sight.real, hidden) ||
                io::is_within(sight.real, "/proc"))
              return std::nullopt;
            return sight.content.substr(0, max_bytes);
          }};
}

}  // namespace

std::optional<FarHome> FarHome::at(const Home& home) {
  std::error_code absent;
  if (!fs::exists(record_of(home), absent)) return std::nullopt;
  const auto text = read_file(record_of(home), max_record_bytes);
  const JsonView record(text);
  FarHome far{record["launcher"].text(), record["id"].text(), record["path"].text()};
  // What is removed with it must never be anything else.
  if (far.id.size() != 32 || far.id.find_first_not_of("0123456789abcdef") != std::string::npos ||
      far.path.parent_path().filename() != far.id)
    throw Failure(ErrorCode::storage_error, fmt::format("{} is damaged", record_of(home).string()));
  return far;
}

Site::Site(const Settings& settings, const Environment& environment, std::string launcher,
           std::stop_token closing)
    : settings_(settings),
      environment_(environment),
      name_(std::move(launcher)),
      silence_(find_launcher(settings, name_).silence),
      closing_(std::move(closing)),
      launcher_(make_launcher(settings, name_)),
      grants_name_("grants-" + random_name()) {
  if (!launcher_) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("the launcher `{}` has homes elsewhere, but is `local` now", name_));
  }
  traits_ = launcher_->traits();
}

Cell Site::cell(std::string home, std::vector<fs::path> folders) const {
  if (traits_.shows_workspace) reserve_settings_dir(environment_, {std::from_range, folders});
  return {.run = random_name(),
          .home = std::move(home),
          .folders = std::move(folders),
          .hidden = private_paths(settings_, environment_),
          .environment = without_keys(environment_, settings_)};
}

void Site::add_programs(Cell& cell, const Programs& programs) const {
  if (!traits_.shows_programs) return;
  cell.keeper = programs.kit / "keeper";
  cell.read_only = {settings_.data_dir, programs.outpost};
  if (!io::is_within(programs.package, settings_.data_dir)) cell.read_only.insert(programs.package);
  if (const auto file = file_to_show(cell, own_roots_variable)) cell.read_only.insert(*file);
  if (!traits_.shows_workspace || cell.folders.empty()) return;
  if (const auto repository = repository_of_worktree(settings_, cell.folders.front()))
    cell.read_only.insert(*repository);
  guard_git(cell);
  pin_parents(cell);
}

io::Command Site::shell_in(const Cell& cell) const {
  auto command = launcher_->prefix(cell);
  command.arguments.emplace_back("sh");
  return command;
}

/// Where all shells are in one place, one stays, so that a session's start waits for no connection.
void Site::errand(const Cell& cell, const std::function<void(FarShell&)>& work) {
  if (traits_.has_cells) {
    FarShell shell(shell_in(cell), name_, silence_, closing_);
    return work(shell);
  }
  const auto asked = Clock::now();
  const std::lock_guard lock(mutex_);
  // Those who have waited behind a call that failed need not each wait as long again.
  if (loss_ && lost_at_ > asked) throw Failure(*loss_);
  for (bool is_new = false;;) {
    is_new = !shell_;
    if (is_new) shell_.emplace(shell_in(cell), name_, silence_, closing_);
    try {
      return work(*shell_);
    } catch (const Failure& failure) {
      if (!shell_->is_lost()) throw;
      // It may be another place next time, such as a new pod.
      shell_.reset();
      terrain_.reset();
      if (!is_new) continue;
      loss_ = failure.error();
      lost_at_ = Clock::now();
      throw;
    }
  }
}

std::shared_ptr<const Terrain> Site::terrain(const Kit& kit) {
  const std::lock_guard lock(mutex_);
  if (terrain_) return terrain_;
  const auto programs = local_programs(settings_, kit);
  auto place = cell();
  add_programs(place, programs);
  errand(place, [&](FarShell& shell) {
    terrain_ = std::make_shared<const Terrain>(survey(shell, traits_, programs));
  });
  return terrain_;
}

/// A turn must not go on beside what a lost connection has left running.
void Site::end_lost_runs() {
  std::unique_lock lock(notes_mutex_);
  const auto scripts = lost_runs_;
  lock.unlock();
  for (const auto& script : scripts) {
    errand(cell(), [&](FarShell& shell) { shell.run(script); });
    const std::lock_guard erasing(notes_mutex_);
    std::erase(lost_runs_, script);
  }
}

/// What a command must not see there, if it is there.
std::vector<fs::path> Site::private_candidates() const {
  if (traits_.has_cells) return {};
  std::vector<fs::path> paths{"~/.codex/auth.json", "~/.local/state/drover", "~/.config/drover"};
  paths.append_range(private_paths(settings_, environment_));
  paths.append_range(settings_.hidden);
  return paths;
}

std::map<fs::path, Sight> Site::look(const SessionId& session, const codex::Choices& choices) {
  const auto folders = folders_of(choices);
  const auto home = FarHome::at(home_at(settings_, home_name(session, choices)));
  std::map<fs::path, Sight> seen;
  // A cell's own workspace begins empty.
  if (traits_.has_cells && (traits_.shows_workspace || !home)) return seen;
  errand(cell(home ? home->id : "", folders), [&](FarShell& shell) {
    const auto add = [&](const std::vector<fs::path>& paths, std::size_t max_bytes) {
      for (const auto& [path, sight] : std::views::zip(paths, shell.look(paths, max_bytes)))
        seen[path] = sight;
    };
    auto places = private_candidates();
    places.append_range(folders);
    places.push_back(settings_.data_dir);
    add(places, 0);
    if (!traits_.shows_workspace) add(instruction_paths(choices), instruction_budget(choices));
  });
  for (const auto& folder : folders) {
    const auto& sight = seen[folder];
    if (sight.kind == Sight::Kind::folder && sight.real == folder) continue;
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("behind the launcher `{}`, {} {}", name_, folder.string(),
                              sight.kind == Sight::Kind::folder
                                  ? "leads through a link; name the folder itself"
                                  : "is not a folder"));
  }
  return seen;
}

codex::Confinement Site::confinement(const Terrain& terrain, const codex::Choices& choices,
                                     const std::map<fs::path, Sight>& seen) const {
  std::set<fs::path> hidden{terrain.folder / "homes"};
  for (const auto& path : private_candidates()) {
    const auto sight = seen.find(path);
    if (sight != seen.end() && sight->second.kind != Sight::Kind::nothing &&
        sight->second.kind != Sight::Kind::other)
      hidden.insert(sight->second.real);
  }
  std::set<fs::path> programs{terrain.folder};
  if (const auto own = seen.find(settings_.data_dir);
      own != seen.end() && own->second.kind == Sight::Kind::folder)
    programs.insert(own->second.real);
  return confine_elsewhere(choices, hidden, programs);
}

Grounds Site::grounds(const Kit& kit, const SessionId& session, const codex::Choices& choices) {
  if (traits_.shows_workspace) refuse_moved_folders(folders_of(choices));
  end_lost_runs();
  // This notices a shell that was lost, and so comes before the terrain.
  const auto seen = look(session, choices);
  const auto there = terrain(kit);
  if (is_confined(choices.sandbox) && !there->sandbox_fault.empty()) {
    throw Failure(ErrorCode::unsupported,
                  fmt::format("Codex's sandbox cannot start behind the launcher `{}` ({}). Allow "
                              "user namespaces there, or choose `sandbox = \"external\"`",
                              name_, there->sandbox_fault));
  }
  if (gates_commands(choices.given) && there->has_codex_rules) refuse_rules("/etc/codex/rules");

  Grounds grounds{.confinement = confinement(*there, choices, seen),
                  .trusted = project_trust(settings_, choices.cwd),
                  .environment = visible_environment(there->environment, settings_),
                  .helpers = there->programs.kit / "bin",
                  .grants = there->folder / "homes" / grants_name_,
                  .has_codex_settings = there->has_codex_settings};
  for (const auto& [name, value] : passed_environment(environment_, settings_))
    grounds.environment[name] = value;
  if (!traits_.shows_workspace) {
    for (auto& entry : grounds.trusted) entry.second = false;
    grounds.read_instructions(choices, files_in(seen, grounds.confinement.hidden));
    return grounds;
  }
  // A link must not bring into the cell what the cell does not show.
  const auto hidden = private_paths(settings_, environment_);
  const std::set shown(std::from_range, folders_of(choices));
  grounds.read_instructions(
      choices, local_files([&](const fs::path& real) {
        const bool is_above = real.filename().string().starts_with("AGENTS.") &&
                              io::is_within(choices.cwd, real.parent_path());
        return !is_within_any(real, hidden) && (is_above || is_within_any(real, shown));
      }));
  return grounds;
}

/// The record comes before anything is made there, so that all of that can be found.
FarHome Site::home_for(const Terrain& terrain, const std::string& name) const {
  const auto home = home_at(settings_, name);
  io::make_private_dir(home.files);
  const auto lock = io::lock_file(home.files / "lock");
  auto far = FarHome::at(home).value_or(FarHome{name_, random_name() + random_name()});
  const auto path = terrain.folder / "homes" / far.id / home.files.filename();
  if (std::exchange(far.path, path) != path) {
    JsonWriter record;
    record.add("launcher", name_).add("id", far.id).add("path", path.string());
    io::replace_file(record_of(home), record.done().text);
  }
  return far;
}

io::Command Site::command(const Kit& kit, const HostSpec& host, bool is_codex) {
  const auto there = terrain(kit);
  const auto& programs = there->programs;
  if (traits_.shows_workspace) refuse_moved_folders(host.folders);
  const auto home = home_for(*there, host.home);
  auto place = cell(home.id, host.folders);
  add_programs(place, programs);

  io::Passage passage{name_, shell_in(place), programs.outpost, silence_};
  // As in `shell.cpp`, the links of `codex sandbox` must not lie in a hidden folder.
  const auto codex_home = is_codex ? home.path : there->folder / "shell";
  for (const auto& folder : host.writes ? host.folders : std::vector<fs::path>{}) {
    passage.setup +=
        fmt::format("[ -w {0} ] || {{ echo \"the user $(id -u) cannot write to\" {0}; exit 1; }}\n",
                    far_word(folder));
  }
  passage.setup += fmt::format("umask 077; mkdir -p {}\n", far_word(codex_home));
  passage.lock_file = there->folder / "homes/lock";
  passage.locks = {lock_byte(place.run, false)};
  if (is_codex) {
    passage.setup += furnishing(*there, home, host);
    passage.on_first_output = shimming(*there, home);
    passage.locks.push_back(lock_byte(home.id, true));
    for (const auto& url : {host.url, host.relay_url}) {
      if (!url.empty() && io::is_loopback_url(url)) passage.urls.push_back(url);
    }
  }
  passage.end = [this, run = place.run,
                 script = fmt::format("[ ! -e {0} ] || {0} {1} {2}", far_word(programs.outpost),
                                      far_word(passage.lock_file), passage.locks.front())] {
    if (launcher_->end(run)) return true;
    // Another cell would not see it.
    if (traits_.has_cells) return false;
    std::unique_lock lock(notes_mutex_);
    lost_runs_.push_back(script);
    lock.unlock();
    end_lost_runs();
    return true;
  };

  auto environment = visible_environment(there->environment, settings_);
  environment.merge(proxy_variables(there->environment));
  // Drover's own value names a file of this machine, which only a cell can show.
  auto roots = variable(there->environment, own_roots_variable);
  if (const auto own = variable(environment_, own_roots_variable);
      traits_.shows_programs && !own.empty())
    roots = file_to_show(place, own_roots_variable).value_or(fs::absolute(own));
  if (!roots.empty()) environment[own_roots_variable] = roots;
  environment["CODEX_HOME"] = environment["CODEX_SQLITE_HOME"] = codex_home;
  environment["NO_COLOR"] = "1";
  if (!is_codex || !host.reaches_out) environment["PATH"] = programs.kit / "bin";
  return {.arguments = {programs.codex(), is_codex ? "app-server" : there->shell},
          .environment = std::move(environment),
          .cwd = programs.kit,
          .keeper = programs.kit / "keeper",
          .passage = std::make_shared<const io::Passage>(std::move(passage))};
}

io::Command Site::app_server(const Kit& kit, const HostSpec& host) {
  return command(kit, host, true);
}

io::Command Site::shell(const Kit& kit, const HostSpec& host) { return command(kit, host, false); }

void Site::grant(const FarHome& home, const std::string& name, bool granted) {
  const auto file = home.path.parent_path().parent_path() / grants_name_ / name;
  std::unique_lock lock(notes_mutex_);
  // Most commands are allowed with no grant to take back, and need no errand.
  if (!granted && !granted_.contains(name)) return;
  granted_.insert(name);
  lock.unlock();
  errand(cell(home.id), [&](FarShell& shell) {
    shell.run(granted
                  ? fmt::format("mkdir -p {}; : >{}", far_word(file.parent_path()), far_word(file))
                  : "rm -f " + far_word(file));
  });
  lock.lock();
  if (!granted) granted_.erase(name);
}

std::optional<std::string> Site::read(const FarHome& home, const std::vector<fs::path>& files) {
  std::string script;
  for (const auto& file : files)
    script +=
        fmt::format("if [ -f {0} ]; then printf +; exec cat {0}; fi\n", far_word(home.path / file));
  std::string output;
  errand(cell(home.id), [&](FarShell& shell) { output = shell.run(script); });
  return output.empty() ? std::nullopt : std::optional(std::move(output.erase(0, 1)));
}

void Site::remove(const FarHome& home) {
  if (launcher_->remove(home.id)) return;
  errand(cell(home.id), [&](FarShell& shell) {
    const auto folder = home.path.parent_path();
    shell.run(fmt::format("rm -rf {}; rmdir {}/grants-* 2>/dev/null || :", far_word(folder),
                          far_word(folder.parent_path())));
  });
}

}  // namespace drover::launch
