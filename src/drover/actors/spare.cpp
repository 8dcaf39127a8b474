#include <drover/actors/spare.hpp>

namespace drover {
namespace {

/// A rehearsal costs about as much as a turn, so it is only for a spare that nobody is waiting for.
constexpr Duration rehearsal_delay = std::chrono::milliseconds(300);

codex::Warmup::Plan plan_of(const SpareRecipe& recipe) {
  return {recipe.thread.empty() ? std::nullopt : std::optional(RawJson{recipe.thread}),
          recipe.on_disk};
}

}  // namespace

Spare::Spare(Self& self, const Services& services, codex::Multiplexer& wire,
             const SpareRecipe& recipe, std::function<void(const std::optional<Error>&)> on_change)
    : self_(self),
      services_(services),
      wire_(wire),
      on_change_(std::move(on_change)),
      home_(std::make_shared<launch::SpareHome>(services.settings)),
      warmup_(wire, plan_of(recipe), codex::Lease{++services.last_lease},
              codex::Lease{++services.last_lease}),
      may_rehearse_(!recipe.spec.reaches_out) {}

Spare::~Spare() {
  if (!claimed_) services_.blocking([home = std::move(home_)]() mutable { home.reset(); });
}

void Spare::on_open() {
  open_ = true;
  if (session_) return claim_home();
  if (!may_rehearse_) return;
  rehearsal_ = self_.after(rehearsal_delay, [this] {
    warmup_.rehearse();
    on_change_({});
  });
}

void Spare::hand_over(const Attach& attach) {
  session_ = attach;
  rehearsal_ = {};
  warmup_.hand_over(attach.lease);
  if (open_) claim_home();
}

void Spare::claim_home() {
  self_.offload(
      services_.blocking, [home = home_, own = session_->home] { return home->claim(own), Done{}; },
      [this](const Result<Done>& claimed) {
        // The session then starts a process of its own, which shows the cause if it lasts.
        if (!claimed.ok())
          return on_change_(Error{ErrorCode::process_exited, claimed.error().message});
        claimed_ = true;
        for (auto& send : std::exchange(held_, {})) {
          if (!takes(send)) wire_.call(send.lease, std::move(send.id), std::move(send.request));
        }
        on_change_({});
      });
}

bool Spare::takes(SendRequest& send) {
  if (claimed_) return warmup_.takes(send.lease, send.id, send.request);
  held_.push_back(std::move(send));
  return true;
}

codex::Multiplexer::Effects Spare::take_effects() {
  auto effects = wire_.take_effects();
  for (auto& [lease, messages] : effects.deliveries) warmup_.sift(lease, messages);
  effects.output += wire_.take_effects().output;
  if (session_) {
    const auto kept = warmup_.take_messages();
    auto& messages = effects.deliveries[session_->lease];
    messages.insert(messages.begin(), kept.begin(), kept.end());
  } else if (warmup_.was_refused()) {
    effects.fatal = {ErrorCode::process_exited, "Codex refused a spare's thread"};
  }
  std::erase_if(effects.deliveries, [](const auto& entry) { return entry.second.empty(); });
  return effects;
}

}  // namespace drover
