#include <drover/actors/protocol.hpp>
#include <drover/codex/requests.hpp>
#include <drover/history/copies.hpp>
#include <drover/history/lookup.hpp>
#include <drover/io/doorbell.hpp>
#include <drover/io/log.hpp>
#include <drover/supervisors/admission.hpp>
#include <drover/supervisors/tree.hpp>
#include <drover/supervisors/unowned.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

using namespace std::chrono_literals;

constexpr Duration cancel_poll = 20ms;
constexpr Duration retention_interval = 1h;

/// An owner may close the session before it gets to say how the cancel went.
void check_last_turn(io::Store& store, io::SessionKey session) {
  std::uint64_t started = 0;
  for (const auto& turn : store.turns(session)) started = std::max(started, turn.started);
  store.scan(session, started, [](const Event& event) {
    const auto* outcome = event.as<TurnFinished>();
    if (outcome != nullptr && outcome->error &&
        outcome->error->code == ErrorCode::cancel_unconfirmed)
      throw Failure(*outcome->error);
    return true;
  });
}

/// Ends the unfinished turns of a session that nobody has, or asks its owner to. Tells whether
/// that is done.
bool try_cancel(io::Store& store, const SessionId& session, bool asked_before) {
  const auto key = store.key_of(session);
  const auto request = store.cancel_request(key);
  if (attempt([&] { return store.own(session); }).ok()) {
    if (asked_before) check_last_turn(store, key);
    // The write lock of this commit keeps any other process from claiming it meanwhile.
    end_turns(store, session, {TurnStatus::interrupted});
    return true;
  }
  if (asked_before && !request.asked) {
    if (request.failure.empty()) return true;
    throw Failure(ErrorCode::cancel_unconfirmed, request.failure);
  }
  store.set_cancel_request(key, true);
  io::ring(request.doorbell, session.value);
  return false;
}

/// Serves the commands for sessions that need not be open.
class Records {
 public:
  Records(Self& self, const Services* services, Address commands)
      : self_(self), services_(*services), commands_(std::move(commands)) {}
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;

  ~Records() {
    for (const auto& eraser : erasers_) ask_to_stop(eraser);
  }

  caf::behavior make_behavior() {
    return {
        [this](const ListSessions& request) {
          read([request, owner = services_.claimant.owner](
                   io::Store& store) { return store.list(request, owner); },
               answer<ListSessions>());
        },
        [this](const DescribeSession& request) {
          read([request](io::Store& store) { return store.describe(request.session); },
               answer<DescribeSession>());
        },
        [this](const DescribeTurn& request) {
          read([request](io::Store& store) { return history::report_turn(store, request); },
               answer<DescribeTurn>());
        },
        // Of a session that is not open, only a repeat can be answered.
        [this](const SubmitTurn& repeat) {
          read(
              [secrets = &services_.secrets, repeat](io::Store& store) {
                const auto prompt = checked(repeat.prompt);
                auto work =
                    codex::to_json(codex::Work{codex::input_items(prompt), prompt.output_schema});
                secrets->redact(work.text);
                return history::earlier_turn(store, store.key_of(repeat.session), repeat.turn,
                                             work);
              },
              answer<SubmitTurn>());
        },
        [this](const AnswerTool& repeat) {
          read(
              [repeat](io::Store& store) {
                return history::earlier_receipt(store, store.key_of(repeat.session), repeat);
              },
              answer<AnswerTool>());
        },
        [this](const AnswerApproval& repeat) {
          read(
              [repeat](io::Store& store) {
                return history::earlier_decision(store, store.key_of(repeat.session), repeat);
              },
              answer<AnswerApproval>());
        },
        [this](ListModels) {
          self_.offload(
              services_.blocking,
              [provisioner = &services_.provisioner] { return provisioner->models(); },
              answer<ListModels>());
        },
        [this](const ExportSession& request) {
          read(
              [request](io::Store& store) {
                return history::read_transcript(store, store.key_of(request.session));
              },
              answer<ExportSession>());
        },
        [this](ImportSession& request) {
          const auto session = request.session;
          self_.offload(
              services_.blocking,
              [secrets = &services_.secrets, request = std::move(request)] {
                return history::imported(request.messages,
                                         settings_record(request.settings, *secrets));
              },
              create(session, self_.promise<ImportSession>()));
        },
        [this](const ForkSession& request) {
          read(
              [settings = &services_.settings, request](io::Store& store) {
                return history::forked(store, *settings, request.session, request.turn);
              },
              create(request.as, self_.promise<ForkSession>()));
        },
        [this](const CancelTurn& request) {
          const auto deadline = self_.now() + services_.settings.timeouts.request;
          cancel(request.session, std::make_shared<Promise<Done>>(self_.promise<CancelTurn>()),
                 deadline, false);
        },
        [this](const DoorbellRang& rang) { on_ring(rang.session); },
        [this](const DestroySession& request) {
          destroy(request.session, self_.promise<DestroySession>());
        },
        [this](const PruneSessions& request) { prune(request.age, answer<PruneSessions>()); },
        [this](BeginRetention) { retain(); },
    };
  }

  /// A short-lived program must get its pruning done too.
  void stop() {
    stopping_ = true;
    if (pruning_ == 0) self_.quit();
  }

 private:
  using Time = std::chrono::steady_clock::time_point;

  template <class Command>
  std::function<void(Result<typename Command::Reply>)> answer() {
    return answering(self_.promise<Command>());
  }

  template <class Work, class Then>
  void read(Work work, Then then) {
    read_journal(self_, services_, std::move(work), std::move(then));
  }

  /// Gives the handler that stores a new session's beginning.
  std::function<void(Result<history::Beginning>)> create(const SessionId& id,
                                                         Promise<SessionId> answer) {
    return [this, id, promise = std::make_shared<Promise<SessionId>>(std::move(answer))](
               Result<history::Beginning> beginning) {
      services_.journal.submit(
          [secrets = &services_.secrets, id,
           given = std::make_shared<Result<history::Beginning>>(std::move(beginning))](
              io::Store& store) {
            auto session = given_or_new(id);
            history::redact(given->value(), *secrets);
            history::create_session(store, session, given->value());
            return session;
          },
          self_.callback(
              [promise](Result<SessionId> created) { promise->deliver(std::move(created)); }));
    };
  }

  void cancel(const SessionId& session, const std::shared_ptr<Promise<Done>>& promise,
              Time deadline, bool asked) {
    services_.journal.submit(
        [session, asked](io::Store& store) { return try_cancel(store, session, asked); },
        self_.callback([=, this](Result<bool> done) {
          polls_.erase(promise.get());
          if (!done.ok()) return promise->deliver(done.error());
          if (done.value()) return promise->deliver(Done{});
          if (self_.now() >= deadline) {
            return promise->deliver(Error{
                ErrorCode::cancel_unconfirmed,
                fmt::format("the process that has session `{}` does not answer", session.value)});
          }
          polls_[promise.get()] =
              self_.after(cancel_poll, [=, this] { cancel(session, promise, deadline, true); });
        }));
  }

  void on_ring(const SessionId& session) {
    if (!rung_.insert(session).second) return;
    services_.journal.submit(
        [session, bell = services_.claimant.doorbell](io::Store& store) {
          const auto request = store.cancel_request(store.key_of(session));
          return request.asked && request.doorbell == bell;
        },
        self_.callback([this, session](Result<bool> asked) {
          if (!asked.ok() || !asked.value()) return static_cast<void>(rung_.erase(session));
          self_.ask(commands_, StopSession{session}, [this, session](const Result<Done>& stopped) {
            report_cancel(session, stopped);
          });
        }));
  }

  /// A session that is closing goes unanswered: the asker finds it free soon enough.
  void report_cancel(const SessionId& session, const Result<Done>& stopped) {
    const bool known = stopped.ok() || stopped.error().code == ErrorCode::cancel_unconfirmed;
    services_.journal.submit(
        [session, known, failure = stopped.ok() ? "" : stopped.error().message](io::Store& store) {
          if (known) store.set_cancel_request(store.key_of(session), false, failure);
          return Done{};
        },
        self_.callback([this, session](const Result<Done>&) { rung_.erase(session); }));
  }

  void destroy(const SessionId& session, Promise<Done> answer) {
    auto& promises = destroying_[session];
    promises.push_back(std::move(answer));
    if (promises.size() > 1) return;
    self_.ask(commands_, CloseSession{session}, [this, session](const auto&) {
      erase({session}, [this, session](const Result<bool>& erased) {
        const auto entry = destroying_.extract(session);
        for (auto& promise : entry.mapped())
          promise.deliver(erased.ok() ? Result(Done{}) : erased.error());
      });
    });
  }

  void erase(Erase request, std::function<void(Result<bool>)> then) {
    const auto eraser = *erasers_.insert(spawn_eraser(self_.system(), services_)).first;
    self_.ask(eraser, std::move(request),
              [this, eraser, then = std::move(then)](Result<bool> erased) {
                erasers_.erase(eraser);
                then(std::move(erased));
              });
  }

  struct Pruning {
    Event::Time before;
    std::function<void(Result<std::size_t>)> then;
    std::vector<SessionId> left{};
    std::size_t count = 0;
    std::optional<Error> failure{};
  };

  void prune(Duration age, std::function<void(Result<std::size_t>)> then) {
    ++pruning_;
    const auto before = std::chrono::floor<Duration>(std::chrono::system_clock::now()) - age;
    read([before](io::Store& store) { return store.unused_since(before); },
         [this, pruning = std::make_shared<Pruning>(Pruning{before, std::move(then)})](
             Result<std::vector<SessionId>> old) {
           if (old.ok()) {
             pruning->left = std::move(old.value());
           } else {
             pruning->failure = old.error();
           }
           prune_next(pruning);
         });
  }

  void prune_next(const std::shared_ptr<Pruning>& pruning) {
    if (pruning->left.empty()) {
      pruning->then(pruning->failure ? Result<std::size_t>(*pruning->failure) : pruning->count);
      if (--pruning_ == 0 && stopping_) self_.quit();
      return;
    }
    erase({pruning->left.back(), pruning->before}, [this, pruning](Result<bool> erased) {
      pruning->left.pop_back();
      if (!erased.ok()) pruning->failure = erased.error();
      pruning->count += erased.ok() && erased.value() ? 1 : 0;
      prune_next(pruning);
    });
  }

  void retain() {
    const auto days = services_.settings.retention_days;
    if (!days) return;
    prune(std::chrono::days(std::min<std::size_t>(*days, 1'000'000)),
          [this](const Result<std::size_t>& pruned) {
            if (!pruned.ok())
              io::log_error("cannot remove old sessions: " + pruned.error().message);
            retention_ = self_.after(retention_interval, [this] { retain(); });
          });
  }

  Self& self_;
  const Services& services_;
  Address commands_;
  std::map<const void*, Timer> polls_;
  std::map<SessionId, std::vector<Promise<Done>>> destroying_;
  std::set<SessionId> rung_;
  std::set<caf::actor> erasers_;
  std::size_t pruning_ = 0;
  bool stopping_ = false;
  Timer retention_;
};

}  // namespace

caf::actor spawn_records(caf::actor_system& system, const Services& services, Address commands) {
  return spawn<Records>(system, &services, std::move(commands));
}

}  // namespace drover
