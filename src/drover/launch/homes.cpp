#include <drover/io/files.hpp>
#include <drover/launch/homes.hpp>
#include <drover/launch/launchers.hpp>
#include <drover/launch/site.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

std::string own_home(const SessionId& session) { return "session-" + digest(session.value); }

std::string behind(std::string_view launcher) { return "-at-" + digest(launcher); }

fs::path homes(const Settings& settings) { return settings.state_dir / "homes"; }

}  // namespace

std::optional<std::string> shared_group(const SessionSettings& settings) {
  return settings.backend == Backend::exec ? std::nullopt : settings.group;
}

std::optional<std::string> shared_group(const codex::Choices& choices) {
  return choices.is_local ? shared_group(choices.given) : std::nullopt;
}

std::string home_name(const SessionId& session, const codex::Choices& choices) {
  if (!choices.is_local) return own_home(session) + behind(launcher_of(choices.given));
  const auto group = shared_group(choices.given);
  const auto& login = choices.provider.endpoint.login;
  auto name = group ? "group-" + digest(*group) : own_home(session);
  if (const auto tenant = tenant_of(session); group && !tenant.empty())
    name = "tenant-" + digest(tenant) + "-" + name;
  if (!login.empty()) name += "-" + digest(login.string() + choices.provider.base_url);
  return name;
}

bool is_own_home(const SessionId& session, std::string_view name) {
  return name.starts_with(own_home(session));
}

Home home_at(const Settings& settings, const std::string& name) {
  std::error_code no_link;
  const auto target = fs::read_symlink(homes(settings) / name, no_link).filename().string();
  const auto files = homes(settings) / (target.starts_with(warm_prefix) ? target : name);
  // By the whole path, so that groups of one name in two state folders share no database.
  return {files,
          settings.sqlite_dir.empty() ? files : settings.sqlite_dir / digest(files.string())};
}

bool home_exists(const Settings& settings, const std::string& name) {
  return fs::exists(fs::symlink_status(homes(settings) / name));
}

void link_home(const Settings& settings, const std::string& own, const std::string& warm) {
  io::make_private_dir(homes(settings));
  fs::create_directory_symlink(warm, homes(settings) / own);
}

void remove_home(const Settings& settings, const std::string& name) {
  const auto home = home_at(settings, name);
  try {
    if (const auto far = FarHome::at(home))
      Site(settings, io::current_environment(), far->launcher).remove(*far);
  } catch (const Failure& failure) {
    throw Failure(failure.error().code,
                  fmt::format("{}. If the launcher is gone for good, delete {} and try again; what "
                              "is behind it then stays there",
                              trim(failure.what()), home.files.string()));
  }
  fs::remove_all(home.databases);
  fs::remove_all(home.files);
  fs::remove(homes(settings) / name);
}

std::string path_in_home(const std::string& path, const std::string& name) {
  if (const auto at = path.rfind(name + '/'); at != std::string::npos)
    return path.substr(at + name.size() + 1);
  const auto warm = path.rfind('/' + std::string(warm_prefix));
  return warm == std::string::npos ? std::string() : path.substr(path.find('/', warm + 1) + 1);
}

std::optional<std::string> read_rollout(const Settings& settings, const std::string& home,
                                        const std::string& path) {
  const auto place = home_at(settings, home);
  const std::vector<fs::path> files{path, "archived_sessions" / fs::path(path).filename()};
  if (const auto far = FarHome::at(place))
    return Site(settings, io::current_environment(), far->launcher).read(*far, files);
  for (const auto& name : files) {
    const auto file = place.files / name;
    if (fs::is_regular_file(file)) return read_file(file, std::numeric_limits<std::size_t>::max());
  }
  return std::nullopt;
}

void remove_homes(const Settings& settings, const SessionId& session, std::set<std::string> names) {
  names.insert(own_home(session));
  names.insert(own_home(session) + behind(name_of(LauncherKind::bubblewrap)));
  for (const auto& entry : settings.launchers)
    names.insert(own_home(session) + behind(entry.first));
  for (const auto& name : names) {
    if (is_own_home(session, name)) remove_home(settings, name);
  }
}

}  // namespace drover::launch
