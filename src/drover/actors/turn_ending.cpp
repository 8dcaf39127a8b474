#include <drover/actors/turn_runner.hpp>

#include <drover/history/recall.hpp>
#include <drover/messages/schema.hpp>

#include <utility>

namespace drover {

/// The turn ends once all that runs on its lease has.
void TurnRunner::end_with_lease(TurnFinished outcome) {
  enter(Phase::releasing);
  watchdog_.stop();
  outcome_ = std::move(outcome);
  link_.release();
}

void TurnRunner::finish(TurnFinished outcome) {
  enter(Phase::finishing);
  watchdog_.stop();
  cancel_deadline_ = {};
  backoff_ = {};
  steering_.end(false);
  fences_.drop();
  requests_.forget();
  parking_ = letting_go_ = false;
  meter_.stop();
  outcome_ = std::move(outcome);
  add_usage(outcome_.usage, progress_.usage);
  outcome_.cost = meter_.cost(outcome_.usage);
  const auto exceeded = std::exchange(exceeded_, {});
  if (outcome_.status == TurnStatus::interrupted && !outcome_.error) outcome_.error = exceeded;
  self_.ask(session_->receipts, SettleTools{}, [this](const auto&) { complete_outcome(); });
}

/// Checks the answer against its schema, or reads the summary that Codex puts in no message.
void TurnRunner::complete_outcome() {
  const bool needs_summary = turn_.work.compaction && outcome_.text.empty();
  if (outcome_.status != TurnStatus::completed || (!turn_.work.output_schema && !needs_summary))
    return conclude();
  self_.offload(
      session_->services.blocking,
      [session = session_, schema = turn_.work.output_schema, outcome = outcome_,
       codex_turn = codex_turn_] {
        auto completed = outcome;
        const auto& services = session->services;
        if (schema) {
          completed.output = matching_schema(*schema, outcome.text, "the answer");
        } else {
          completed.text = services.journal.read([&](io::Store& store) {
            return history::stored_summary(store, services.settings, session->key, codex_turn);
          });
        }
        return completed;
      },
      [this](Result<TurnFinished> completed) {
        if (completed.ok()) {
          outcome_ = std::move(completed.value());
        } else {
          outcome_.status = TurnStatus::failed;
          outcome_.error = completed.error();
        }
        conclude();
      });
}

void TurnRunner::conclude() {
  publish(*session_, std::exchange(turn_, {}).id, std::exchange(outcome_, {}));
  clearance_.end_turn(link_.state() == ThreadLink::State::open);
  work_ = {};
  progress_ = {};
  enter(Phase::idle);
  on_change_({});
}

}  // namespace drover
