#include <drover/actors/event_ring.hpp>
#include <drover/actors/protocol.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

/// More than this goes to the journal at once, whose own bound then slows the reading of Codex.
constexpr std::size_t max_held_bytes = 64U << 10U;
constexpr std::size_t stored_read_bytes = 256U << 10U;

/// Appends `next` to `last` if both are pieces of one text.
bool merge(Event& last, const Event& next) {
  if (last.body.index() != next.body.index() || last.turn != next.turn ||
      last.agent != next.agent) {
    return false;
  }
  return std::visit(
      [&]<class Body>(Body& body) {
        if constexpr (requires { body.id + body.text; }) {
          const auto& piece = std::get<Body>(next.body);
          if (piece.id == body.id) return body.text += piece.text, true;
        }
        return false;
      },
      last.body);
}

/// The size of an event that can wait for a commit under way; else nothing.
std::optional<std::size_t> piece_size(const Event& event) {
  return std::visit(
      [](const auto& body) -> std::optional<std::size_t> {
        if constexpr (requires { body.id + body.text; }) return sizeof(Event) + body.text.size();
        return std::nullopt;
      },
      event.body);
}

/// Gives a session's events their `seq`, and shows none before the journal holds it.
class Stream {
 public:
  Stream(Self& self, SessionHandle session, io::ClaimedSession claim)
      : self_(self),
        session_(std::move(session)),
        ownership_(std::move(claim.ownership)),
        turn_count_(claim.turn_count),
        last_seq_(claim.last_seq),
        stored_seq_(claim.last_seq),
        open_turns_(std::move(claim.unfinished_turns)) {
    fail_open_turns({ErrorCode::process_exited, "Drover ended before this turn did"});
  }

  caf::behavior make_behavior() {
    return {
        [this](Publish& publish) {
          for (auto& event : publish.events) add(std::move(event));
          for (auto& item : publish.history) add_history(std::move(item));
          if (commits_.empty() || held_bytes_ > max_held_bytes) commit();
        },
        [this](RecordTurn& record) { on_record(std::move(record.prompt)); },
        [this](Flush) {
          commit();
          if (failure_ || commits_.empty()) return self_.promise<Flush>().deliver(health());
          commits_.back().flushes.push_back(self_.promise<Flush>());
        },
        [this](const ReadEvents& request) { serve({request, self_.promise<ReadEvents>()}); },
    };
  }

  void stop() {
    stopping_ = true;
    fail_open_turns({ErrorCode::internal_error, "the session ended before this turn did"});
    if (commits_.empty()) self_.quit();
  }

 private:
  struct Reader {
    ReadEvents request;
    Promise<EventBatch> promise;
  };

  struct Rows {
    std::vector<Event> events;
    std::vector<RawJson> history;
    std::optional<std::pair<TurnId, RawJson>> turn;
  };

  struct Commit {
    std::shared_ptr<const Rows> rows;
    std::optional<Promise<TurnAccepted>> submitter;
    std::vector<Promise<Done>> flushes;
  };

  void on_record(RawJson prompt) {
    auto promise = self_.promise<RecordTurn>();
    if (failure_) return promise.deliver(*failure_);
    const TurnId turn{fmt::format("t{}", ++turn_count_)};
    session_->services.secrets.redact(prompt.text);
    open_turns_.push_back(turn);
    add({TurnQueued{}, turn});
    held_.turn.emplace(turn, std::move(prompt));
    commit();
    commits_.back().submitter.emplace(std::move(promise));
  }

  void fail_open_turns(const Error& error) {
    while (!open_turns_.empty()) add({failed_turn(error), open_turns_.front()});
    commit();
  }

  void add(Event event) {
    if (event.as<TurnFinished>() != nullptr && std::erase(open_turns_, event.turn) == 0) return;
    held_bytes_ += piece_size(event).value_or(max_held_bytes + 1);
    if (held_.events.empty() || !merge(held_.events.back(), event))
      held_.events.push_back(std::move(event));
  }

  void add_history(RawJson item) {
    session_->services.secrets.redact(item.text);
    held_bytes_ += item.text.size();
    held_.history.push_back(std::move(item));
  }

  /// Numbers what is held, and gives its size.
  std::size_t seal() {
    const auto now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
    std::size_t bytes = held_.turn ? held_.turn->second.text.size() : 0;
    for (auto& event : held_.events) {
      event.seq = ++last_seq_;
      event.session = session_->id;
      event.time = now;
      event.json = to_json(event).text;
      if (session_->services.secrets.redact(event.json)) event = parse_event(std::move(event.json));
      bytes += sizeof(Event) + event.json.size();
    }
    for (const auto& item : held_.history) bytes += item.text.size();
    return bytes;
  }

  void commit() {
    const bool urgent = std::exchange(held_bytes_, 0) > max_held_bytes || stopping_;
    if (failure_) held_ = {};
    if (held_.events.empty() && held_.history.empty()) return;
    const auto bytes = seal();
    auto rows = std::make_shared<const Rows>(std::exchange(held_, {}));
    commits_.push_back({rows});
    // After one failure nothing more may be written: it would leave a gap.
    session_->services.journal.submit(
        [rows, key = session_->key, broken = broken_, keep = ownership_](io::Store& store) {
          if (*broken) return Done{};
          if (rows->turn) store.add_turn(key, rows->turn->first, rows->turn->second);
          for (const auto& event : rows->events) store.add_event(key, event);
          for (const auto& item : rows->history) store.add_history(key, item);
          return Done{};
        },
        [broken = broken_, then = self_.callback([this](const Result<Done>& done) {
          on_committed(done);
        })](const Result<Done>& done) {
          *broken = *broken || !done.ok();
          then(done);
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
    }
    const auto& events = finished.rows->events;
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
      read_stored_events(self_, session_->services.journal, reader.request,
                         std::move(reader.promise));
    }
  }

  Result<Done> health() const { return failure_ ? Result<Done>(*failure_) : Done{}; }

  Self& self_;
  SessionHandle session_;
  io::Ownership ownership_;
  std::uint64_t turn_count_;
  std::uint64_t last_seq_;
  std::uint64_t stored_seq_;
  std::vector<TurnId> open_turns_;
  Rows held_;  ///< Deltas that came while a commit was under way.
  std::size_t held_bytes_ = 0;
  std::list<Commit> commits_;
  std::shared_ptr<bool> broken_ = std::make_shared<bool>();  ///< For the journal's thread alone.
  std::optional<Error> failure_;
  EventRing ring_;
  std::vector<Reader> readers_;  ///< Each has at most one request open.
  bool stopping_ = false;
};

}  // namespace

void read_stored_events(Self& self, io::Journal& journal, const ReadEvents& request,
                        Promise<EventBatch> promise) {
  journal.submit(
      [request](io::Store& store) {
        return EventBatch{std::make_shared<const std::vector<Event>>(
            store.events(request.session, request.after, stored_read_bytes))};
      },
      self.callback([promise = std::move(promise)](Result<EventBatch> batch) mutable {
        promise.deliver(std::move(batch));
      }));
}

caf::actor spawn_stream(caf::actor_system& system, SessionHandle session,
                        io::ClaimedSession claim) {
  return spawn<Stream>(system, std::move(session), std::move(claim));
}

}  // namespace drover
