#pragma once

#include <drover/messages/tools.hpp>

#include <filesystem>

namespace drover {

/// How a front or a worker reaches the other machines.
struct ClusterSettings {
  std::string url{};            ///< Of NATS servers, with commas between. Empty on one machine.
  std::string name = "drover";  ///< Clusters with different names share nothing.
  std::filesystem::path credentials{};  ///< A NATS `.creds` file.
  std::string user{};
  std::string password_env{};
  std::string token_env{};
  std::filesystem::path tls_ca{};
  std::filesystem::path tls_certificate{};
  std::filesystem::path tls_key{};
  std::optional<std::size_t> replicas{};  ///< Of new streams: by default 3, or 1 on a lone server.

  // For a worker.
  Duration lease = std::chrono::seconds(15);
  Duration drain = std::chrono::seconds(20);
  Duration retention = std::chrono::days(30);  ///< Of a session that is not used.
  std::filesystem::path workspace_dir{};       ///< Where repositories are checked out.
};

}  // namespace drover
