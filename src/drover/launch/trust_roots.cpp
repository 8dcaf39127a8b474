#include <drover/io/files.hpp>
#include <drover/io/network.hpp>
#include <drover/launch/trust_roots.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

constexpr auto handshake_deadline = std::chrono::seconds(2);
constexpr std::size_t max_bundle_bytes = 64U << 20U;

}  // namespace

std::optional<fs::path> TrustRoots::narrow(const io::Url& url) {
  const std::lock_guard lock(mutex_);
  auto file = file_for(url);
  if (fs::is_regular_file(fs::symlink_status(file))) return file;
  if (unverified_.contains(file) || !fs::is_regular_file(bundle_)) return std::nullopt;
  const auto root = find_root(url);
  if (!root) {
    unverified_.insert(file);
    return std::nullopt;
  }
  io::make_private_dir(folder_);
  io::replace_file(file, *root);
  return file;
}

void TrustRoots::widen(const io::Url& url) const {
  if (const auto file = file_for(url); fs::exists(file)) io::replace_symlink(file, bundle_);
}

/// The name follows the bundle, so a root that the system drops is not used again.
fs::path TrustRoots::file_for(const io::Url& url) const {
  const auto server = url.tls ? fmt::format("{}:{}", url.host, url.port) : "";
  return folder_ / (digest(server + io::file_identity(bundle_)) + ".pem");
}

std::optional<std::string> TrustRoots::find_root(const io::Url& url) const {
  if (url.tls) return io::verified_root(url, bundle_, handshake_deadline);
  // Plain HTTP needs no root, but Codex refuses an empty file.
  constexpr std::string_view last_line = "-----END CERTIFICATE-----";
  const auto bundle = read_file(bundle_, max_bundle_bytes);
  const auto end = bundle.find(last_line);
  if (end == std::string::npos) return std::nullopt;
  return bundle.substr(0, end + last_line.size()) + '\n';
}

}  // namespace drover::launch
