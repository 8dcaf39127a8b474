#include <drover/actors/turn_runner.hpp>

#include <drover/messages/backends.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

using Link = ThreadLink::State;

/// A session's queue of turns, and what happens between them.
class Turns {
 public:
  Turns(Self& self, SessionHandle session, const std::vector<io::UnfinishedTurn>& unfinished)
      : self_(self),
        session_(std::move(session)),
        runner_(self, session_, [this](const std::optional<Error>& failure) {
          if (failure) answer(waking_, *failure);
          advance();
        }) {
    for (const auto& [turn, prompt, cancelled, goes_on] : unfinished) {
      if (cancelled || goes_on) {
        queue_.push_back({codex::parse_work(prompt), turn.id, cancelled, turn.started > 0});
      } else {
        publish(*session_, turn.id,
                failed_turn({ErrorCode::process_exited, "Drover ended before this turn did"}));
      }
    }
    advance();
  }

  caf::behavior make_behavior() {
    return {
        [this](Inbound& inbound) { runner_.receive(std::move(inbound)); },
        [this](const Dispatched& answer) { runner_.receive(answer); },
        [this](SubmitTurn& submit) {
          enqueue(self_.promise<SubmitTurn>(), submit.turn, attempt([&] {
                    const auto prompt = checked(std::move(submit.prompt));
                    if (prompt.output_schema) refuse_schema_with_fences();
                    return codex::Work{codex::input_items(prompt), prompt.output_schema};
                  }));
        },
        [this](const CompactSession& request) {
          enqueue(self_.promise<CompactSession>(), request.turn, attempt([&] {
                    require(next_choices()->given, Feature::compaction);
                    return codex::Work{.compaction = true};
                  }));
        },
        [this](SteerTurn& steer) {
          runner_.steering().steer(std::move(steer), self_.promise<SteerTurn>());
        },
        [this](const CancelTurn& request) { cancel(request.turn, self_.promise<CancelTurn>()); },
        [this](const StopSession&) { cancel({}, self_.promise<StopSession>()); },
        [this](const WakeSession&) {
          waking_.push_back(self_.promise<WakeSession>());
          advance();
        },
        [this](Reconfigure& change) {
          next_choices_ = std::move(change.choices);
          advance();
        },
        [this](HostRetiring) {
          retiring_ = true;
          advance();
        },
        [this](const OverBudget& news) { runner_.receive(news); },
        [this](LongWait wait) { runner_.park(wait.calls); },
        [this](LeaseLost& lost) { runner_.receive(std::move(lost)); },
    };
  }

  void stop() {
    stopping_ = true;
    cancel({}, Promise<Done>({}));
  }

 private:
  static void answer(std::vector<Promise<Done>>& promises, const Result<Done>& result) {
    for (auto& promise : std::exchange(promises, {})) promise.deliver(result);
  }

  SharedChoices next_choices() const {
    return next_choices_ ? next_choices_ : session_->choices.get();
  }

  void refuse_schema_with_fences() const {
    if (transport_of(next_choices()->given) != ToolTransport::fence) return;
    throw Failure(ErrorCode::unsupported,
                  "an output schema leaves the model no way to call tools in fences");
  }

  void enqueue(Promise<TurnAccepted> promise, const TurnId& id, Result<codex::Work> work) {
    if (stopping_) return;
    auto record = attempt(
        [&] { return check_id(id.value, "a turn"), RecordTurn{codex::to_json(work.value()), id}; });
    if (!record.ok()) return promise.deliver(record.error());
    if (const auto limit = session_->services.settings.limits.queued_turns; queue_.size() >= limit)
      record.value().refusal = {ErrorCode::overloaded,
                                fmt::format("the session has {} turns waiting already", limit)};
    const auto turn =
        queue_.insert(queue_.end(), {.work = std::move(work.value()), .asked_id = id});
    self_.ask(session_->stream, std::move(record.value()),
              [this, turn, promise = std::move(promise)](Result<TurnAccepted> accepted) mutable {
                if (accepted.ok() && !accepted.value().repeated) {
                  turn->id = accepted.value().turn;
                } else {
                  queue_.erase(turn);
                }
                promise.deliver(std::move(accepted));
                advance();
              });
  }

  void cancel(const TurnId& id, Promise<Done> promise) {
    for (auto& turn : queue_) turn.cancelled |= id.empty() || turn.id == id || turn.asked_id == id;
    if (!id.empty() && id != runner_.turn()) {
      advance();
      return answer_once_stored(std::move(promise), Done{});
    }
    must_release_ = true;
    releasing_.push_back(std::move(promise));
    if (runner_.busy()) {
      tell(session_->stream, Publish{{}, {io::Cancellation{runner_.turn()}}});
      runner_.cancel();
    }
    advance();
  }

  void answer_once_stored(Promise<Done> promise, Result<Done> result) {
    if (!promise.pending()) return;
    ++answering_;
    self_.ask(session_->stream, Flush{},
              [this, promise = std::move(promise), result](const Result<Done>& stored) mutable {
                promise.deliver(stored.ok() ? result : stored);
                if (--answering_ == 0 && stopping_) advance();
              });
  }

  /// Decides what comes next, whenever anything has changed.
  void advance() {
    queue_.remove_if([this](const Turn& turn) {
      if (!turn.cancelled || turn.id.empty()) return false;
      publish(*session_, turn.id, TurnFinished{TurnStatus::interrupted});
      return true;
    });
    if (link() == Link::open) answer(waking_, Done{});
    if (runner_.busy()) return;
    idle_ = {};
    adopt_choices();
    if (!finish_release()) return;
    if (stopping_) return queue_.empty() && answering_ == 0 ? self_.quit() : void();
    if (link() == Link::opening || link() == Link::releasing) return;

    if (!queue_.empty() && !queue_.front().id.empty()) {
      auto turn = std::move(queue_.front());
      queue_.pop_front();
      runner_.run(std::move(turn));
    } else if (!waking_.empty()) {
      runner_.open_link();
    } else if (link() == Link::open && queue_.empty()) {
      idle_ = self_.after(session_->services.settings.timeouts.idle,
                          [this] { runner_.link().release(); });
    }
  }

  void adopt_choices() {
    if (!next_choices_) return;
    must_release_ |=
        codex::fingerprint_of(*next_choices_) != codex::fingerprint_of(*session_->choices.get());
    session_->choices.set(std::exchange(next_choices_, nullptr));
  }

  /// Gives up the process if that is due. False while that is under way.
  bool finish_release() {
    // An opening that a retiring host cut short would only be repeated.
    if (link() != Link::opening) must_release_ |= std::exchange(retiring_, false);
    if (!must_release_) return true;
    runner_.link().release();
    // An opening may wait for a download; the process actor's own stop ends what it has leased.
    if (link() != Link::closed) return stopping_ && link() == Link::opening;
    must_release_ = false;
    const auto result =
        runner_.link().take_unconfirmed() ? Result<Done>(cancel_unconfirmed()) : Done{};
    for (auto& promise : std::exchange(releasing_, {}))
      answer_once_stored(std::move(promise), result);
    return true;
  }

  Link link() { return runner_.link().state(); }

  Self& self_;
  SessionHandle session_;
  std::list<Turn> queue_;
  TurnRunner runner_;
  SharedChoices next_choices_;
  bool must_release_ = false;
  bool retiring_ = false;
  bool stopping_ = false;
  std::vector<Promise<Done>> releasing_;  ///< Cancels and stops that wait for the link to close.
  std::vector<Promise<Done>> waking_;
  std::size_t answering_ = 0;
  Timer idle_;
};

}  // namespace

caf::actor spawn_turn(caf::actor_system& system, SessionHandle session,
                      std::vector<io::UnfinishedTurn> unfinished) {
  return spawn<Turns>(system, std::move(session), std::move(unfinished));
}

}  // namespace drover
