#include <drover/actors/protocol.hpp>
#include <drover/codex/requests.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

/// How often to ask again while an earlier process lets go of the thread.
constexpr Duration resume_interval{100};

/// What the journal knows of the conversation so far.
struct Past {
  io::StoredThread thread;
  bool has_completed_turn = false;
  std::vector<RawJson> items;
};

/// Opens Codex's thread in steps: plan, recall the past, lease, start or resume, catch up, store.
class Thread {
 public:
  Thread(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  caf::behavior make_behavior() {
    return {[this](OpenThread) {
      opening_ = std::make_unique<Opening>(self_.promise<OpenThread>());
      self_.offload(
          session_->services.blocking,
          [session = session_] {
            return session->services.provisioner.plan(session->id, session->choices);
          },
          next([this](launch::ThreadPlan& plan) {
            opening_->plan = std::move(plan);
            self_.ask(session_->stream, Flush{}, next([this](Done) { recall(); }));
          }));
    }};
  }

 private:
  struct Opening {
    explicit Opening(Promise<std::string> answer) : promise(std::move(answer)) {}

    Promise<std::string> promise;
    launch::ThreadPlan plan;
    Past past;
    Duration waited{};
    Timer retry;
  };

  /// Goes on to `step` with a result's value, or gives up with its error.
  template <class Step>
  struct Next {
    Thread* thread;
    Step step;

    template <class T>
    void operator()(Result<T> result) const {
      result.ok() ? step(result.value()) : thread->give_up(result.error());
    }
  };

  template <class Step>
  Next<Step> next(Step step) {
    return {this, std::move(step)};
  }

  void recall() {
    session_->services.journal.submit(
        [key = session_->key](io::Store& store) {
          return Past{store.thread(key), store.has_completed_turn(key), store.history(key)};
        },
        self_.callback(next([this](Past& past) {
          opening_->past = std::move(past);
          self_.ask(session_->process, TakeLease{opening_->plan.host},
                    next([this](Done) { opening_->past.thread.id.empty() ? start() : resume(); }));
        })));
  }

  void start() {
    self_.ask(session_->rpc,
              Call{codex::start_thread(session_->choices, opening_->plan.surroundings)},
              next([this](const RawJson& reply) { catch_up(reply, opening_->past.items); }));
  }

  void resume() {
    auto request = codex::resume_thread(session_->choices, opening_->plan.surroundings,
                                        opening_->past.thread.id);
    self_.ask(session_->rpc, Call{std::move(request)}, [this](Result<RawJson> reply) {
      if (!reply.ok()) return on_resume_refused(reply.error());
      const auto& instructions = opening_->plan.surroundings.instructions;
      std::vector<RawJson> news;
      if (digest(instructions) != opening_->past.thread.instructions) {
        news.push_back(codex::instructions_item(instructions));
      }
      catch_up(reply.value(), news);
    });
  }

  void on_resume_refused(const Error& error) {
    if (codex::is_thread_held_elsewhere(error) &&
        opening_->waited < session_->services.settings.timeouts.request) {
      opening_->waited += resume_interval;
      opening_->retry = self_.after(resume_interval, [this] { resume(); });
    } else if (!codex::is_thread_missing(error)) {
      give_up(error);
    } else if (opening_->past.has_completed_turn) {
      give_up({ErrorCode::history_lost,
               fmt::format("Codex no longer has the thread of session `{}`: its home was removed, "
                           "or the session has moved to or from a login",
                           session_->id.value)});
    } else {
      // Codex stores no thread that has had no turn.
      start();
    }
  }

  void catch_up(const RawJson& reply, const std::vector<RawJson>& items) {
    auto id = JsonView(reply.text)["thread"]["id"].text();
    if (id.empty()) return give_up({ErrorCode::protocol_error, "Codex gave the thread no id"});
    if (items.empty()) return remember(id);
    self_.ask(session_->rpc, Call{codex::inject_items(id, items)},
              next([this, id](const RawJson&) { remember(id); }));
  }

  void remember(const std::string& id) {
    if (session_->choices.history == History::journal) return finish(id);
    const io::StoredThread stored{id, digest(opening_->plan.surroundings.instructions)};
    session_->services.journal.submit(
        [key = session_->key, stored](io::Store& store) {
          return store.set_thread(key, stored), Done{};
        },
        self_.callback(next([this, id](Done) { finish(id); })));
  }

  void give_up(const Error& error) {
    tell(session_->process, DropLease{error});
    finish(error);
  }

  void finish(Result<std::string> result) {
    opening_->promise.deliver(std::move(result));
    opening_.reset();
  }

  Self& self_;
  SessionHandle session_;
  std::unique_ptr<Opening> opening_;  ///< The turn actor asks for one at a time.
};

}  // namespace

caf::actor spawn_thread(caf::actor_system& system, SessionHandle session) {
  return spawn<Thread>(system, std::move(session));
}

}  // namespace drover
