#include <drover/io/files.hpp>
#include <drover/io/log.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/launchers.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <ranges>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

constexpr auto engine_deadline = std::chrono::minutes(2);

std::string label(std::string_view key, std::string_view value) {
  return fmt::format("drover.{}={}", key, value);
}

std::string mount(std::string_view type, const std::string& source, const std::string& target,
                  std::string_view more = {}) {
  // The engines read this option as CSV, each in its own way.
  if ((source + target).find_first_of(",\"\n\r") != std::string::npos) {
    throw Failure(ErrorCode::unsupported,
                  fmt::format("a container cannot mount {}: its path has a comma, a quote or a "
                              "line break",
                              target));
  }
  return fmt::format("--mount=type={},source={},target={}{}", type, source, target, more);
}

Strings usual_engine() {
  const auto path = variable(io::current_environment(), "PATH");
  for (const auto folder : std::views::split(path, ':')) {
    if (access((fs::path(std::string_view(folder)) / "podman").c_str(), X_OK) == 0)
      return {"podman"};
  }
  return {"docker"};
}

/// Containers and volumes are found by their labels alone, so no other is ever removed.
///
/// The engine's client runs under no keeper, which would end the processes that the engine leaves
/// to watch its containers. A container ends with its stdin. In case it does not, it has the name
/// of a file that its Drover keeps locked, and the next Drover removes those whose lock is free.
class Container final : public Launcher {
 public:
  Container(const Settings& settings, std::string_view name, LauncherSettings given)
      : settings_(settings),
        given_(std::move(given)),
        owners_(settings.state_dir / "launchers" / ("owners-" + digest(name))) {}
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;

  ~Container() override {
    if (lock_) collect(owners_ / owner_);
  }

  Traits traits() const override {
    return {true, true, given_.workspace == Workspace::folder, std::string(cell_home) + "/.drover"};
  }

  io::Command prefix(const Cell& cell) override {
    refuse_private_paths(cell);
    become_owner();
    const auto volumes = volumes_of(cell);
    if (!volumes.empty()) create_volumes(cell.home, volumes);

    auto arguments = engine();
    arguments.append_range(confined_run());
    arguments.append_range(Strings{
        "--interactive", "--user=1000:1000", "--label=" + label("run", cell.run),
        "--label=" + label("home", cell.home), fmt::format("--env=HOME={}", cell_home),
        fmt::format("--tmpfs=/tmp:rw,exec,nosuid,nodev,mode=1777,size={}m", given_.tmp_mib)});
    if (is_podman()) arguments.append_range(Strings{"--read-only-tmpfs=false", "--detach-keys="});
    // The user's own files are then those of uid 1000.
    if (is_podman() && geteuid() != 0) arguments.emplace_back("--userns=keep-id:uid=1000,gid=1000");
    for (const auto& [name, target] : volumes) arguments.push_back(mount("volume", name, target));
    if (given_.workspace == Workspace::folder) {
      for (const auto& folder : cell.folders) arguments.push_back(mount("bind", folder, folder));
    }
    for (const auto& path : read_only(cell))
      arguments.push_back(mount("bind", path, path, ",readonly"));
    arguments.push_back(given_.image);
    return {std::move(arguments), cell.environment};
  }

  bool end(const std::string& run) override {
    remove_containers(label("run", run));
    return true;
  }

  bool remove(const std::string& home) override {
    remove_containers(label("home", home));
    remove_all({"volume", "ls"}, {"volume", "rm"}, label("home", home));
    return true;
  }

 private:
  Strings engine() const { return given_.command.empty() ? usual_engine() : given_.command; }

  bool is_podman() const {
    return std::ranges::any_of(engine(), [](const fs::path& word) {
      return word.filename().string().starts_with("podman");
    });
  }

  /// Without a log, since stdout has the conversation.
  Strings confined_run() const {
    Strings arguments{"run",
                      "--rm",
                      "--label=" + label("owner", owner_),
                      "--read-only",
                      "--cap-drop=ALL",
                      "--security-opt=no-new-privileges",
                      fmt::format("--pids-limit={}", given_.processes),
                      fmt::format("--cpus={:.3f}", given_.cpus),
                      fmt::format("--memory={}m", given_.memory_mib),
                      fmt::format("--memory-swap={}m", given_.memory_mib),
                      "--log-driver=none",
                      "--no-healthcheck",
                      "--stop-signal=SIGKILL",
                      "--workdir=/",
                      "--entrypoint="};
    if (!given_.network.empty()) arguments.push_back("--network=" + given_.network);
    arguments.append_range(given_.options);
    return arguments;
  }

  std::set<fs::path> read_only(const Cell& cell) const {
    auto paths = cell.read_only;
    for (const auto& folder : given_.mounts) paths.insert(fs::canonical(folder));
    return paths;
  }

  void refuse_private_paths(const Cell& cell) const {
    auto shown = read_only(cell);
    if (given_.workspace == Workspace::folder) shown.insert_range(cell.folders);
    for (const auto& [path, folder] : std::views::cartesian_product(cell.hidden, shown)) {
      if (!io::is_within(path, folder)) continue;
      throw Failure(ErrorCode::unsupported,
                    fmt::format("a container cannot hide {} in {}; move it out of that folder",
                                path.string(), folder.string()));
    }
  }

  /// Their names, and where they are mounted.
  std::map<std::string, std::string> volumes_of(const Cell& cell) const {
    std::map<std::string, std::string> volumes;
    if (!cell.home.empty()) volumes["drover-home-" + cell.home] = cell_home;
    if (given_.workspace == Workspace::volume && !cell.folders.empty())
      volumes["drover-workspace-" + cell.home] = cell.folders.front();
    return volumes;
  }

  /// `run` would make them too, but with no label.
  void create_volumes(const std::string& home, const std::map<std::string, std::string>& volumes) {
    const auto list = [&] { return labelled({"volume", "ls"}, label("home", home)); };
    const auto present = list();
    for (const auto& name : std::views::keys(volumes)) {
      if (std::ranges::contains(present, name)) continue;
      const auto made =
          attempt([&] { return ask({"volume", "create", "--label", label("home", home), name}); });
      // A session's own command may start beside its Codex.
      if (!made.ok() && !std::ranges::contains(list(), name)) throw Failure(made.error());
      // Podman gives a new volume to its first user; Docker leaves it to root.
      if (is_podman()) continue;
      auto arguments = confined_run();
      arguments.append_range(Strings{"--user=0:0", "--cap-add=CHOWN",
                                     mount("volume", name, std::string(cell_home)), given_.image,
                                     "chown", "1000:1000", std::string(cell_home)});
      ask(arguments);
    }
  }

  std::string ask(const Strings& arguments) const {
    io::Command command{engine(), without_keys(io::current_environment(), settings_)};
    command.arguments.append_range(arguments);
    auto finished = io::run_command(command, engine_deadline);
    if (finished.exit.code == 0) return std::move(finished.output);
    throw Failure(ErrorCode::process_exited,
                  fmt::format("`{} {}` {}", command.arguments.front(), arguments.front(),
                              finished.exit.describe()));
  }

  Strings labelled(Strings listing, const std::string& wanted) const {
    listing.append_range(Strings{"--quiet", "--filter", "label=" + wanted});
    const auto output = ask(listing);
    return std::views::split(trim(output), '\n') | std::ranges::to<Strings>();
  }

  /// Only a second look counts: the engine may be removing one by itself just then.
  void remove_all(const Strings& listing, Strings removal, const std::string& wanted) const {
    const auto found = labelled(listing, wanted);
    if (found.empty()) return;
    removal.append_range(found);
    const auto removed = attempt([&] { return ask(removal); });
    if (!removed.ok() && !labelled(listing, wanted).empty()) throw Failure(removed.error());
  }

  void remove_containers(const std::string& wanted) const {
    remove_all({"ps", "--all"}, {"rm", "--force"}, wanted);
  }

  void become_owner() {
    const std::lock_guard guard(mutex_);
    if (lock_) return;
    io::make_private_dir(owners_);
    for (const auto& entry : fs::directory_iterator(owners_)) {
      const io::File file(::open(entry.path().c_str(), O_RDWR | O_CLOEXEC));
      if (flock(file.get(), LOCK_EX | LOCK_NB) == 0) collect(entry);
    }
    // Another Drover may take a file that is not locked yet for a dead one's.
    while (!lock_ || !fs::exists(owners_ / owner_)) lock_ = io::lock_file(owners_ / owner_);
  }

  /// The file goes last, so that what fails is tried again.
  void collect(const fs::path& owner) const {
    const auto removed = attempt([&] {
      remove_containers(label("owner", owner.filename().string()));
      return fs::remove(owner);
    });
    if (!removed.ok()) io::log_debug("cannot collect containers: " + removed.error().message);
  }

  const Settings& settings_;
  LauncherSettings given_;
  fs::path owners_;
  std::string owner_ = random_name();
  std::mutex mutex_;
  std::optional<io::File> lock_;
};

}  // namespace

std::shared_ptr<Launcher> container_launcher(const Settings& settings, std::string_view name,
                                             LauncherSettings given) {
  return std::make_shared<Container>(settings, name, std::move(given));
}

}  // namespace drover::launch
