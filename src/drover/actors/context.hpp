#pragma once

#include <drover/actors/self.hpp>
#include <drover/codex/thread_config.hpp>
#include <drover/io/journal.hpp>
#include <drover/launch/provisioner.hpp>
#include <drover/messages/secrets.hpp>

#include <atomic>
#include <mutex>

namespace drover {

/// Where a supervised actor is found now. Copies stay valid across its restarts.
class Address {
 public:
  /// Empty while it does not run.
  caf::actor get() const {
    const std::lock_guard lock(slot_->mutex);
    return slot_->actor;
  }

  /// For its supervisor.
  void set(caf::actor actor) const {
    const std::lock_guard lock(slot_->mutex);
    slot_->actor.swap(actor);
  }

  operator caf::actor() const { return get(); }

 private:
  struct Slot {
    std::mutex mutex;
    caf::actor actor;
  };

  std::shared_ptr<Slot> slot_ = std::make_shared<Slot>();
};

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
  Address pool{};
  mutable std::atomic<std::uint64_t> last_lease{};
};

/// What the children of one session know.
struct SessionContext {
  const Services& services;
  SessionId id;
  codex::Choices choices;
  io::SessionKey key;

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
