#include <drover/actors/turn_runner.hpp>

#include <drover/messages/backends.hpp>

namespace drover {

/// Codex ends a turn within milliseconds of its answer. Text that only looked like one is followed
/// by tool calls, of which some have no notification.
constexpr Duration answer_grace{1000};

/// Waits for leave to open the thread, or if that is open to give Codex `work_`.
void TurnRunner::queue() {
  enter(Phase::queued);
  // The loss of the lease asks again.
  if (letting_go_) return;
  const bool has_thread = link_.state() == ThreadLink::State::open;
  clearance_.ask(has_thread);
  backoff_ = has_thread ? self_.after(session_->services.settings.timeouts.idle,
                                      in_this_phase([this] { let_go(); }))
                        : Timer();
}

/// Gives up the thread of a turn that waits.
void TurnRunner::let_go() {
  letting_go_ = true;
  link_.release();
}

void TurnRunner::receive(const Dispatched& answer) {
  if (phase_ != Phase::queued || letting_go_ || !clearance_.is_current(answer)) return;
  if (const auto* wait = std::get_if<fleet::MustWait>(&answer.order))
    return publish(*session_, turn_.id, pause_notice(wait->endpoint, wait->cause));
  if (const auto* refusal = std::get_if<fleet::MustFail>(&answer.order))
    return finish(failed_turn(refusal->error));

  backoff_ = {};
  if (!std::exchange(progress_.has_started, true)) publish(*session_, turn_.id, TurnStarted{});
  const auto* place = std::get_if<fleet::MayOpen>(&answer.order);
  if (place == nullptr) return start();
  if (auto notice = clearance_.move_to(place->endpoint))
    publish(*session_, turn_.id, std::move(*notice));
  if (link_.state() != ThreadLink::State::closed) return let_go();
  enter(Phase::opening);
  open_link();
}

/// Tells whether the turn goes on although the endpoint has failed it.
bool TurnRunner::try_again(const Error& error) {
  if (turn_.cancelled || exceeded_) return false;
  auto notice = clearance_.retry_after(error);
  if (!notice) return false;
  publish(*session_, turn_.id, std::move(*notice));
  watchdog_.stop();
  meter_.stop();
  steering_.take_back();
  if (clearance_.prompt_taken() && !turn_.work.compaction)
    work_ = {.output_schema = turn_.work.output_schema};
  // Opening the thread anew settles what broke off, and `codex exec` can go on in no other way.
  const bool reopens =
      clearance_.text_broke_off() || backend_of(session_->choices.get()->given) == Backend::exec;
  if (reopens && link_.state() == ThreadLink::State::open) {
    clearance_.stand_aside();
    let_go();
  }
  queue();
  return true;
}

void TurnRunner::receive(const OverBudget& news) {
  if (!meter_.concerns(news)) return;
  // A subagent has outlived its turn.
  if (phase_ == Phase::idle) return link_.release();
  if (turn_.cancelled || phase_ >= Phase::releasing) return;
  if (!std::exchange(exceeded_, news.error))
    backoff_ = self_.after(answer_grace, in_this_phase([this] { cancel(); }));
  enforce_budget();
}

/// An answer that has been paid for is not cut off.
void TurnRunner::enforce_budget() {
  if (exceeded_ && (!meter_.has_answer() || phase_ != Phase::running)) cancel();
}

/// Ends a turn that Codex is not to be given.
void TurnRunner::refuse(const Error& error) {
  finish({.status = error.code == ErrorCode::budget_exceeded ? TurnStatus::interrupted
                                                             : TurnStatus::failed,
          .error = error});
}

}  // namespace drover
