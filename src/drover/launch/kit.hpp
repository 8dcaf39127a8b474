#pragma once

#include <drover/io/process.hpp>

namespace drover::launch {

/// Where one Codex keeps its files, and its databases. The two may be one folder.
struct Home {
  std::filesystem::path files;
  std::filesystem::path databases;
};

struct ExecTraits {
  std::string version;  ///< Empty if Codex does not say.
  bool resumes = false;
};

/// What all homes of one Codex binary share, made once and kept beside the installations:
///
///     bin/       Codex's helpers, where commands can see them: its own links are in the home
///     skills/    its bundled skills, unpacked once: processes that race to do so damage them
///     template/  its databases, already migrated
///     models.json, models-direct.json  its catalog as it is, and without code mode
///     shim       see `sandbox_shim.cpp`
///     keeper     see `io/keeper.cpp`
class Kit {
 public:
  /// Runs Codex once, in `environment`, unless the kit exists.
  Kit(std::filesystem::path binary, const std::filesystem::path& data_dir,
      const Environment& environment);

  /// Whether this is Codex itself, in its package, and not a launcher that needs `PATH`.
  bool is_native() const;

  /// The folder around `bin/codex`, if it is native.
  std::filesystem::path package() const;

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path helpers() const { return folder_ / "bin"; }

  std::filesystem::path keeper() const { return folder_ / "keeper"; }
  std::filesystem::path catalog(bool with_code_mode) const {
    return folder_ / (with_code_mode ? "models.json" : "models-direct.json");
  }

  /// Creates a home unless it exists, and writes its settings, if any. Several processes may do so
  /// at once.
  void furnish(const Home& home, const std::optional<std::string>& config) const;

  io::Command app_server(const Home& home, Environment environment) const;

  /// The same for `codex exec`, before the arguments of one run.
  io::Command exec(const Home& home, Environment environment) const;

  /// Runs Codex twice to ask.
  ExecTraits exec_traits(const Environment& environment) const;

  /// Puts the shim in place of the sandbox link that a running Codex has made in `home`, and tells
  /// whether there was one.
  bool install_shim(const std::filesystem::path& home) const;

 private:
  void build(const Environment& environment) const;
  bool first_run_as_exec(const Home& home, const Environment& environment) const;
  void settle_in(const std::filesystem::path& home) const;
  void link_helpers(const std::filesystem::path& native) const;

  std::filesystem::path binary_;
  std::filesystem::path folder_;
};

}  // namespace drover::launch
