#pragma once

#include <drover/cluster/checkout.hpp>
#include <drover/cluster/node.hpp>

#include <set>

namespace drover::cluster {

/// Takes sessions into a worker's engine and lets them go. Calls block, and those for one session
/// come one at a time.
class Holdings {
 public:
  Holdings(JetStream& streams, SessionLog& log, Replica& replica, const LocalEngine& engine);

  bool has(const SessionId& session) const;
  std::vector<SessionId> sessions() const;

  /// Nothing if another worker has it, or its fetch was stopped.
  std::optional<SessionOpened> adopt(Adopt order);

  // These two do not block, and may come at any time. The second holds for good.
  void stop_fetching(const SessionId& session);
  void stop_fetching();

  void update(UpdateSession command);

  /// Stores the files of its checkout, if calls may have changed them and have ended.
  void save_step(const SessionId& session);

  RawJson patch(const SessionId& session) const;

  bool has_checkout(const SessionId& session) const { return checkout_of(session) != nullptr; }

  /// Closes it, unless the engine has, and leaves it to any worker.
  void release(const SessionId& session);
  void destroy(const SessionId& session);

 private:
  void check(const Adopt& order) const;
  void hide(const std::vector<std::filesystem::path>& paths) const;
  std::optional<SessionOpened> attach(const Adopt& order);
  SessionOpened open(Adopt order, bool was_lost);
  void furnish(const SessionId& session, SessionSettings& settings);
  void save(const SessionId& session, std::uint64_t seq);
  void tell_of_loss(const SessionId& session);
  SessionSettings stored_settings(const SessionId& session) const;
  std::shared_ptr<const Checkout> checkout_of(const SessionId& session) const;
  void drop(const SessionId& session);

  JetStream& streams_;
  SessionLog& log_;
  Replica& replica_;
  const LocalEngine& engine_;
  Secrets secrets_;
  mutable std::mutex mutex_;
  std::optional<Scratch> checkouts_;
  std::map<SessionId, std::shared_ptr<const Checkout>> held_;
  std::set<SessionId> fetching_;
  bool may_fetch_ = true;
};

}  // namespace drover::cluster
