#include <drover/actors/event_ring.hpp>
#include <drover/actors/protocol.hpp>
#include <drover/history/lookup.hpp>
#include <drover/launch/login.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

/// More than this goes to the journal at once, whose own bound then slows the reading of Codex.
constexpr std::size_t max_held_bytes = 64U << 10U;
constexpr std::size_t stored_read_bytes = 64U << 10U;

/// Null unless the event is a piece of a text.
std::string* piece_of(Event& event) {
  return std::visit(
      [](auto& body) -> std::string* {
        if constexpr (requires { body.id + body.text; }) return &body.text;
        return nullptr;
      },
      event.body);
}

std::string_view id_of(const Event& event) {
  return std::visit(
      [](const auto& body) -> std::string_view {
        if constexpr (requires { body.id; }) return body.id;
        return {};
      },
      event.body);
}

/// Appends `next` to `last` if both are pieces of one text.
bool merge(Event& last, Event& next) {
  if (last.body.index() != next.body.index() || last.turn != next.turn || last.agent != next.agent)
    return false;
  if (piece_of(last) == nullptr || id_of(last) != id_of(next)) return false;
  *piece_of(last) += *piece_of(next);
  return true;
}

/// Whether the event may be only an effect of stopping its turn.
bool tells_of_stop(const Event& event) {
  if (const auto* outcome = event.as<TurnFinished>())
    return outcome->status != TurnStatus::completed;
  if (const auto* result = event.as<ToolResult>()) return !result->ok;
  if (const auto* receipt = event.as<ToolReceipt>())
    return receipt->status != ReceiptStatus::applied;
  if (const auto* input = event.as<InputReceipt>()) return input->status > InputStatus::applied;
  if (const auto* resolved = event.as<ApprovalResolved>()) return resolved->by == "turn";
  return false;
}

std::size_t note_size(const io::Note& note) {
  const auto* history = std::get_if<io::HistoryItem>(&note);
  return sizeof(note) + (history != nullptr ? history->item.text.size() : 0);
}

/// Gives a session's events their `seq`, and shows none before the journal holds it.
class Stream {
 public:
  Stream(Self& self, SessionHandle session, io::ClaimedSession claim)
      : self_(self),
        session_(std::move(session)),
        writer_(std::make_shared<Writer>(
            Writer{session_->key, std::move(claim.ownership),
                   self_.callback([this](const Result<Done>& done) { on_committed(done); })})),
        last_seq_(claim.last_seq),
        stored_seq_(claim.last_seq),
        loose_ends_(std::move(claim.loose_ends)) {
    for (const auto& turn : claim.turns) turns_.insert(turn.id);
    if (observer() != nullptr) observer()->opened(session_->id, claim.turns, claim.approvals);
    for (const auto& turn : claim.unfinished) open_turns_.push_back(turn.info.id);
    // Calls are settled at once: a decision that comes later must not seem to have let one run.
    std::erase_if(loose_ends_, [&](const Event& loose) {
      return loose.type().starts_with("tool.") && (hold(loose), true);
    });
    commit();
  }

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// The journal may let go of the writer a moment after its last report.
  ~Stream() {
    if (commits_.empty()) writer_->ownership.reset();
  }

  caf::behavior make_behavior() {
    return {
        [this](Publish& publish) {
          // Choices change only between turns.
          if (publish.events.empty() || publish.events.front().as<TextDelta>() == nullptr)
            choices_ = login_secrets_.added_to(session_->choices.get());
          for (auto& event : publish.events) add(std::move(event));
          for (auto& note : publish.notes) add_note(std::move(note));
          if (commits_.empty() || held_bytes_ > max_held_bytes) commit();
        },
        [this](RecordTurn& record) { on_record(std::move(record)); },
        [this](Flush) {
          commit();
          if (failure_ || commits_.empty()) return self_.promise<Flush>().deliver(health());
          commits_.back().flushes.push_back(self_.promise<Flush>());
        },
        [this](const ReadEvents& request) {
          ring_.widen();
          serve({request, self_.promise<ReadEvents>()});
        },
    };
  }

  void stop() {
    stopping_ = true;
    const Error error{ErrorCode::internal_error, "the session ended before this turn did"};
    while (!open_turns_.empty()) add({failed_turn(error), open_turns_.front()});
    commit();
    if (commits_.empty()) self_.quit();
  }

 private:
  struct Reader {
    ReadEvents request;
    Promise<EventBatch> promise;
  };

  struct Rows {
    std::vector<Event> events;
    std::vector<io::Note> notes;
    std::optional<std::pair<TurnId, RawJson>> turn;
  };

  /// What every commit takes to the journal's thread.
  struct Writer {
    io::SessionKey key;
    io::Ownership ownership;
    std::function<void(Result<Done>)> report;
    bool broken = false;  ///< After one failure nothing more may be written: it would leave a gap.

    void write(io::Store& store, const Rows& rows) const {
      if (broken) return;
      if (rows.turn)
        store.add_turn(key, {rows.turn->first, rows.events.back().seq}, rows.turn->second);
      for (const auto& event : rows.events) store.add_event(key, event);
      for (const auto& note : rows.notes) store.add_note(key, note);
    }
  };

  struct BegunSecret {
    PieceRedactor redactor;
    Event last;
  };

  struct Commit {
    std::shared_ptr<const Rows> rows;
    std::optional<Promise<TurnAccepted>> submitter;
    std::vector<Promise<Done>> flushes;
  };

  void on_record(RecordTurn record) {
    auto promise = self_.promise<RecordTurn>();
    if (failure_) return promise.deliver(*failure_);
    auto& [prompt, turn, refusal] = record;
    choices_ = login_secrets_.added_to(session_->choices.get());
    secrets().redact(prompt.text);
    if (turns_.contains(turn)) return answer_repeat(std::move(record), std::move(promise));
    if (refusal) return promise.deliver(*refusal);
    for (auto number = turns_.size() + 1; turn.empty() || turns_.contains(turn); ++number)
      turn = {fmt::format("t{}", number)};
    turns_.insert(turn);
    open_turns_.push_back(turn);
    add({TurnQueued{}, turn});
    held_.turn.emplace(turn, std::move(prompt));
    commit();
    commits_.back().submitter.emplace(std::move(promise));
  }

  void answer_repeat(RecordTurn record, Promise<TurnAccepted> promise) {
    answer_from_journal(self_, *session_, std::move(promise),
                        [key = session_->key, record = std::move(record)](io::Store& store) {
                          return history::earlier_turn(store, key, record.turn, record.prompt);
                        });
  }

  void add(Event event) {
    if (event.as<TurnFinished>() != nullptr && std::erase(open_turns_, event.turn) == 0) return;
    if (session_->services.suspending && tells_of_stop(event)) return;
    if (auto* text = piece_of(event); text != nullptr) {
      if (!begun_secrets_.empty() || secrets().begun_in(*text) > 0) hold_back_secret(event);
      if (text->empty()) return;
    } else if (event.as<Native>() == nullptr) {
      flush_begun_secrets();
      tie_loose_ends(event);
    }
    hold(std::move(event));
  }

  /// A secret that lies wholly in one event is left to `seal`.
  void hold_back_secret(Event& piece) {
    const auto begun = begun_secrets_.try_emplace(std::string(id_of(piece))).first;
    *piece_of(piece) = begun->second.redactor.feed(secrets(), *piece_of(piece));
    if (begun->second.redactor.is_idle()) {
      begun_secrets_.erase(begun);
    } else {
      begun->second.last = piece;
    }
  }

  /// What an earlier owner left open is settled by the turn's recovery, or else at its end.
  void tie_loose_ends(const Event& next) {
    std::erase_if(loose_ends_, [&](const Event& loose) {
      if (loose.turn != next.turn) return false;
      if (next.as<TurnFinished>() != nullptr) return hold(loose), true;
      return loose.type() == next.type() && id_of(loose) == id_of(next);
    });
  }

  void flush_begun_secrets() {
    for (auto& entry : std::exchange(begun_secrets_, {})) {
      auto& [redactor, last] = entry.second;
      *piece_of(last) = redactor.flush();
      if (!piece_of(last)->empty()) hold(std::move(last));
    }
  }

  void hold(Event event) {
    // Only a piece of text can wait for a commit under way.
    const auto* text = piece_of(event);
    held_bytes_ += text != nullptr ? sizeof(Event) + text->size() : max_held_bytes + 1;
    if (held_.events.empty() || !merge(held_.events.back(), event))
      held_.events.push_back(std::move(event));
  }

  void add_note(io::Note note) {
    if (session_->services.suspending && std::holds_alternative<io::Cancellation>(note)) return;
    if (auto* history = std::get_if<io::HistoryItem>(&note)) secrets().redact(history->item.text);
    held_bytes_ +=
        std::holds_alternative<io::Cancellation>(note) ? max_held_bytes + 1 : note_size(note);
    held_.notes.push_back(std::move(note));
  }

  /// What says whose event it is, and of which type, stays as it is.
  void redact(Event& event) const {
    const auto marker = event.turn.empty() ? std::string_view(R"("type":")") : R"("turn":")";
    const auto body = event.json.find('"', event.json.find(marker) + marker.size());
    if (secrets().redact(event.json, body)) event = parse_event(std::move(event.json));
  }

  /// Numbers what is held, and gives its size.
  std::size_t seal() {
    std::size_t bytes = held_.turn ? held_.turn->second.text.size() : 0;
    for (auto& event : held_.events) {
      stamp(event, session_->id, ++last_seq_);
      redact(event);
      bytes += sizeof(Event) + event.json.size();
    }
    for (const auto& note : held_.notes) bytes += note_size(note);
    return bytes;
  }

  void commit() {
    const bool urgent = std::exchange(held_bytes_, 0) > max_held_bytes || stopping_;
    if (failure_) held_ = {};
    if (held_.events.empty() && held_.notes.empty()) return;
    const auto bytes = seal();
    auto rows = std::make_shared<const Rows>(std::exchange(held_, {}));
    commits_.push_back({rows});
    session_->services.journal.submit(
        [rows, writer = writer_](io::Store& store) { return writer->write(store, *rows), Done{}; },
        [writer = writer_](const Result<Done>& done) {
          writer->broken |= !done.ok();
          writer->report(done);
        },
        {bytes, urgent});
  }

  void on_committed(const Result<Done>& done) {
    auto finished = std::move(commits_.front());
    commits_.pop_front();
    if (!done.ok() && !failure_) {
      failure_ = done.error();
      // Work that cannot be recorded must not go on.
      tell(session_->turn, CancelTurn{});
      if (observer() != nullptr) observer()->broken(session_->id, *failure_);
    }
    const auto& events = finished.rows->events;
    if (observer() != nullptr && !failure_ && !events.empty())
      observer()->stored(session_->id, events);
    for (auto& flush : finished.flushes) flush.deliver(health());
    if (finished.submitter) {
      finished.submitter->deliver(failure_ ? Result<TurnAccepted>(*failure_)
                                           : TurnAccepted{events.back().turn, events.back().seq});
    }
    if (failure_) {
      for (auto& reader : std::exchange(readers_, {})) reader.promise.deliver(*failure_);
    } else if (!events.empty()) {
      show({{finished.rows, &events}});
    }
    if (commits_.empty()) commit();
    if (stopping_ && commits_.empty()) self_.quit();
  }

  void show(const EventBatch& batch) {
    const auto before = std::exchange(stored_seq_, batch.events->back().seq);
    ring_.push(batch);
    for (auto& reader : std::exchange(readers_, {})) {
      reader.request.after == before ? reader.promise.deliver(batch) : serve(std::move(reader));
    }
  }

  void serve(Reader reader) {
    const auto after = reader.request.after;
    if (after >= stored_seq_ && reader.request.wait) {
      failure_ ? reader.promise.deliver(*failure_) : readers_.push_back(std::move(reader));
    } else if (auto batch = ring_.find(after)) {
      reader.promise.deliver(std::move(*batch));
    } else {
      reader.request.session = session_->id;
      read_stored_events(self_, session_->services, reader.request, std::move(reader.promise));
    }
  }

  const Secrets& secrets() const { return choices_->secrets; }
  Observer* observer() const { return session_->services.observer; }

  Result<Done> health() const { return failure_ ? Result<Done>(*failure_) : Done{}; }

  Self& self_;
  SessionHandle session_;
  launch::LoginSecrets login_secrets_;
  SharedChoices choices_ = session_->choices.get();
  std::shared_ptr<Writer> writer_;
  std::set<TurnId> turns_;
  std::uint64_t last_seq_;
  std::uint64_t stored_seq_;
  std::vector<Event> loose_ends_;
  std::vector<TurnId> open_turns_;
  std::map<std::string, BegunSecret> begun_secrets_;  ///< By the id of their text.
  Rows held_;  ///< Deltas that came while a commit was under way.
  std::size_t held_bytes_ = 0;
  std::list<Commit> commits_;
  std::optional<Error> failure_;
  EventRing ring_{observer() != nullptr};
  std::vector<Reader> readers_;  ///< Each has at most one request open.
  bool stopping_ = false;
};

}  // namespace

void read_stored_events(Self& self, const Services& services, const ReadEvents& request,
                        Promise<EventBatch> promise) {
  read_journal(
      self, services,
      [request](io::Store& store) {
        return EventBatch{std::make_shared<const std::vector<Event>>(
            store.events(request.session, request.after, stored_read_bytes, request.as_text))};
      },
      answering(std::move(promise)));
}

caf::actor spawn_stream(caf::actor_system& system, SessionHandle session,
                        io::ClaimedSession claim) {
  return spawn<Stream>(system, std::move(session), std::move(claim));
}

}  // namespace drover
