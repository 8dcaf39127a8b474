#include <drover/actors/turn_runner.hpp>

#include <drover/messages/backends.hpp>

namespace drover {
namespace {

using Signal = codex::Translator::Signal;

constexpr Duration first_backoff{50};
constexpr std::size_t max_doublings = 8;

}  // namespace

Error cancel_unconfirmed() {
  return {
      ErrorCode::cancel_unconfirmed,
      "something that the session started may still run. It ends with the shared Codex process, "
      "which takes no more turns, or once a launcher's far side notices the lost connection"};
}

TurnRunner::TurnRunner(Self& self, SessionHandle session,
                       std::function<void(const std::optional<Error>&)> on_change)
    : self_(self),
      session_(std::move(session)),
      on_change_(std::move(on_change)),
      link_(self, session_, [this](OpenedThread opened) { on_opened(std::move(opened)); }),
      requests_(self, session_),
      steering_(self, session_),
      fences_(self, session_),
      watchdog_(
          self, session_,
          {[this] { return translator_.waits_for_tool() || requests_.any_open(); },
           [this] { look_for_lost_ending(); }, [this](const Error& error) { abandon(error); }}),
      clearance_(self, session_),
      meter_(self, session_) {}

void TurnRunner::enter(Phase phase) {
  phase_ = phase;
  ++phase_count_;
}

void TurnRunner::run(Turn turn) {
  turn_ = std::move(turn);
  progress_ = {.has_started = turn_.cut_off};
  work_ = turn_.work;
  fences_.begin_turn();
  if (!turn_.work.compaction) steering_.begin(turn_.id);
  enter(Phase::queued);
  meter_.begin_turn(turn_.id, in_this_phase([this](const Result<Done>& allowed) {
                      if (!allowed.ok()) return refuse(allowed.error());
                      turn_.cut_off ? recover({}) : queue();
                    }));
}

void TurnRunner::open_link() {
  translator_ = {};
  clearance_.begin_thread();
  link_.open({turn_.cut_off ? turn_.id : TurnId{}, crashes_});
}

void TurnRunner::on_opened(OpenedThread opened) {
  if (opened.notice) publish(*session_, turn_.id, *opened.notice);
  meter_.begin_thread(opened.model);
  if (phase_ != Phase::opening) return on_change_({});
  opened.continuation ? go_on(std::move(*opened.continuation)) : queue();
}

void TurnRunner::go_on(history::Continuation continuation) {
  progress_.usage = continuation.usage;
  progress_.text_ids = std::move(continuation.text_ids);
  // Earlier owners count too: a turn that kills Drover must not do so for ever.
  if (!continuation.answer &&
      continuation.recoveries >= session_->services.settings.limits.recoveries) {
    return finish(failed_turn({ErrorCode::process_exited,
                               "the turn was cut off more often than limits.recoveries allows"}));
  }
  for (auto& body : continuation.events) {
    const auto* receipt = std::get_if<InputReceipt>(&body);
    if (receipt == nullptr || !steering_.settle(*receipt))
      publish(*session_, turn_.id, std::move(body));
  }
  if (continuation.answer) {
    link_.mark_used();
    tell(session_->stream, Publish{{}, {io::Attempt{turn_.id}}});
    return finish({TurnStatus::completed, std::move(*continuation.answer)});
  }
  work_ = continuation.from_prompt ? turn_.work
                                   : codex::Work{.output_schema = turn_.work.output_schema};
  queue();
}

/// Codex gets no turn that the journal does not show as started, or a crash could hide its work.
void TurnRunner::start() {
  enter(Phase::recording);
  meter_.start(in_this_phase([this](const Result<Done>& allowed) {
    if (!allowed.ok()) return refuse(allowed.error());
    self_.ask(session_->stream, Flush{}, in_this_phase([this](const Result<Done>& recorded) {
                recorded.ok() ? send_work() : refuse(recorded.error());
              }));
  }));
}

void TurnRunner::send_work() {
  enter(Phase::starting);
  turn_.cut_off = true;
  link_.mark_used();
  clearance_.begin_attempt();
  self_.ask(session_->rpc,
            Call{codex::start_turn(link_.thread(), work_, session_->choices.get()->sandbox)},
            [this](Result<RawJson> reply) {
              on_accepted(reply,
                          reply.ok() ? JsonView(reply.value().text)["turn"]["id"].text() : "");
              read_inbox();
            });
}

void TurnRunner::on_accepted(const Result<RawJson>& reply, const std::string& codex_turn) {
  enter(Phase::accepted);
  // The thread's state is not known then, so it is given up.
  if (!reply.ok()) return abandon(reply.error());
  if (codex_turn.empty() && !turn_.work.compaction) {
    return abandon({ErrorCode::protocol_error, "Codex gave the turn no id"});
  }
  translator_.begin(turn_.id, codex_turn, progress_.text_ids);
  if (!turn_.work.compaction &&
      transport_of(session_->choices.get()->given) == ToolTransport::fence)
    translator_.read_fences();
  watchdog_.start();
}

void TurnRunner::on_started() {
  enter(Phase::running);
  codex_turn_ = translator_.codex_turn();
  tell(session_->stream, Publish{{}, {io::Attempt{turn_.id, link_.thread(), codex_turn_}}});
  turn_.cancelled ? notify(codex::interrupt_turn(link_.thread(), codex_turn_))
                  : steering_.connect(link_.thread(), codex_turn_);
}

void TurnRunner::receive(Inbound inbound) {
  lease_ = inbound.lease;
  std::ranges::move(inbound.messages, std::back_inserter(inbox_));
  read_inbox();
}

void TurnRunner::receive(LeaseLost lost) {
  inbox_.emplace_back(std::move(lost));
  read_inbox();
}

/// Messages wait until the turn's id is known, and while the receipts actor publishes, so that
/// events keep Codex's order.
void TurnRunner::read_inbox() {
  while (!inbox_.empty() && phase_ != Phase::starting && !awaiting_receipt_) {
    const auto entry = std::move(inbox_.front());
    inbox_.pop_front();
    if (const auto* lost = std::get_if<LeaseLost>(&entry)) {
      on_lease_lost(*lost);
    } else if (const auto& message = std::get<codex::Message>(entry); message.id.empty()) {
      on_notification(message);
    } else {
      on_request(message);
    }
  }
  publish_translated();
}

/// Until what this gives is called.
io::Job TurnRunner::hold_inbox() {
  awaiting_receipt_ = true;
  return [this] {
    awaiting_receipt_ = false;
    read_inbox();
  };
}

void TurnRunner::on_notification(const codex::Message& message) {
  if (clearance_.observe(message)) return;
  requests_.observe(message);
  meter_.observe(message);
  const auto signal = translator_.translate(message);
  const bool has_begun = signal != Signal::none && signal != Signal::foreign_turn;
  if (has_begun && phase_ == Phase::accepted) on_started();
  if (signal != Signal::ended) enforce_budget();
  switch (signal) {
    case Signal::none:
      return;
    case Signal::started:
    case Signal::progress:
      return watchdog_.progress();
    case Signal::connection_lost:
      return session_->services.blocking([session = session_] {
        attempt([&] {
          return session->services.provisioner.connection_lost(session->choices.get()->provider),
                 Done{};
        });
      });
    case Signal::relay_call_began: {
      publish_translated();
      const auto item = JsonView(message.body.text)["item"];
      return tell(session_->receipts, ToolRequested{turn_.id,
                                                    message.agent,
                                                    {item["id"].text(), item["tool"].text(),
                                                     item["arguments"].copy()}});
    }
    case Signal::host_tool_ended:
      watchdog_.progress();
      publish_translated();
      return self_.ask(session_->receipts, ToolEnded{JsonView(message.body.text)["item"].copy()},
                       [read_on = hold_inbox()](const Result<Done>&) { read_on(); });
    case Signal::prompt_taken:
      publish_translated();
      return fences_.has_results() ? fences_.confirm(hold_inbox()) : void();
    case Signal::input_applied:
      publish_translated();
      steering_.settle(
          {JsonView(message.body.text)["item"]["clientId"].text(), InputStatus::applied});
      return;
    case Signal::foreign_turn:
      return notify(
          codex::interrupt_turn(link_.thread(), JsonView(message.body.text)["turn"]["id"].text()));
    case Signal::ended:
      return on_ended();
  }
}

void TurnRunner::on_request(const codex::Message& request) {
  publish_translated();
  if (request.method == codex::tool_call_method && translator_.is_current(request)) {
    const JsonView params(request.body.text);
    const ToolCall call{params["callId"].text(), params["tool"].text(), params["arguments"].copy()};
    return tell(session_->receipts, ToolRequested{turn_.id, {}, call, request.id, lease_});
  }
  // An approval belongs to a turn only while that can still use it.
  requests_.take(request, phase_ == Phase::running && !parking_ ? turn_.id : TurnId{}, lease_);
}

/// The turns are asked for only once the thread is idle, since they are its whole history. That
/// also gives an ending that is merely late the time to arrive.
void TurnRunner::look_for_lost_ending() {
  if (translator_.codex_turn().empty()) return;
  self_.ask(session_->rpc, Call{codex::read_thread(link_.thread(), false)},
            in_this_phase([this](Result<RawJson> reply) {
              const auto status =
                  reply.ok() ? JsonView(reply.value().text)["thread"]["status"]["type"].text() : "";
              if (status == "idle" || status == "systemError") read_lost_ending();
            }));
}

void TurnRunner::read_lost_ending() {
  self_.ask(session_->rpc, Call{codex::read_thread(link_.thread(), true)},
            in_this_phase([this](Result<RawJson> reply) {
              if (!reply.ok() && !codex::is_refusal(reply.error())) return;
              const auto thread = reply.ok() ? JsonView(reply.value().text)["thread"] : JsonView();
              receive(Inbound{{translator_.lost_ending(thread)}, lease_});
            }));
}

void TurnRunner::on_ended() {
  const auto fences = translator_.fences();
  progress_.text_ids = translator_.text_ids();
  auto outcome = translator_.end();
  publish_translated();
  const bool calls = outcome.status == TurnStatus::completed && !fences.empty();
  if (calls && (parking_ || turn_.cancelled || exceeded_))
    outcome = {.status = TurnStatus::interrupted, .usage = outcome.usage};
  if (parking_ && outcome.status == TurnStatus::interrupted) {
    add_usage(progress_.usage, outcome.usage);
    return abandon({ErrorCode::closed, "the turn waits for an approval"});
  }
  if (outcome.error && !parking_ && try_again(*outcome.error))
    return add_usage(progress_.usage, outcome.usage);
  steering_.end(true);
  if (progress_.failures == 0) crashes_ = 0;
  if (turn_.cancelled || outcome.status == TurnStatus::interrupted)
    return end_with_lease(std::move(outcome));
  if (!calls) return finish(std::move(outcome));
  add_usage(progress_.usage, outcome.usage);
  call_fenced(fences);
}

void TurnRunner::call_fenced(const std::vector<codex::Fence>& fences) {
  enter(Phase::calling);
  watchdog_.stop();
  steering_.begin(turn_.id);
  fences_.run(turn_.id, fences, in_this_phase([this](Result<codex::Work> results) {
                if (parking_) return;
                if (!results.ok()) return finish(failed_turn(results.error()));
                work_ = std::move(results.value());
                start();
              }));
}

void TurnRunner::on_lease_lost(const LeaseLost& lost) {
  if (!link_.on_lost(lost)) return;
  translator_.cut_off();
  add_usage(progress_.usage, translator_.end().usage);
  publish_translated();
  requests_.forget();
  fences_.drop();
  steering_.disconnect();
  cancel_deadline_ = {};
  const bool was_parking = std::exchange(parking_, false);
  const bool was_let_go = std::exchange(letting_go_, false);
  const auto failure = link_.take_failure();
  if (phase_ == Phase::idle) return on_change_(failure);
  if (phase_ == Phase::finishing) return;

  const auto cause = failure.value_or(lost.error);
  crashes_ += lost.crashed ? 1 : 0;
  if (phase_ == Phase::releasing || turn_.cancelled) {
    auto outcome = phase_ == Phase::releasing ? outcome_ : TurnFinished{TurnStatus::interrupted};
    if (lost.unconfirmed && outcome.status == TurnStatus::interrupted)
      outcome.error = cancel_unconfirmed();
    return finish(std::move(outcome));
  }
  if (was_parking) return recover({});
  if (was_let_go) return queue();
  if (cause.code == ErrorCode::connection_failed && try_again(cause)) return;
  // Where Codex has not been given the turn, trying again repeats nothing.
  const bool may_go_on =
      !turn_.cut_off || session_->choices.get()->given.recovery != Recovery::fail;
  const bool died = lost.crashed || cause.code == ErrorCode::process_exited;
  const bool in_budget = progress_.failures < session_->services.settings.limits.recoveries;
  const auto delay = first_backoff * (1U << std::min(progress_.failures++, max_doublings));
  if (died && may_go_on && in_budget) return recover(delay);
  finish(failed_turn(cause));
}

void TurnRunner::park(std::size_t waiting_calls) {
  const bool calling = phase_ == Phase::calling;
  const auto open_calls = calling ? fences_.unanswered() : translator_.running_tools();
  if ((phase_ != Phase::running && !calling) || turn_.cancelled || open_calls > waiting_calls)
    return;
  self_.ask(
      session_->receipts, Park{}, in_this_phase([this](Result<bool> parked) {
        if (!parked.ok() || !parked.value() || turn_.cancelled || std::exchange(parking_, true))
          return;
        publish(*session_, turn_.id,
                Notice{"parked", "The turn gives up its process until its approval is decided."});
        phase_ == Phase::calling ? link_.release() : interrupt();
      }));
}

void TurnRunner::recover(Duration delay) {
  enter(Phase::recovering);
  watchdog_.stop();
  meter_.stop();
  clearance_.stand_aside();
  self_.ask(session_->receipts, SettleTools{false}, in_this_phase([this, delay](const auto&) {
              backoff_ = self_.after(delay, in_this_phase([this] { queue(); }));
            }));
}

void TurnRunner::cancel() {
  if (std::exchange(turn_.cancelled, true) || phase_ >= Phase::releasing) return;
  if (phase_ == Phase::calling) return end_with_lease({TurnStatus::interrupted});
  if (phase_ >= Phase::starting) return parking_ ? void() : interrupt();
  link_.release();
  finish({TurnStatus::interrupted});
}

void TurnRunner::interrupt() {
  steering_.disconnect();
  if (phase_ == Phase::running) notify(codex::interrupt_turn(link_.thread(), codex_turn_));
  cancel_deadline_ = self_.after(session_->services.settings.timeouts.interrupt, [this] {
    abandon({ErrorCode::request_timeout, "Codex did not confirm the interrupt"});
  });
}

/// Gives up the thread, which ends whatever runs on it. The turn ends with the lease.
void TurnRunner::abandon(const Error& reason) {
  watchdog_.stop();
  link_.release(reason);
}

/// Sends a request whose effect shows in notifications.
void TurnRunner::notify(codex::Request request) {
  self_.ask(session_->rpc, Call{std::move(request)}, [](const auto&) {});
}

void TurnRunner::publish_translated() {
  auto [events, history] = translator_.take_output();
  if (events.empty() && history.empty()) return;
  for (auto& event : events) {
    if (const auto* step = event.as<StepFinished>()) meter_.charge(*step);
    auto* result = std::get_if<ToolResult>(&event.body);
    if (result != nullptr && requests_.holds(result->id)) result->output = not_run;
  }
  Publish publish{std::move(events)};
  for (auto& item : history) publish.notes.emplace_back(io::HistoryItem{turn_.id, std::move(item)});
  tell(session_->stream, std::move(publish));
}

}  // namespace drover
