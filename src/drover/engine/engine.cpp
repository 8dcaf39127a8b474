#include <drover/engine/actor_engine.hpp>
#include <drover/engine/client.hpp>
#include <drover/engine/loop_scheduler.hpp>
#include <drover/launch/choices.hpp>
#include <drover/messages/cluster_commands.hpp>
#include <drover/supervisors/admission.hpp>

#include <condition_variable>

namespace drover {
namespace {

/// A reply of `Done` gives a future of nothing.
template <class Command>
auto request(const caf::actor& client, const caf::actor& engine, Command command) {
  using Reply = typename Command::Reply;
  constexpr bool is_void = std::same_as<Reply, Done>;
  auto promise = std::make_shared<std::promise<std::conditional_t<is_void, void, Reply>>>();
  auto future = promise->get_future();
  ask_from_outside(client, engine, std::move(command), [promise](Result<Reply> reply) {
    if (!reply.ok()) return promise->set_exception(std::make_exception_ptr(Failure(reply.error())));
    if constexpr (is_void) {
      promise->set_value();
    } else {
      promise->set_value(std::move(reply.value()));
    }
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
  State(Settings settings, std::shared_ptr<Gateway> given)
      : gateway(std::move(given)),
        system(configured()),
        engine(system, std::move(settings), {}, &loop, gateway.get()) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// Every session is closed by now, so each reader ends with what the journal holds.
  ~State() { readers.wait(); }

  caf::actor_system_config& configured() {
    schedule_on(loop, config);
    return config;
  }

  template <class Command>
  auto call(Command command) {
    return request(spawn_client(system), engine.actor(), std::move(command)).get();
  }

  /// A `Session` may outlive its session, as when that is destroyed. The next one under its id is
  /// not its own, so this marks it as closed.
  void set_handle(const SessionId& id, std::atomic<bool>* is_closed) {
    const std::lock_guard lock(handles_mutex);
    if (auto* earlier = std::exchange(handles[id], is_closed)) *earlier = true;
  }

  void drop_handle(const SessionId& id, std::atomic<bool>& is_closed) {
    const std::lock_guard lock(handles_mutex);
    if (!is_closed.exchange(true)) handles.erase(id);
  }

  std::shared_ptr<Gateway> gateway;
  std::mutex handles_mutex;
  std::map<SessionId, std::atomic<bool>*> handles;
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

  template <class Command>
  auto send(Command command) const {
    command.session = opened.session;
    return request(client, engine(), std::move(command));
  }

  /// A reader of one turn, and the future of its outcome.
  auto turn_reading(EventCallback on_event, EventTypes types) const {
    auto promise = std::make_shared<std::promise<TurnFinished>>();
    auto reader = reading(std::move(on_event), [promise](TurnFinished outcome) {
      promise->set_value(std::move(outcome));
    });
    reader->types = std::move(types);
    return std::pair(std::move(reader), promise->get_future());
  }

  template <class Command>
  std::future<TurnFinished> run(Command command, EventCallback on_event, EventTypes types) const {
    auto started = turn_reading(std::move(on_event), std::move(types));
    ask_from_outside(client, engine(), std::move(command),
                     [&reader = self(), reading = started.first](Result<TurnAccepted> accepted) {
                       if (!accepted.ok()) return reading->on_end(failed_turn(accepted.error()));
                       reading->turn = accepted.value().turn;
                       reading->after = accepted.value().seq - 1;
                       read_events(reader, reading);
                     });
    return std::move(started.second);
  }

  void begin(const std::shared_ptr<Reading>& reader) const {
    tell(client, Invoke{[&actor = self(), reader] { read_events(actor, reader); }});
  }
};

Engine::Engine(Settings settings, std::shared_ptr<Gateway> gateway)
    : state_(std::make_shared<State>(std::move(settings), std::move(gateway))) {}

Session Engine::open(const std::string& id, SessionSettings settings) {
  auto client = spawn_client(state_->system);
  auto opened =
      request(client, state_->engine.actor(), OpenSession{{id}, std::move(settings)}).get();
  auto session = std::make_unique<Session::State>(state_, std::move(client), std::move(opened));
  state_->set_handle(session->opened.session, &session->is_closed);
  return Session(std::move(session));
}

std::vector<std::string> Engine::unfinished() const {
  std::vector<std::string> ids;
  for (const auto& session :
       state_->call(ListSessions{{}, std::numeric_limits<std::int64_t>::max(), true})) {
    if (!session.open && !session.owner.empty()) ids.push_back(session.id.value);
  }
  return ids;
}

std::vector<SessionInfo> Engine::list(const std::string& after, std::size_t limit) const {
  return state_->call(ListSessions{{after}, limit});
}

SessionInfo Engine::describe(const std::string& id) const {
  return state_->call(DescribeSession{{id}});
}

std::vector<Event> Engine::events(const std::string& id, std::uint64_t after) const {
  return *state_->call(ReadEvents{{id}, after, false}).events;
}

Transcript Engine::export_history(const std::string& id) const {
  return state_->call(ExportSession{{id}});
}

RawJson Engine::patch(const std::string& id) const { return state_->call(ReadPatch{{id}}); }

std::string Engine::import_history(const std::string& id, Transcript messages,
                                   SessionSettings settings) {
  return state_->call(ImportSession{{id}, std::move(messages), std::move(settings)}).value;
}

std::string Engine::fork(const std::string& id, const std::string& new_id,
                         const std::string& turn) {
  return state_->call(ForkSession{{id}, {new_id}, {turn}}).value;
}

void Engine::cancel(const std::string& id) { state_->call(CancelTurn{{id}}); }

void Engine::destroy(const std::string& id) { state_->call(DestroySession{{id}}); }

std::size_t Engine::prune(Duration age) { return state_->call(PruneSessions{age}); }

void Engine::check(const SessionSettings& settings) const {
  const auto& services = state_->engine.services();
  check_repository(services, layered(services.settings.session, settings));
  if (services.is_in_cluster) return;
  launch::check_codex(services.settings);
  launch::choose(services.settings, services.environment,
                 layered(services.settings.session, settings));
}

std::vector<Model> Engine::models() const { return state_->engine.services().provisioner.models(); }

std::vector<EndpointInfo> Engine::endpoints() const { return state_->call(ListEndpoints{}); }

void Engine::prepare() const {
  if (!state_->gateway) state_->engine.services().provisioner.ready();
}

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
  return state_->run(SubmitTurn{state_->opened.session, std::move(prompt)}, std::move(on_event),
                     std::move(types));
}

std::future<TurnFinished> Session::compact() {
  return state_->run(CompactSession{state_->opened.session}, {}, {});
}

std::future<InputReceipt> Session::steer(std::string id, Prompt prompt) {
  return state_->send(SteerTurn{.id = std::move(id), .prompt = std::move(prompt)});
}

const std::vector<TurnInfo>& Session::earlier_turns() const { return state_->opened.turns; }

std::future<TurnFinished> Session::join(const TurnInfo& turn, EventCallback on_event,
                                        EventTypes types) {
  auto [reading, outcome] = state_->turn_reading(std::move(on_event), std::move(types));
  reading->turn = turn.id;
  reading->after = turn.seq - 1;
  state_->begin(reading);
  return std::move(outcome);
}

std::future<void> Session::follow(std::uint64_t after, EventCallback on_event) {
  auto promise = std::make_shared<std::promise<void>>();
  auto reading = state_->reading(std::move(on_event), [promise](const TurnFinished& end) {
    if (!end.error || end.error->code == ErrorCode::closed) return promise->set_value();
    promise->set_exception(std::make_exception_ptr(Failure(*end.error)));
  });
  reading->after = after;
  auto future = promise->get_future();
  state_->begin(reading);
  return future;
}

// Not `CancelTurn`, which would reach whoever has the session once it is closed here.
std::future<void> Session::cancel() { return stop(); }

void Session::update(SessionSettings settings) {
  state_->send(UpdateSession{.settings = std::move(settings)}).get();
}

void Session::set_tools(std::vector<Tool> tools) {
  state_->send(UpdateSession{.settings = {.tools = std::move(tools)}, .replace_tools = true}).get();
}

std::future<void> Session::wake() { return state_->send(WakeSession{}); }

std::future<void> Session::stop() { return state_->send(StopSession{}); }

std::future<ShellOutcome> Session::run(ShellCommand command) {
  return state_->send(RunCommand{.command = std::move(command)});
}

std::future<ToolReceipt> Session::answer_tool(std::string call, ToolAnswer answer) {
  return state_->send(AnswerTool{.call = std::move(call), .answer = std::move(answer)});
}

std::future<void> Session::answer_approval(std::string approval, Decision decision,
                                           RawJson content) {
  return state_->send(AnswerApproval{
      .approval = std::move(approval), .decision = decision, .content = std::move(content)});
}

void Session::close() {
  std::call_once(state_->closed, [this] {
    state_->send(CloseSession{}).wait();
    state_->owner->drop_handle(state_->opened.session, state_->is_closed);
  });
}

}  // namespace drover
