#include <drover/actors/protocol.hpp>
#include <drover/actors/watchdog.hpp>
#include <drover/codex/requests.hpp>
#include <drover/codex/server_requests.hpp>
#include <drover/codex/translator.hpp>
#include <drover/messages/schema.hpp>

#include <fmt/core.h>

#include <list>

namespace drover {
namespace {

using Signal = codex::Translator::Signal;

/// Runs a session's turns, one at a time, and decides how each ends.
class Turns {
 public:
  Turns(Self& self, SessionHandle session)
      : self_(self),
        session_(std::move(session)),
        watchdog_(
            self, session_, [this] { return translator_.tool_running(); },
            [this](const Error& error) { abandon(error); }) {}

  caf::behavior make_behavior() {
    return {
        [this](SubmitTurn& submit) { on_submit(std::move(submit.prompt)); },
        [this](const CancelTurn& request) {
          cancel(request.turn);
          return Result(Done{});
        },
        [this](Inbound& inbound) {
          lease_ = inbound.lease;
          std::ranges::move(inbound.messages, std::back_inserter(inbox_));
          read_inbox();
        },
        [this](LeaseLost& lost) {
          inbox_.emplace_back(std::move(lost.error));
          read_inbox();
        },
    };
  }

  void stop() {
    stopping_ = true;
    cancel({});
    advance();
  }

 private:
  enum class Phase : std::uint8_t {
    idle,
    opening,   ///< Waits for the thread.
    starting,  ///< Waits for the reply to `turn/start`.
    accepted,  ///< Codex refuses an interrupt until it has said `turn/started`.
    running,
    finishing,  ///< The outcome is known.
  };

  struct Turn {
    Prompt prompt;
    TurnId id{};  ///< Empty until the journal holds it.
    bool cancelled = false;
  };

  void on_submit(Prompt given) {
    auto promise = self_.promise<SubmitTurn>();
    if (stopping_) return;
    if (const auto limit = session_->services.settings.limits.queued_turns;
        queue_.size() >= limit) {
      return promise.deliver(Error{ErrorCode::limit_exceeded,
                                   fmt::format("the session has {} turns waiting already", limit)});
    }
    auto prompt = attempt([&] { return checked(std::move(given)); });
    if (!prompt.ok()) return promise.deliver(prompt.error());
    JsonWriter record;
    record.add("input", codex::input_items(prompt.value()));
    record.add("output_schema", prompt.value().output_schema.value_or(RawJson{}));
    const auto turn = queue_.insert(queue_.end(), {std::move(prompt.value())});
    self_.ask(session_->stream, RecordTurn{record.done()},
              [this, turn, promise = std::move(promise)](Result<TurnAccepted> accepted) mutable {
                if (accepted.ok()) {
                  turn->id = accepted.value().turn;
                } else {
                  queue_.erase(turn);
                }
                promise.deliver(std::move(accepted));
                advance();
              });
  }

  /// Ends the cancelled turns that wait, and starts the next one if none runs.
  void advance() {
    queue_.remove_if([this](const Turn& turn) {
      if (!turn.cancelled || turn.id.empty()) return false;
      publish(turn.id, TurnFinished{TurnStatus::interrupted});
      return true;
    });
    if (phase_ != Phase::idle) return;
    if (stopping_ && queue_.empty()) return self_.quit();
    if (queue_.empty() || queue_.front().id.empty()) return;
    current_ = std::move(queue_.front());
    queue_.pop_front();
    publish(current_.id, TurnStarted{});
    thread_.empty() ? open_thread() : start();
  }

  /// An opening outlives a turn that is cancelled during it, and serves the next one.
  void open_thread() {
    phase_ = Phase::opening;
    if (std::exchange(thread_requested_, true)) return;
    translator_ = {};
    self_.ask(session_->thread, OpenThread{}, [this](Result<std::string> thread) {
      thread_requested_ = false;
      if (thread.ok()) thread_ = thread.value();
      if (phase_ != Phase::opening) return;
      if (!thread.ok()) return finish(failed_turn(thread.error()));
      if (std::exchange(lost_thread_, false)) {
        publish(current_.id, Notice{"recovered", "The session goes on in a reopened thread."});
      }
      start();
    });
  }

  void start() {
    phase_ = Phase::starting;
    auto request = codex::start_turn(thread_, current_.prompt, session_->choices.sandbox);
    self_.ask(session_->rpc, Call{std::move(request)}, [this](Result<RawJson> reply) {
      const auto id = reply.ok() ? JsonView(reply.value().text)["turn"]["id"].text() : "";
      if (id.empty()) {
        const auto error = reply.ok()
                               ? Error{ErrorCode::protocol_error, "Codex gave the turn no id"}
                               : reply.error();
        // The thread's state is not known, so the next turn opens it anew.
        tell(session_->process, DropLease{error});
        on_lease_lost(error);
      } else {
        phase_ = Phase::accepted;
        codex_turn_ = id;
        translator_.begin(current_.id, id);
        watchdog_.start();
      }
      read_inbox();
    });
  }

  /// Messages wait until the turn's id is known, and while the receipts actor publishes, so that
  /// events keep Codex's order.
  void read_inbox() {
    while (!inbox_.empty() && phase_ != Phase::starting && !awaiting_receipt_) {
      const auto entry = std::move(inbox_.front());
      inbox_.pop_front();
      if (const auto* error = std::get_if<Error>(&entry)) {
        on_lease_lost(*error);
      } else if (const auto& message = std::get<codex::Message>(entry); message.id.empty()) {
        on_notification(message);
      } else {
        on_request(message);
      }
    }
    publish_translated();
  }

  void on_notification(const codex::Message& message) {
    switch (translator_.translate(message)) {
      case Signal::none:
        return;
      case Signal::progress:
        return watchdog_.progress();
      case Signal::started:
        if (phase_ != Phase::accepted) return;
        phase_ = Phase::running;
        if (current_.cancelled) notify(codex::interrupt_turn(thread_, codex_turn_));
        return;
      case Signal::connection_lost:
        return session_->services.blocking([session = session_] {
          attempt([&] {
            return session->services.provisioner.connection_lost(session->choices.provider), Done{};
          });
        });
      case Signal::host_tool_ended:
        watchdog_.progress();
        publish_translated();
        awaiting_receipt_ = true;
        return self_.ask(session_->receipts, ToolEnded{JsonView(message.body.text)["item"].copy()},
                         [this](const Result<Done>&) {
                           awaiting_receipt_ = false;
                           read_inbox();
                         });
      case Signal::foreign_turn:
        return notify(
            codex::interrupt_turn(thread_, JsonView(message.body.text)["turn"]["id"].text()));
      case Signal::ended:
        return finish(translator_.end());
    }
  }

  void on_request(const codex::Message& request) {
    publish_translated();
    if (request.method == codex::tool_call_method && translator_.is_current(request)) {
      return tell(session_->receipts, ToolRequested{current_.id, request, lease_});
    }
    const auto turn = phase_ == Phase::idle ? TurnId{} : current_.id;
    auto verdict = codex::decide(request, session_->choices.sandbox);
    for (auto& body : verdict.events) publish(turn, std::move(body), request.agent);
    tell(session_->process, SendResponse{request.id, std::move(verdict.response), lease_});
  }

  void on_lease_lost(const Error& error) {
    if (!std::exchange(thread_, {}).empty()) lost_thread_ = true;
    // An opening hears of it by its own reply.
    if (phase_ == Phase::idle || phase_ == Phase::opening || phase_ == Phase::finishing) return;
    auto outcome = failed_turn(error);
    if (current_.cancelled) outcome = {TurnStatus::interrupted};
    outcome.usage = translator_.end().usage;
    finish(std::move(outcome));
  }

  void cancel(const TurnId& id) {
    for (auto& turn : queue_) turn.cancelled |= id.empty() || turn.id == id;
    if (phase_ != Phase::idle && (id.empty() || id == current_.id)) cancel_current();
    advance();
  }

  void cancel_current() {
    if (std::exchange(current_.cancelled, true)) return;
    if (phase_ == Phase::opening) return finish({TurnStatus::interrupted});
    if (phase_ == Phase::running) notify(codex::interrupt_turn(thread_, codex_turn_));
    cancel_deadline_ = self_.after(session_->services.settings.timeouts.interrupt, [this] {
      abandon({ErrorCode::request_timeout, "Codex did not confirm the interrupt"});
    });
  }

  /// Gives up the thread, which ends whatever runs on it. The turn ends with the lease.
  void abandon(const Error& reason) {
    watchdog_.stop();
    tell(session_->process, DropLease{reason});
  }

  void finish(TurnFinished outcome) {
    phase_ = Phase::finishing;
    watchdog_.stop();
    publish_translated();
    outcome_ = std::move(outcome);
    if (outcome_.status != TurnStatus::interrupted || thread_.empty()) return settle_tools();
    self_.ask(session_->rpc, Call{codex::end_commands(thread_)},
              [this](const auto&) { settle_tools(); });
  }

  void settle_tools() {
    self_.ask(session_->receipts, SettleTools{}, [this](const auto&) { check_output(); });
  }

  void check_output() {
    const auto& schema = current_.prompt.output_schema;
    if (!schema || outcome_.status != TurnStatus::completed) return conclude();
    self_.offload(
        session_->services.blocking,
        [schema = *schema, text = outcome_.text] {
          return matching_schema(schema, text, "the answer");
        },
        [this](Result<RawJson> output) {
          if (output.ok()) {
            outcome_.output = std::move(output.value());
          } else {
            outcome_.status = TurnStatus::failed;
            outcome_.error = output.error();
          }
          conclude();
        });
  }

  void conclude() {
    publish(std::exchange(current_, {}).id, std::exchange(outcome_, {}));
    cancel_deadline_ = {};
    phase_ = Phase::idle;
    advance();
  }

  /// Sends a request whose effect shows in notifications.
  void notify(codex::Request request) {
    self_.ask(session_->rpc, Call{std::move(request)}, [](const auto&) {});
  }

  void publish(const TurnId& turn, Event::Body body, const std::string& agent = {}) {
    tell(session_->stream, Publish{{Event{std::move(body), turn, agent}}});
  }

  void publish_translated() {
    auto [events, history] = translator_.take_output();
    if (events.empty() && history.empty()) return;
    tell(session_->stream, Publish{std::move(events), std::move(history)});
  }

  Self& self_;
  SessionHandle session_;
  std::list<Turn> queue_;
  Phase phase_ = Phase::idle;
  Turn current_;
  std::string codex_turn_;
  TurnFinished outcome_;
  bool stopping_ = false;

  std::string thread_;  ///< Empty while none is open.
  bool thread_requested_ = false;
  bool lost_thread_ = false;
  codex::Lease lease_{};
  std::list<std::variant<codex::Message, Error>> inbox_;  ///< An error is the loss of the lease.
  bool awaiting_receipt_ = false;

  codex::Translator translator_;
  Watchdog watchdog_;
  Timer cancel_deadline_;
};

}  // namespace

caf::actor spawn_turn(caf::actor_system& system, SessionHandle session) {
  return spawn<Turns>(system, std::move(session));
}

}  // namespace drover
