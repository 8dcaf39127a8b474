#pragma once

#include <drover/batch/task_queue.hpp>
#include <drover/messages/settings.hpp>

namespace drover::batch {

/// What lets a batch that was cut off find its sessions again. A batch is known by its results
/// file; without one, nothing can take its work up.
class Identity {
 public:
  Identity(const Settings& settings, const std::filesystem::path& results);

  /// See `Settings::owner`.
  const std::string& owner() const { return owner_; }

  /// See `SessionSettings::batch`. It is the same in every run with these results.
  const std::string& name() const { return name_; }

  /// Goes on with the run that was cut off, if there is one and `results_exist`.
  void begin(bool results_exist);

  bool goes_on() const { return goes_on_; }

  /// The next run starts with new sessions.
  void end() const;

  /// Each `attempt` has a session of its own, and so has each repeat of one that failed.
  std::string session_for(const QueuedTask& task, std::size_t attempt) const;

 private:
  std::string owner_;
  std::filesystem::path file_;  ///< Holds `run_` for as long as the run is not over.
  std::string run_;
  std::string name_;
  bool goes_on_ = false;
};

}  // namespace drover::batch
