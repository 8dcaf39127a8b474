#pragma once

#include <drover/engine.hpp>

#include <support/checks.hpp>

#include <mutex>

namespace drover::test {

/// Only a test that is failing waits this long.
inline constexpr Duration patience = 120s;

/// Waits for what another process does, which no virtual clock can drive.
bool eventually(const std::function<bool()>& holds, Duration limit = patience);

/// The running processes that have `text` in their arguments, or in their environment.
std::vector<int> processes_with(std::string_view text, const char* file = "cmdline");

/// The app-servers and runs of `codex exec` whose homes lie in `state`.
std::vector<int> codex_processes(const fs::path& state);

/// Kills those, of which there must be one at least.
void kill_codex(const fs::path& state);

/// A command that runs for ever, and can be told from every other.
class Sleeper {
 public:
  std::string command() const { return "sleep " + seconds_; }
  std::size_t count() const;

 private:
  std::string seconds_ = fmt::format("900.{}", std::random_device()());
};

/// Follows a session from its first event.
class Recorder {
 public:
  explicit Recorder(Session& session);

  Events events() const;

  /// Waits until so many events have this type.
  void await(std::string_view type, std::size_t count = 1) const;

 private:
  struct Seen {
    std::mutex mutex;
    Events events;
  };

  std::shared_ptr<Seen> seen_ = std::make_shared<Seen>();
};

}  // namespace drover::test
