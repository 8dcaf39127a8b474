#pragma once

#include <drover/actors/self.hpp>
#include <drover/codex/thread_config.hpp>
#include <drover/io/journal.hpp>
#include <drover/io/relay.hpp>
#include <drover/launch/provisioner.hpp>
#include <drover/messages/observer.hpp>
#include <drover/messages/secrets.hpp>

#include <atomic>
#include <mutex>

namespace drover {

/// A value that one actor replaces and any thread reads. Copies share it.
template <class T>
class Slot {
 public:
  T get() const {
    const std::lock_guard lock(shared_->mutex);
    return shared_->value;
  }

  void set(T value) const {
    const std::lock_guard lock(shared_->mutex);
    std::swap(shared_->value, value);
  }

  operator T() const { return get(); }

 private:
  struct Shared {
    std::mutex mutex;
    T value;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

/// Where a supervised actor is found now, across its restarts. Empty while it does not run.
using Address = Slot<caf::actor>;

using SharedChoices = std::shared_ptr<const codex::Choices>;

/// All that actors may use of the world. It outlives them.
struct Services {
  Settings settings;  ///< With its folders chosen.
  Environment environment;
  Secrets secrets;
  io::Journal& journal;
  launch::Provisioner& provisioner;
  io::Launcher launcher;
  io::Executor blocking;   ///< For Drover's own work that may block.
  io::Executor user_code;  ///< For host tools and callbacks, which may block for long.
  io::Claimant claimant{};
  io::Relay* relay = nullptr;
  Observer* observer = nullptr;
  bool is_in_cluster = false;  ///< A session's `cwd` is then a checkout of its `repository`.
  Address supervisor{};
  Address pool{};
  Address records{};
  Address dispatcher{};
  Address treasurer{};
  /// The bytes that programs could still take. Without it, memory holds no turn back.
  std::function<std::size_t()> free_memory{};
  mutable std::atomic<std::uint64_t> last_lease{};
  /// The engine is stopping, and leaves its unfinished turns to its next start.
  std::atomic<bool> suspending{};
};

/// Calls `then` inside the actor with what `work` makes of all that the journal has committed.
template <class Work, class Then>
void read_journal(Self& self, const Services& services, Work work, Then then) {
  self.offload(
      services.blocking,
      [journal = &services.journal, work = std::move(work)] { return journal->read(work); },
      std::move(then));
}

/// What the children of one session know.
struct SessionContext {
  const Services& services;
  SessionId id;
  io::SessionKey key{};
  Slot<SharedChoices> choices{};  ///< They change only between turns.

  // The built-in children.
  Address stream{};
  Address process{};
  Address rpc{};
  Address thread{};
  Address receipts{};
  Address turn{};
};

using SessionHandle = std::shared_ptr<const SessionContext>;

}  // namespace drover
