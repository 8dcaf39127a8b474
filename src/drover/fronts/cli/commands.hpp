#pragma once

// Each command gives its exit status, and throws `Failure` for what stops it before it has begun.

#include <drover/engine/engine.hpp>
#include <drover/fronts/cli/setup.hpp>

namespace drover::cli {

inline constexpr int exit_ok = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;

struct RunOptions {
  std::optional<std::string> prompt;
  std::string session;
  std::vector<std::string> images;
  std::string output_schema;
  bool json = false;
};
int run(const CommonOptions& common, const RunOptions& options);

struct BatchOptions {
  std::string tasks;
  std::size_t concurrency = 0;  ///< 0 unless it is given.
  std::string out;
  std::string report;
  std::optional<bool> worktree;
  std::string worktree_dir;
  std::vector<std::string> copy_ignored;
  bool retry_checks = false;
};
int run_batch(const CommonOptions& common, const BatchOptions& options);

struct CleanOptions {
  bool all = false;
  bool force = false;
  bool branches = false;
};
int clean_worktrees(const CommonOptions& common, const CleanOptions& options);

struct SessionsOptions {
  std::string session;
  std::string new_session;  ///< For `fork`.
  std::string turn;
  std::string file;
  std::uint64_t after = 0;
  double days = 0;
  bool follow = false;
  bool json = false;
};

using SessionsCommand = int(Engine& engine, const Setup& setup, const SessionsOptions& options);
SessionsCommand list_sessions, show_session, print_events, cancel_session, fork_session,
    compact_session, export_session, import_session, destroy_session, prune_sessions;

struct ServeOptions {
  bool secrets_on_stdin = false;
};
int serve(const CommonOptions& common, const ServeOptions& options);

/// Null unless `cluster.url` is set.
std::shared_ptr<Gateway> gateway_for(const Settings& settings);

int work(const CommonOptions& common, std::size_t concurrency);

struct AcpOptions {
  std::optional<std::string> codex_home;
  std::optional<std::string> mode;
  std::optional<std::string> approval_policy;
};
int serve_acp(const CommonOptions& common, const AcpOptions& options);

struct InstallOptions {
  std::string version;
  std::string platform;
  std::string from;
};
int install(const CommonOptions& common, const InstallOptions& options);

struct DoctorOptions {
  bool calls_model = false;
  bool json = false;
};
int doctor(const CommonOptions& common, const DoctorOptions& options);

struct TemplateOptions {
  std::string drover_url;
  std::string drover_file;
  std::string drover_sha512;
  std::string codex_url;
};
int print_template(const TemplateOptions& options);

int list_models(const CommonOptions& common, bool as_json);

struct BenchOptions {
  std::size_t sessions = 32;
  std::size_t turns = 3;
  std::size_t deltas = 50;
  std::size_t concurrency = 16;
  bool scripted_codex = false;
  bool dedicated = false;
  bool json = false;
};
int bench(const CommonOptions& common, const BenchOptions& options);

struct MockModelOptions {
  std::string listen = "127.0.0.1:0";
  std::size_t deltas = 1;
  std::string tls_certificate;
  std::string tls_key;
};
int mock_model(const MockModelOptions& options);

}  // namespace drover::cli
