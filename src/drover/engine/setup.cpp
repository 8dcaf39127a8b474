#include <drover/engine/engine.hpp>
#include <drover/io/process.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/install.hpp>
#include <drover/launch/provisioner.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

namespace drover {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_config_bytes = 16U << 20U;

}  // namespace

Settings load_settings(const fs::path& config_file) {
  const auto tree = parse_toml(read_file(config_file, max_config_bytes), config_file.string());
  Settings settings{.config_file = fs::absolute(config_file)};
  try {
    read_settings(tree, settings.config_file.parent_path(), settings);
  } catch (const Failure& failure) {
    throw Failure(failure.error().code, config_file.string() + ": " + failure.what());
  }
  return settings;
}

Settings load_settings() {
  const auto file = launch::default_config_file(io::current_environment());
  std::error_code unreadable;
  return fs::exists(file, unreadable) || unreadable ? load_settings(file) : Settings{};
}

fs::path install_codex(const Settings& settings, const std::string& platform,
                       const fs::path& tarball) {
  auto installed = launch::with_folders(settings, io::current_environment());
  installed.codex.path =
      launch::install_codex({installed.data_dir, settings.codex.version, platform, tarball});
  // With its kit made, the folder need not be written to again.
  if (platform.empty()) launch::local_provisioner(installed, io::current_environment())->ready();
  return installed.codex.path;
}

}  // namespace drover
