#include <drover/launch/launchers.hpp>
#include <drover/messages/error.hpp>

#include <fmt/format.h>

namespace drover::launch {
namespace {

using enum LauncherKind;

/// It runs under no keeper, which would end what the prefix shares among its runs, such as the
/// master of SSH connections. It ends with its stdin.
class CommandLauncher final : public Launcher {
 public:
  explicit CommandLauncher(LauncherSettings given) : given_(std::move(given)) {}

  Traits traits() const override {
    return given_.folder.empty() ? Traits{} : Traits{.folder = given_.folder};
  }

  io::Command prefix(const Cell& cell) override { return {given_.command, cell.environment}; }

 private:
  LauncherSettings given_;
};

/// A limit that would have no effect must not pass for one that has.
void check(std::string_view name, const LauncherSettings& given) {
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds)
      throw Failure(ErrorCode::invalid_input, fmt::format("`launchers.{}` {}", name, what));
  };
  const auto kind = given.kind;
  const LauncherSettings usual;
  require(kind.has_value() != (given.own != nullptr), "needs a `kind`");
  require(name != default_launcher || kind == local, "is built in; choose another name");
  require(kind != command || !given.command.empty(), "needs a `command`");
  require(kind != container || !given.image.empty(), "needs an `image`");
  require(!given.image.starts_with('-'), "has an `image` that is an option");
  require(given.cpus > 0, "needs `cpus` above 0");
  require(kind == container ||
              (given.image.empty() && given.workspace == usual.workspace && given.network.empty() &&
               given.processes == usual.processes && given.cpus == usual.cpus &&
               given.memory_mib == usual.memory_mib && given.tmp_mib == usual.tmp_mib),
          "has settings that only the kind `container` takes");
  require(
      kind == container || kind == bubblewrap || (given.options.empty() && given.mounts.empty()),
      "has `options` or `mounts`, which only `bubblewrap` and `container` take");
  require(kind == command || given.folder.empty(), "has a `folder`, which only `command` takes");
  require(given.folder.empty() || given.folder.starts_with('/') || given.folder.starts_with("~/"),
          "needs a `folder` that begins with / or ~/");
  require(kind != local || given.command.empty(), "is `local`, and takes no `command`");
}

}  // namespace

LauncherSettings find_launcher(const Settings& settings, std::string_view name) {
  const auto built_in = name == name_of(local)        ? std::optional(local)
                        : name == name_of(bubblewrap) ? std::optional(bubblewrap)
                                                      : std::nullopt;
  const auto found = settings.launchers.find(name);
  if (found == settings.launchers.end()) {
    if (built_in) return {built_in};
    std::set<std::string_view> names{name_of(local), name_of(bubblewrap)};
    for (const auto& entry : settings.launchers) names.insert(entry.first);
    throw Failure(ErrorCode::invalid_input, fmt::format("there is no launcher `{}`; there are: {}",
                                                        name, fmt::join(names, ", ")));
  }
  auto given = found->second;
  if (!given.kind && !given.own) given.kind = built_in;
  check(name, given);
  return given;
}

std::shared_ptr<Launcher> make_launcher(const Settings& settings, std::string_view name) {
  auto given = find_launcher(settings, name);
  if (given.kind == bubblewrap) return bubblewrap_launcher(settings, std::move(given));
  if (given.kind == container) return container_launcher(settings, name, std::move(given));
  if (given.kind == command) return std::make_shared<CommandLauncher>(std::move(given));
  return given.own;
}

bool has_far_workspace(const Settings& settings, const SessionSettings& session) {
  if (!session.launcher || !settings.launchers.contains(*session.launcher)) return false;
  const auto launcher = make_launcher(settings, *session.launcher);
  return launcher && !launcher->traits().shows_workspace;
}

std::filesystem::path far_spelling(const std::filesystem::path& folder) {
  const auto normal = std::filesystem::absolute(folder).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

}  // namespace drover::launch
