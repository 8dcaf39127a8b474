#include <drover/io/log.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/homes.hpp>
#include <drover/launch/site.hpp>
#include <drover/launch/spares.hpp>
#include <drover/launch/workspace.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

/// With more, looking at them all takes much of what a started thread saves.
constexpr std::size_t max_skill_files = 512;

std::optional<std::string> thread_inputs(const Settings& settings, const fs::path& cwd,
                                         const fs::path& user_home) {
  // A thread's context has the date.
  auto seen = fmt::format("{:%F}", fmt::localtime(std::time(nullptr)));
  std::vector<fs::path> skills{"/etc/codex/skills", user_home / ".agents/skills"};
  std::error_code absent;
  for (const auto& entry : project_trust(settings, cwd)) {
    const auto& folder = entry.first;
    seen += fs::exists(folder / ".git", absent) ? '+' : '-';
    skills.insert(skills.end(), {folder / ".agents/skills", folder / ".codex/skills"});
  }
  std::size_t count = 0;
  for (const auto& folder : skills) {
    for (fs::recursive_directory_iterator file(
             folder, fs::directory_options::follow_directory_symlink, absent);
         file != fs::recursive_directory_iterator{}; file.increment(absent)) {
      if (++count > max_skill_files) return std::nullopt;
      seen += io::file_identity(file->path());
    }
  }
  return digest(seen);
}

bool names_files(const RawJson& config) {
  return config.text.contains("_file\"") || config.text.contains("_json\"");
}

fs::path tickets(const Settings& settings) { return settings.state_dir / "spares"; }

/// The ticket goes last, so that what fails is tried again.
void discard(const Settings& settings, const std::string& name) {
  const auto removed = attempt([&] {
    remove_home(settings, name);
    return fs::remove(tickets(settings) / name);
  });
  if (!removed.ok()) io::log_debug("cannot remove a spare home: " + removed.error().message);
}

}  // namespace

SpareInputs spare_inputs(const Settings& settings, const Environment& environment,
                         const codex::Choices& choices, bool reaches_out) {
  SpareInputs inputs{digest(io::file_identity(settings.codex.path) +
                            io::file_identity(choices.provider.endpoint.login) +
                            io::file_identity("/etc/codex/config.toml") +
                            io::file_identity("/etc/codex/managed_config.toml") +
                            io::file_identity("/etc/codex/requirements.toml"))};
  // Such a thread would also start MCP servers and hooks for a session that may never come.
  if (reaches_out || names_files(choices.given.config)) return inputs;
  // With a login, Codex sends the model a request for each thread that it starts.
  if (!choices.provider.endpoint.login.empty()) return inputs;
  // Its skills are out of sight.
  if (choices.far_workspace) return inputs;
  // This sandbox comes with each turn, and Codex would tell the model of a change.
  if (choices.sandbox == Sandbox::external) return inputs;
  const auto own_home = variable(choices.given.env, "HOME");
  inputs.thread = thread_inputs(settings, choices.cwd,
                                own_home.empty() ? variable(environment, "HOME") : own_home);
  return inputs;
}

SpareHome::SpareHome(const Settings& settings)
    : settings_(settings), name_(std::string(warm_prefix) + random_name()) {}

SpareHome::~SpareHome() {
  if (ticket_) discard(settings_, name_);
}

void SpareHome::reserve() {
  io::make_private_dir(tickets(settings_));
  const auto path = tickets(settings_) / name_;
  // Another Drover's sweep may take a ticket that is not locked yet.
  while (!ticket_ || !fs::exists(path)) ticket_ = io::lock_file(path);
}

void SpareHome::claim(const std::string& own) {
  link_home(settings_, own, name_);
  fs::remove(tickets(settings_) / name_);
  ticket_.reset();
}

void sweep_spare_homes(const Settings& settings, std::string_view launcher) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(tickets(settings), absent)) {
    auto far = attempt([&] { return FarHome::at(home_at(settings, entry.path().filename())); });
    if (!far.ok() || far.value().value_or(FarHome{}).launcher != launcher) continue;
    const io::File ticket(::open(entry.path().c_str(), O_RDWR | O_CLOEXEC));
    // A ticket that is gone by now was that of a home which has just been claimed.
    if (flock(ticket.get(), LOCK_EX | LOCK_NB) == 0 && fs::exists(entry.path(), absent))
      discard(settings, entry.path().filename());
  }
}

}  // namespace drover::launch
