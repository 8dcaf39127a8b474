#include <drover/engine/actor_engine.hpp>
#include <drover/engine/client.hpp>
#include <drover/engine/loop_scheduler.hpp>
#include <drover/launch/choices.hpp>

#include <condition_variable>

namespace drover {
namespace {

template <class Command>
std::future<typename Command::Reply> request(const caf::actor& client, const caf::actor& engine,
                                             Command command) {
  using Reply = typename Command::Reply;
  auto promise = std::make_shared<std::promise<Reply>>();
  auto future = promise->get_future();
  ask_from_outside(client, engine, std::move(command), [promise](Result<Reply> reply) {
    if (reply.ok()) return promise->set_value(std::move(reply.value()));
    promise->set_exception(std::make_exception_ptr(Failure(reply.error())));
  });
  return future;
}

/// Counts the readers that are under way, so that shutdown can wait for the last.
class Readers {
 public:
  void enter() {
    const std::lock_guard lock(mutex_);
    ++count_;
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    if (--count_ == 0) empty_.notify_all();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    empty_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable empty_;
  std::size_t count_ = 0;
};

}  // namespace

struct Engine::State {
  explicit State(Settings settings)
      : system(configured()), engine(system, std::move(settings), {}, &loop) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// Every session is closed by now, so each reader ends with what the journal holds.
  ~State() { readers.wait(); }

  caf::actor_system_config& configured() {
    schedule_on(loop, config);
    return config;
  }

  io::Loop loop;
  Readers readers;
  caf::actor_system_config config;
  caf::actor_system system;
  ActorEngine engine;
};

struct Session::State {
  std::shared_ptr<Engine::State> owner;
  caf::actor client;
  SessionOpened opened;
  std::once_flag closed{};
  std::atomic<bool> is_closed = false;

  /// Once closed, the id may belong to another `Session`.
  caf::actor engine() const { return is_closed ? caf::actor() : owner->engine.actor(); }
  Self& self() const { return *caf::actor_cast<Self*>(client); }

  std::shared_ptr<Reading> reading(EventCallback on_event,
                                   std::function<void(TurnFinished)> on_end) const {
    owner->readers.enter();
    return std::make_shared<Reading>(Reading{
        .engine = owner->engine.actor(),
        .callbacks = owner->engine.services().user_code,
        .session = opened.session,
        .on_event = std::move(on_event),
        .on_end = [readers = &owner->readers, on_end = std::move(on_end)](TurnFinished outcome) {
          on_end(std::move(outcome));
          readers->leave();
        }});
  }
};

Engine::Engine(Settings settings) : state_(std::make_shared<State>(std::move(settings))) {}

Session Engine::open(const std::string& id, SessionSettings settings) {
  auto client = spawn_client(state_->system);
  auto opened =
      request(client, state_->engine.actor(), OpenSession{{id}, std::move(settings)}).get();
  return Session(std::make_unique<Session::State>(state_, std::move(client), std::move(opened)));
}

void Engine::check(const SessionSettings& settings) const {
  const auto& services = state_->engine.services();
  launch::check_codex(services.settings);
  launch::choose(services.settings, services.environment,
                 layered(services.settings.session, settings));
}

void Engine::prepare() const { launch::ensure_codex(state_->engine.services().settings); }

Session::Session(std::unique_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&& other) noexcept = default;

Session& Session::operator=(Session&& other) noexcept {
  const Session replaced(std::exchange(state_, std::move(other.state_)));
  return *this;
}

Session::~Session() {
  if (state_) close();
}

const std::string& Session::id() const { return state_->opened.session.value; }

std::uint64_t Session::opened_at() const { return state_->opened.last_seq; }

std::future<TurnFinished> Session::submit(std::string text, EventCallback on_event) {
  return submit(Prompt{std::move(text)}, std::move(on_event));
}

std::future<TurnFinished> Session::submit(Prompt prompt, EventCallback on_event, EventTypes types) {
  auto promise = std::make_shared<std::promise<TurnFinished>>();
  auto reading = state_->reading(std::move(on_event), [promise](TurnFinished outcome) {
    promise->set_value(std::move(outcome));
  });
  reading->types = std::move(types);
  auto future = promise->get_future();
  ask_from_outside(state_->client, state_->engine(),
                   SubmitTurn{state_->opened.session, std::move(prompt)},
                   [&client = state_->self(), reading](Result<TurnAccepted> accepted) {
                     if (!accepted.ok()) return reading->on_end(failed_turn(accepted.error()));
                     reading->turn = accepted.value().turn;
                     reading->after = accepted.value().seq - 1;
                     read_events(client, reading);
                   });
  return future;
}

std::future<void> Session::follow(std::uint64_t after, EventCallback on_event) {
  auto promise = std::make_shared<std::promise<void>>();
  auto reading = state_->reading(std::move(on_event), [promise](const TurnFinished& end) {
    if (!end.error || end.error->code == ErrorCode::closed) return promise->set_value();
    promise->set_exception(std::make_exception_ptr(Failure(*end.error)));
  });
  reading->after = after;
  auto future = promise->get_future();
  tell(state_->client,
       Invoke{[&client = state_->self(), reading] { read_events(client, reading); }});
  return future;
}

void Session::cancel() {
  request(state_->client, state_->engine(), CancelTurn{state_->opened.session});
}

std::future<ToolReceipt> Session::answer_tool(std::string call, ToolAnswer answer) {
  return request(state_->client, state_->engine(),
                 AnswerTool{state_->opened.session, std::move(call), std::move(answer)});
}

void Session::close() {
  std::call_once(state_->closed, [this] {
    request(state_->client, state_->engine(), CloseSession{state_->opened.session}).wait();
    state_->is_closed = true;
  });
}

}  // namespace drover
