#pragma once

#include <drover/codex/multiplexer.hpp>

namespace drover::codex {

/// Readies a Codex for a session that has yet to come. The model hears nothing of it.
class Warmup {
 public:
  struct Plan {
    std::optional<RawJson> thread;  ///< The params of the `thread/start` that is expected.
    bool on_disk = false;           ///< Of the session's thread.
  };

  /// Both leases must be unused. The first holds the session's thread until `hand_over`.
  Warmup(Multiplexer& wire, Plan plan, Lease keeping, Lease rehearsing);

  /// Does what Codex would otherwise do in the session's first turn. It stores the session's
  /// thread; with none to store, it runs a turn on a thread and a provider that lead nowhere.
  void rehearse();

  /// Takes the place of attaching the session's lease.
  void hand_over(Lease lease);

  /// Whether this answers the request, which Codex must then not get.
  bool takes(Lease lease, const std::string& id, const Request& request);

  /// Takes what is its own out of a delivery.
  void sift(Lease lease, std::vector<Message>& messages);

  /// What the session may have now.
  std::vector<Message> take_messages();

  bool was_refused() const { return started_ && started_->kind == Message::Kind::error; }

 private:
  void go_on_rehearsing(const Message& message);

  Multiplexer& wire_;
  Plan plan_;
  Lease keeping_;
  Lease rehearsing_;
  bool handed_over_ = false;
  bool priming_ = false;
  std::string rehearsal_;  ///< Its thread.
  std::string asked_as_;   ///< The id of the session's `thread/start`.
  std::optional<Message> started_;
  std::vector<Message> early_;  ///< Such as warnings about the settings.
};

}  // namespace drover::codex
