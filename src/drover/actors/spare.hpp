#pragma once

#include <drover/actors/protocol.hpp>
#include <drover/codex/warmup.hpp>

namespace drover {

/// The part of a host that is started ahead of its session: it warms Codex up, and gives the
/// session its home and its thread.
class Spare {
 public:
  /// `on_change` is called when there are effects to take, or when the host is of no use.
  Spare(Self& self, const Services& services, codex::Multiplexer& wire, const SpareRecipe& recipe,
        std::function<void(const std::optional<Error>&)> on_change);
  Spare(const Spare&) = delete;
  Spare& operator=(const Spare&) = delete;
  ~Spare();

  const std::shared_ptr<launch::SpareHome>& home() const { return home_; }

  /// Codex takes requests now.
  void on_open();

  bool is_taken() const { return session_.has_value(); }
  void hand_over(const Attach& attach);

  /// Whether this sees to the request, so that the host must not.
  bool takes(SendRequest& send);

  /// The multiplexer's, with only what is the session's to deliver.
  codex::Multiplexer::Effects take_effects();

 private:
  void claim_home();

  Self& self_;
  const Services& services_;
  codex::Multiplexer& wire_;
  std::function<void(const std::optional<Error>&)> on_change_;
  std::shared_ptr<launch::SpareHome> home_;
  codex::Warmup warmup_;
  bool may_rehearse_;
  bool open_ = false;
  bool claimed_ = false;
  std::optional<Attach> session_;
  /// Until the home is the session's, since nothing of the session may be in one that is swept.
  std::vector<SendRequest> held_;
  Timer rehearsal_;
};

}  // namespace drover
