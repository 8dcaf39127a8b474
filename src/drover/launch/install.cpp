#include <drover/codex/releases.hpp>
#include <drover/io/archive.hpp>
#include <drover/io/log.hpp>
#include <drover/io/process.hpp>
#include <drover/launch/install.hpp>
#include <drover/messages/error.hpp>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <set>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

#ifdef __aarch64__
constexpr std::string_view own_platform = "linux-arm64";
#else
constexpr std::string_view own_platform = "linux-x64";
#endif

constexpr std::string_view stage_prefix = ".staging-";
constexpr auto download_deadline = std::chrono::minutes(20);

const codex::Release& find_release(const InstallRequest& request) {
  const std::string_view platform = request.platform.empty() ? own_platform : request.platform;
  std::set<std::string_view> versions;
  std::set<std::string_view> platforms;
  for (const auto& release : codex::releases) {
    if (release.version == request.version && release.platform == platform) return release;
    versions.insert(release.version);
    platforms.insert(release.platform);
  }
  throw Failure(ErrorCode::unsupported,
                fmt::format("Drover cannot install Codex {} for {}. It pins {} for {}; use --codex "
                            "PATH for any other",
                            request.version, platform, fmt::join(versions, ", "),
                            fmt::join(platforms, ", ")));
}

std::string name_of(const codex::Release& release) {
  return fmt::format("{}-{}", release.version, release.platform);
}

fs::path only_entry(const fs::path& folder) {
  const fs::directory_iterator entry(folder);
  if (entry == fs::directory_iterator{}) {
    throw Failure(ErrorCode::install_failed, fmt::format("{} is empty", folder.string()));
  }
  return entry->path();
}

/// npm runs in the empty stage, so the user's registry settings apply and no repository's do.
fs::path download(const codex::Release& release, const fs::path& stage) {
  const auto package = "@openai/codex@" + name_of(release);
  auto finished = attempt([&] {
    return io::run_command(
        {{"npm", "pack", "--ignore-scripts", "--loglevel=error", "--prefix", stage, package},
         io::current_environment(),
         stage},
        download_deadline);
  });
  if (finished.ok() && finished.value().exit.code == 0) return only_entry(stage);
  throw Failure(ErrorCode::install_failed,
                fmt::format("cannot fetch {} ({}). Fix npm, or get the tarball elsewhere and run "
                            "`drover install --from FILE`",
                            package,
                            finished.ok() ? "npm " + finished.value().exit.describe()
                                          : finished.error().message));
}

void stage_and_publish(const InstallRequest& request, const fs::path& folder) {
  const auto& release = find_release(request);
  const io::TempDir stage(folder.parent_path(), stage_prefix);
  const auto path = request.tarball.empty() ? download(release, stage.path()) : request.tarball;
  // One descriptor for both steps: what is unpacked is what was checked.
  const io::File tarball(path, O_RDONLY);
  if (const auto found = io::sha512(tarball); found != release.sha512) {
    throw Failure(ErrorCode::install_failed,
                  fmt::format("{} is not the package of Codex {}: its SHA-512 is {}, not {}",
                              path.filename().string(), name_of(release), found, release.sha512));
  }
  io::unpack(tarball, stage.path());
  // A power cut must not leave the name in place without the content.
  if (syncfs(io::File(stage.path(), O_RDONLY).get()) != 0) io::throw_errno(stage.path());
  fs::remove_all(folder);
  fs::rename(only_entry(stage.path() / "package/vendor"), folder);
}

}  // namespace

fs::path installed_codex(const InstallRequest& request) {
  return request.data_dir / name_of(find_release(request)) / "bin/codex";
}

fs::path install_codex(const InstallRequest& request) {
  auto binary = installed_codex(request);
  if (fs::exists(binary)) return binary;
  try {
    fs::create_directories(request.data_dir);
    const auto lock = io::lock_file(request.data_dir / "install.lock");
    if (fs::exists(binary)) return binary;
    for (const auto& entry : fs::directory_iterator(request.data_dir)) {
      if (entry.path().filename().string().starts_with(stage_prefix)) fs::remove_all(entry);
    }
    const auto folder = binary.parent_path().parent_path();
    io::log_info(fmt::format("installing Codex {} in {}", request.version, folder.string()));
    stage_and_publish(request, folder);
    return binary;
  } catch (const fs::filesystem_error&) {
    throw Failure(ErrorCode::install_failed, "cannot install Codex: " + current_error().message);
  }
}

}  // namespace drover::launch
