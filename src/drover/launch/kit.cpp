#include <drover/codex/catalog.hpp>
#include <drover/codex/requests.hpp>
#include <drover/codex/thread_config.hpp>
#include <drover/io/database.hpp>
#include <drover/io/files.hpp>
#include <drover/launch/embedded.hpp>
#include <drover/launch/kit.hpp>
#include <drover/messages/json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view sandbox_name = "codex-linux-sandbox";
/// Another one has all kits made anew.
constexpr const char* kit_revision = "2";
constexpr auto first_run_deadline = std::chrono::seconds(15);

/// Empty where a folder is missing: a process that exits removes its own.
std::vector<fs::path> entries(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code gone;
  for (fs::directory_iterator entry(folder, gone); !gone && entry != fs::directory_iterator{};
       entry.increment(gone)) {
    paths.push_back(entry->path());
  }
  return paths;
}

fs::path link_target(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent);
}

/// The same after the installation is copied, as into a container's image.
std::string identity_of(const fs::path& binary) {
  const auto changed =
      std::chrono::floor<std::chrono::seconds>(fs::last_write_time(binary).time_since_epoch());
  return fmt::format("{} {} {}", fs::canonical(binary).string(), fs::file_size(binary),
                     changed.count());
}

/// One for each process that runs on `home`.
std::vector<fs::path> sandbox_links(const fs::path& home) {
  std::vector<fs::path> links;
  for (const auto& platform : entries(home / "tmp")) {
    for (const auto& process : entries(platform)) links.push_back(process / sandbox_name);
  }
  return links;
}

/// Codex prefers the system's bubblewrap, which some systems alone permit; a dangling link leaves
/// it its own. Codex 0.153 and 0.157 cover all hidden files from one descriptor, which their own
/// gets away with, but bubblewrap 0.12 refuses.
fs::path bubblewrap_for(const fs::path& package) {
  auto own = package / "codex-resources/bwrap";
  auto is_better = attempt([&] {
    const auto about = read_file(package / "codex-package.json", 1U << 16U);
    return JsonView(about)["version"].text().starts_with("0.15") &&
           io::run_command(
               {{own, "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", own, "--version"}},
               first_run_deadline)
                   .exit.code == 0;
  });
  return is_better.ok() && is_better.value() ? own : "/usr/bin/bwrap";
}

/// Codex logs every request to a database, without bound. Nothing reads it here.
void drop_logging(io::Database& database) {
  if (!database.connection().tableExists("logs")) return;
  database.connection().exec(
      "DELETE FROM logs;"
      "CREATE TRIGGER drover_keeps_no_logs BEFORE INSERT ON logs BEGIN SELECT RAISE(IGNORE); END");
}

}  // namespace

Kit::Kit(fs::path binary, const fs::path& data_dir, const Environment& environment)
    : binary_(std::move(binary)),
      folder_(data_dir / "kits" /
              digest(kit_revision + identity_of(binary_) + digest(shim_program()) +
                     digest(keeper_program()))) {
  if (fs::exists(folder_ / "template")) return;
  fs::create_directories(helpers());
  const auto lock = io::lock_file(folder_ / "build.lock");
  if (!fs::exists(folder_ / "template")) build(environment);
}

bool Kit::is_native() const { return fs::exists(package() / "codex-package.json"); }

fs::path Kit::package() const { return fs::canonical(binary_).parent_path().parent_path(); }

void Kit::build(const Environment& environment) const {
  io::replace_file(folder_ / "shim", shim_program(), 0755);
  io::replace_file(keeper(), keeper_program(), 0755);
  fs::remove_all(folder_ / "skills");
  fs::create_directory(folder_ / "skills");

  const io::TempDir stage(folder_, ".staging-");
  const auto home = stage.path() / "home";
  furnish({home, home}, codex::home_config(false, {}));
  std::optional<fs::path> native;
  const auto first = io::run_command(app_server({home, home}, environment), first_run_deadline,
                                     codex::encode(0, codex::initialize()), [&] {
                                       const auto links = sandbox_links(home);
                                       native =
                                           links.empty() ? fs::path() : link_target(links.front());
                                     });
  // A Codex that does not start leaves no template. The session's own start will say why.
  if (!native && (first.exit.signal != 0 || !first_run_as_exec({home, home}, environment))) return;
  if (native && !native->empty()) link_helpers(*native);

  auto listing = app_server({home, home}, environment);
  listing.arguments = {binary_, "debug", "models", "--bundled"};
  const auto models = io::run_command(listing, first_run_deadline).output;
  io::replace_file(catalog(true), models, 0644);
  io::replace_file(catalog(false), codex::without_code_mode(models), 0644);

  // Only databases are kept: `installation_id`, for one, is sent to the model's provider.
  const auto staged = stage.path() / "template";
  fs::create_directory(staged);
  for (const auto& file : entries(home)) {
    if (file.extension() != ".sqlite") continue;
    {
      io::Database database(file);
      drop_logging(database);
      database.connection().exec("PRAGMA wal_checkpoint(TRUNCATE)");
    }
    fs::rename(file, staged / file.filename());
  }
  fs::rename(staged, folder_ / "template");
}

/// For a Codex that has no app-server. It sets its home up before it finds that there is no thread.
bool Kit::first_run_as_exec(const Home& home, const Environment& environment) const {
  auto command = exec(home, environment);
  command.arguments.insert(
      command.arguments.end(),
      {"--skip-git-repo-check", "resume", "00000000-0000-4000-8000-000000000000", "--", "-"});
  io::run_command(command, first_run_deadline, "-");
  return std::ranges::any_of(entries(home.files),
                             [](const fs::path& file) { return file.extension() == ".sqlite"; });
}

void Kit::link_helpers(const fs::path& native) const {
  for (const std::string_view name : {sandbox_name, {"apply_patch"}, {"applypatch"}}) {
    io::replace_symlink(helpers() / name, native);
  }
  for (const auto& tool : entries(native.parent_path().parent_path() / "codex-path")) {
    io::replace_symlink(helpers() / tool.filename(), tool);
  }
  io::replace_symlink(helpers() / "bwrap", bubblewrap_for(native.parent_path().parent_path()));
}

void Kit::furnish(const Home& home, const std::optional<std::string>& config) const {
  if (!fs::exists(home.databases)) {
    io::make_private_dir(home.databases.parent_path());
    const io::TempDir stage(home.databases.parent_path(), ".staging-");
    for (const auto& file : entries(folder_ / "template")) fs::copy(file, stage.path());
    std::error_code taken;
    fs::rename(stage.path(), home.databases, taken);
    if (taken && !fs::is_directory(home.databases))
      throw fs::filesystem_error("", home.databases, taken);
  }
  io::make_private_dir(home.files);
  // A link is to a spare's home, which has just become this one and is settled under its own name.
  if (home.databases == home.files && !fs::is_symlink(home.files)) settle_in(home.files);
  io::replace_symlink(home.files / "skills", folder_ / "skills");
  if (!config) return;
  const auto file = home.files / "config.toml";
  // A link is what a crash has left of an `ExecHome`, and may lead anywhere by now.
  if (fs::is_symlink(file)) fs::remove(file);
  auto current = attempt([&] { return read_file(file, config->size()); });
  if (!current.ok() || current.value() != config) io::replace_file(file, *config);
}

/// Codex's databases know each thread by its whole path, so those of a home that was copied or
/// moved lead to the old one. Without them, Codex finds its threads by itself.
void Kit::settle_in(const fs::path& home) const {
  // A link, since that is read and replaced in one step.
  const auto marker = home / "location";
  const auto location = "at:" + digest(home.string());
  if (link_target(marker) == location) return;
  const auto lock = io::lock_file(home / "location.lock");
  if (const auto earlier = link_target(marker); !earlier.empty() && earlier != location) {
    for (const auto& file : entries(home)) {
      if (file.extension().string().starts_with(".sqlite")) fs::remove(file);
    }
    for (const auto& file : entries(folder_ / "template")) fs::copy(file, home);
  }
  io::replace_symlink(marker, location);
}

io::Command Kit::app_server(const Home& home, Environment environment) const {
  environment["CODEX_HOME"] = home.files;
  environment["CODEX_SQLITE_HOME"] = home.databases;
  environment["NO_COLOR"] = "1";
  // Its own folder holds no project, and is nothing that a session could delete.
  return {{binary_, "app-server"}, std::move(environment), folder_, keeper()};
}

io::Command Kit::exec(const Home& home, Environment environment) const {
  auto command = app_server(home, std::move(environment));
  command.arguments.back() = "exec";
  return command;
}

ExecTraits Kit::exec_traits(const Environment& environment) const {
  const io::TempDir home(fs::temp_directory_path(), "drover-");
  auto command = exec({home.path(), home.path()}, environment);
  command.arguments.emplace_back("--help");
  const auto help = io::run_command(command, first_run_deadline).output;
  command.arguments = {binary_, "--version"};
  const auto output = io::run_command(command, first_run_deadline).output;
  const auto said = trim(output);
  return {to_utf8(said.substr(said.rfind(' ') + 1)), help.contains("resume")};
}

bool Kit::install_shim(const fs::path& home) const {
  bool found = false;
  for (const auto& link : sandbox_links(home)) {
    const auto native = link_target(link);
    found |= !native.empty();
    if (native.filename() == "shim" || !fs::exists(native)) continue;
    // A launcher may run another Codex than it did when the kit was made.
    if (native != link_target(helpers() / sandbox_name)) link_helpers(native);
    try {
      io::replace_symlink(link, folder_ / "shim");
    } catch (const fs::filesystem_error&) {
      // Another process on this home may have exited just now.
      if (fs::exists(link)) throw;
    }
  }
  return found;
}

}  // namespace drover::launch
