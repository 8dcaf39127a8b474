#include <drover/actors/watchdog.hpp>
#include <drover/io/passage.hpp>

#include <fmt/core.h>

namespace drover {

Watchdog::Watchdog(Self& self, SessionHandle session, Hooks hooks)
    : self_(self), session_(std::move(session)), hooks_(std::move(hooks)) {}

void Watchdog::start() {
  running_ = true;
  probed_silence_.reset();
  progress();
  check();
}

void Watchdog::stop() {
  running_ = false;
  timer_ = {};
  probe_deadline_ = {};
}

void Watchdog::check() {
  const auto& timeouts = session_->services.settings.timeouts;
  // The probe gets the last quarter of the time.
  const auto patience = timeouts.unreachable - timeouts.unreachable / 4;
  if (self_.now() - last_progress_ >= patience) hooks_.on_silence();
  if (hooks_.is_busy()) progress();
  const auto silence = std::chrono::floor<Duration>(self_.now() - last_progress_);
  if (silence >= timeouts.stall) {
    return hooks_.on_failure({ErrorCode::stalled, fmt::format("the turn made no progress for {} s",
                                                              silence.count() / 1000)});
  }
  if (silence >= patience && probed_silence_ != last_progress_) probe();
  const auto wait = silence < patience ? patience - silence : patience;
  timer_ = self_.after(std::min(wait, timeouts.stall - silence), [this] { check(); });
}

void Watchdog::probe() {
  probed_silence_ = last_progress_;
  const auto deadline = session_->services.settings.timeouts.unreachable / 4;
  probe_deadline_ =
      self_.after(deadline, [this, since = last_progress_] { on_probed(since, false); });
  self_.offload(
      session_->services.blocking,
      [session = session_, deadline] {
        const auto choices = session->choices.get();
        // What this machine cannot reach, the place behind a launcher may.
        if (!choices->is_local && !io::is_loopback_url(choices->provider.base_url)) return true;
        return session->services.provisioner.is_reachable(choices->provider, deadline);
      },
      [this, since = last_progress_](Result<bool> reachable) {
        on_probed(since, !reachable.ok() || reachable.value());
      });
}

void Watchdog::on_probed(Time silent_since, bool reachable) {
  if (!running_ || probed_silence_ != silent_since) return;
  probe_deadline_ = {};
  if (reachable || last_progress_ != silent_since) return;
  const auto url = session_->choices.get()->provider.base_url;
  hooks_.on_failure(
      {ErrorCode::connection_failed,
       fmt::format("cannot connect to {}", url.empty() ? "the model's endpoint" : url)});
}

}  // namespace drover
