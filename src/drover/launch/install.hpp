#pragma once

#include <drover/messages/settings.hpp>

namespace drover::launch {

struct InstallRequest {
  std::filesystem::path data_dir;
  std::string version;
  std::string platform{};           ///< Empty for this machine's.
  std::filesystem::path tarball{};  ///< Empty to fetch it with `npm pack`.
};

/// Where that Codex is once it is installed. Throws `unsupported` unless its package is pinned.
std::filesystem::path installed_codex(const InstallRequest& request);

/// Installs a pinned Codex unless it is there, and gives its binary. Nothing is unpacked before
/// its hash is checked, and nobody sees half an installation. Throws `install_failed`.
std::filesystem::path install_codex(const InstallRequest& request);

}  // namespace drover::launch
