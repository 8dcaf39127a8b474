#pragma once

// What a Codex that is started ahead of its session needs on disk.

#include <drover/codex/thread_config.hpp>
#include <drover/io/files.hpp>

namespace drover::launch {

/// Digests of the files that Codex reads by itself. A spare is stale once they change.
struct SpareInputs {
  std::string process;
  std::optional<std::string> thread{};  ///< Nothing if they are not all known.
};

SpareInputs spare_inputs(const Settings& settings, const Environment& environment,
                         const codex::Choices& choices, bool reaches_out);

/// A home that is nobody's yet. Unless it is claimed, it goes with this object, or with
/// `sweep_spare_homes` if the process dies first.
class SpareHome {
 public:
  /// Touches nothing on disk. `settings` must outlive it.
  explicit SpareHome(const Settings& settings);
  SpareHome(const SpareHome&) = delete;
  SpareHome& operator=(const SpareHome&) = delete;
  ~SpareHome();

  const std::string& name() const { return name_; }

  /// Comes before anything is put into the home.
  void reserve();

  /// From now on it is the home called `own`. Throws if there is one already.
  void claim(const std::string& own);

 private:
  const Settings& settings_;
  std::string name_;
  std::optional<io::File> ticket_;  ///< Locked for as long as the home is a spare.
};

/// Removes those that a dead Drover has left behind one launcher, or by default on this machine:
/// nobody is to wait for a place that they do not use.
void sweep_spare_homes(const Settings& settings, std::string_view launcher = {});

}  // namespace drover::launch
