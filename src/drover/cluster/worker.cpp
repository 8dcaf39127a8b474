#include <drover/cluster/calls.hpp>
#include <drover/cluster/holdings.hpp>
#include <drover/cluster/lease.hpp>
#include <drover/cluster/queue.hpp>
#include <drover/cluster/threads.hpp>
#include <drover/cluster/warden.hpp>
#include <drover/cluster/wire.hpp>
#include <drover/cluster/worker.hpp>
#include <drover/engine/port.hpp>
#include <drover/io/log.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

namespace drover::cluster {
namespace {

using namespace std::chrono_literals;

/// For a front's next word about a session that keeps its place meanwhile.
constexpr Duration place_time = 2s;
constexpr Duration look_interval = 100ms;

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return to_utf8(name.data());
}

}  // namespace

class Worker::State final : public Gateway, public Observer {
 public:
  State(Settings settings, std::size_t concurrency)
      : info{random_name(), host_name(), wall_time(), concurrency},
        streams_(settings.cluster),
        lease_(streams_.leases(), info.name, settings.cluster.lease,
               [this](Time deadline) { switch_.set(deadline); }) {
    streams_.set_lease(settings.cluster.lease);
    settings.limits.running_turns =
        std::min(settings.limits.running_turns.value_or(concurrency), concurrency);
    port_.emplace(loop_, std::move(settings), *this, this);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() override {
    stop_taking_work();
    sweeping_.reset();
    tidying_.reset();
    port_.reset();
    loop_.join();
  }

  void begin() {
    if (port_) port_->prepare();
    for (const auto deadline = Clock::now() + patience; !renew();) {
      if (Clock::now() >= deadline)
        throw Failure(ErrorCode::storage_error, "NATS does not store the worker's lease");
    }
    renewing_.emplace([this] { return renew() ? lease_.interval() : 0ms; });
    for (const auto& report : read_reports(streams_)) {
      for (const auto& endpoint : report.endpoints) {
        if (endpoint.state == EndpointState::paused && endpoint.resets > wall_time())
          engine().pause(endpoint);
      }
    }
    pulling_.emplace([this] { return pull(), 0ms; });
    tidying_.emplace([this] { return tidy(); });
    sweeping_.emplace([this] { return sweep(); });
  }

  void drain() {
    stop_taking_work();
    const auto deadline = Clock::now() + engine().settings.cluster.drain;
    for (; Clock::now() < deadline && !holdings_->sessions().empty();
         std::this_thread::sleep_for(look_interval))
      release_idle(0ms);
  }

  WorkerInfo info;

 private:
  /// A session that the local engine has open.
  struct Open {
    bool is_eager = false;
    Time last_used = Clock::now();
  };

  const LocalEngine& engine() const { return *engine_; }

  // -- As the local engine's gateway --

  Settings local_settings(Settings settings) override {
    settings.owner = "drover worker";
    // These are for each front to say.
    settings.session.answers_approvals.reset();
    settings.session.repository.reset();
    settings.session.revision.reset();
    reach_ = {.sandbox = std::exchange(settings.session.sandbox, {}),
              .network = std::exchange(settings.session.network, {}),
              .writable_roots = std::exchange(settings.session.writable_roots, {}),
              .git = std::exchange(settings.session.git, {})};
    return with_scratch_state(std::move(settings), scratch_);
  }

  Observer* local_observer() override { return this; }
  void send(AnyRequest request) override { engine().send(std::move(request)); }

  void start(LocalEngine local, Observer* /*observer*/) override {
    engine_ = std::make_unique<LocalEngine>(std::move(local));
    replica_ = std::make_unique<Replica>(
        log_, streams_.spending(), engine(), info.name,
        [](const Error& error) { start_anew("sessions cannot be recorded: " + error.message); });
    holdings_ = std::make_unique<Holdings>(streams_, log_, *replica_, engine());
    auto& nats = streams_.nats();
    const auto spending = streams_.subject("spending.");
    subscriptions_ = {
        nats.subscribe(spending + '>',
                       [this, skip = spending.size()](const Nats::Message& message) {
                         replica_->ledger().hear(message.subject.substr(skip), message.data);
                       }),
        nats.subscribe(streams_.subject("pauses"), [this](const Nats::Message& message) {
          const auto report = decode<Report>(message.data);
          if (report.worker.name == info.name) return;
          for (const auto& endpoint : report.endpoints) engine().pause(endpoint);
        })};
    callee_.emplace(nats, orders_subject(streams_, info.name),
                    [this](const std::string& request, const Callee::Respond& respond) {
                      on_order(request, respond);
                    });
  }

  /// Codex has exited, so the lease may go early.
  void stop() override {
    strands_.close();
    const auto left = attempt([&] {
      for (const auto& session : holdings_ ? holdings_->sessions() : std::vector<SessionId>{})
        release(session);
      renewing_.reset();
      return lease_.give_up(), Done{};
    });
    if (!left.ok()) io::log_error(left.error().message);
    renewing_.reset();
    subscriptions_.clear();
    holdings_.reset();
    replica_.reset();
  }

  // -- As its observer, on the loop --

  void opened(const SessionId& session, const std::vector<TurnInfo>& turns,
              const std::vector<Event>& /*approvals*/) override {
    const std::lock_guard lock(mutex_);
    open_[session].last_used = Clock::now();
    for (const auto& turn : turns) {
      if (!turn.status) places_.begin(session);
    }
  }

  void stored(const SessionId& session, const std::vector<Event>& events) override {
    announce({News::Kind::events, session, info.name, events.back().seq, events});
    for (const auto& event : events) {
      const bool is_over = event.as<TurnFinished>() != nullptr;
      if (event.as<TurnQueued>() != nullptr) begin_work(session);
      if (is_over) end_work(session);
      if (const auto* notice = event.as<Notice>(); notice != nullptr && notice->kind == "paused")
        strands_.post([this] { share_pauses(engine().call(ListEndpoints{})); });
      if ((is_over || event.as<StepFinished>() != nullptr) && event.agent.empty() &&
          holdings_->has_checkout(session)) {
        strands_.post(session, [this, session](const auto&) { holdings_->save_step(session); });
      }
    }
  }

  void broken(const SessionId& /*session*/, const Error& error) override {
    start_anew("the journal has failed: " + error.message);
  }

  void closed(const SessionId& session) override {
    {
      const std::lock_guard lock(mutex_);
      open_.erase(session);
      places_.leave(session);
    }
    room_.notify_one();
    // It may have ended by itself.
    strands_.post(session, [this, session](const auto&) {
      if (const std::lock_guard lock(mutex_); open_.contains(session)) return;
      if (holdings_->has(session)) release(session);
    });
  }

  void crashed(const std::vector<SessionId>& sessions) override {
    for (const auto& session : sessions) announce({News::Kind::crashed, session, info.name});
  }

  // -- Places --

  void begin_work(const SessionId& session) {
    const std::lock_guard lock(mutex_);
    places_.begin(session);
  }

  void end_work(const SessionId& session) {
    const auto now = Clock::now();
    const std::lock_guard lock(mutex_);
    const auto open = open_.find(session);
    if (open != open_.end()) open->second.last_used = now;
    places_.end(session, open != open_.end() && open->second.is_eager ? now + place_time : now);
    room_.notify_one();
  }

  /// The session takes a place while this lives.
  std::shared_ptr<void> at_work(const SessionId& session) {
    begin_work(session);
    return {nullptr, [this, session](void*) { end_work(session); }};
  }

  void pull() {
    const auto has_room = [this] {
      return !is_draining_ && places_.taken(Clock::now()) < info.concurrency;
    };
    if (std::unique_lock lock(mutex_); !room_.wait_for(lock, look_interval, has_room)) return;
    puller_.pull(
        [&](const SessionId& session) {
          // A turn of one of its own sessions may have come meanwhile.
          const std::lock_guard lock(mutex_);
          return has_room() && (places_.expect(session, Clock::now() + place_time), true);
        },
        [this](const SessionId& session) {
          const std::lock_guard lock(mutex_);
          places_.expect(session, {});
        });
  }

  void stop_taking_work() {
    is_draining_ = true;
    if (holdings_) holdings_->stop_fetching();
    pulling_.reset();
    if (renewing_) renewing_->hurry();
  }

  // -- Orders --

  void on_order(const std::string& request, const Callee::Respond& respond) {
    auto order = attempt([&] { return decode<Order>(request); });
    if (!order.ok()) return respond(encode(Answer<CloseSession>(order.error())));
    std::visit([&](auto& command) { on_command(std::move(command), respond); }, order.value());
  }

  /// The session's strand is busy with what this is to stop.
  void on_command(const Withdraw& command, const Callee::Respond& respond) {
    strands_.post([this, session = command.session, respond] {
      holdings_->stop_fetching(session);
      respond(encode(Answer<Withdraw>(Done{})));
    });
  }

  template <class Command>
  void on_command(Command command, const Callee::Respond& respond) {
    SessionId session;
    if constexpr (requires { command.session; }) session = command.session;
    strands_.post(session, [this, respond,
                            command = std::move(command)](const Strands::LetGo& let_go) mutable {
      auto done = attempt([&] { return carry_out(std::move(command), let_go); });
      // What the engine's own stop has cut off is for the next owner.
      const bool is_cut_off = !done.ok() && done.error().code == ErrorCode::closed && is_draining_;
      if (is_cut_off) return;
      outbox_.post(
          [respond, answer = encode(done.ok() ? done.value() : Answer<Command>(done.error()))] {
            respond(answer);
          });
    });
  }

  Answer<Adopt> carry_out(Adopt order, const Strands::LetGo& /*let_go*/) {
    const auto session = order.session;
    const bool is_eager = order.is_eager;
    const auto working = at_work(session);
    if (!order.is_bounded) order.defaults = layered(reach_, order.defaults);
    auto opened = is_draining_ && !holdings_->has(session) ? std::nullopt
                                                           : holdings_->adopt(std::move(order));
    if (!opened) return NotMine{};
    io::log_info("adopted", session);
    announce({News::Kind::adopted, session, info.name, opened->last_seq});
    const std::lock_guard lock(mutex_);
    open_[session].is_eager = is_eager;
    return std::move(*opened);
  }

  Answer<ListModels> carry_out(ListModels command, const Strands::LetGo& /*let_go*/) {
    return engine().call(command);
  }

  template <class Command>
  Answer<Command> carry_out(Command command, const Strands::LetGo& let_go) {
    using Reply = Command::Reply;
    const auto session = command.session;
    if (!holdings_->has(session)) return NotMine{};
    if constexpr (std::same_as<Command, CloseSession>) {
      return release(session), Done{};
    } else if constexpr (std::same_as<Command, DestroySession>) {
      holdings_->destroy(session);
      return announce({News::Kind::released, session, info.name}), Done{};
    } else if constexpr (std::same_as<Command, UpdateSession>) {
      return holdings_->update(std::move(command)), Done{};
    } else if constexpr (std::same_as<Command, ReadPatch>) {
      return holdings_->patch(session);
    } else {
      const auto working = std::same_as<Command, ListChildren> ? nullptr : at_work(session);
      const auto reply = std::make_shared<std::promise<Result<Reply>>>();
      engine().send(Request<Command>{std::move(command), [reply](Result<Reply> result) {
                                       reply->set_value(std::move(result));
                                     }});
      if (!keeps_order<Command>) let_go();
      return std::move(reply->get_future().get().value());
    }
  }

  /// A session that cannot be given up must lose its owner some other way.
  void release(const SessionId& session) {
    const auto released = attempt([&] { return holdings_->release(session), Done{}; });
    if (!released.ok()) start_anew("a session cannot be given up: " + released.error().message);
    io::log_info("released", session);
    announce({News::Kind::released, session, info.name});
  }

  /// The outbox keeps an event ahead of the reply that it accounts for.
  void announce(News news) {
    outbox_.post([this, news = std::move(news)]() mutable {
      auto bytes = encode(news);
      if (bytes.size() > streams_.nats().max_bytes()) {
        news.events.clear();
        bytes = encode(news);
      }
      streams_.nats().publish({news_subject(streams_, key_of(news.session)), std::move(bytes)});
    });
  }

  // -- Chores --

  /// Asking the engine also keeps one that hangs from holding its sessions.
  bool renew() {
    auto endpoints = attempt([&] { return engine().call(ListEndpoints{}); });
    Report report{info, {}, !engine().settings.offline_url.empty()};
    if (endpoints.ok()) share_pauses(report.endpoints = std::move(endpoints.value()));
    {
      const std::lock_guard lock(mutex_);
      report.worker.busy = places_.taken(Clock::now());
      report.worker.sessions = open_.size();
      report.worker.draining = is_draining_;
    }
    if (is_warden_stopped()) return true;
    const auto state = lease_.renew(encode(report));
    if (state == Lease::State::lost) start_anew("the lease has run out");
    return state == Lease::State::renewed;
  }

  /// Only those that this worker has met itself, or two would keep each other paused.
  void share_pauses(std::vector<EndpointInfo> endpoints) {
    {
      const std::lock_guard lock(mutex_);
      std::erase_if(endpoints, [&](const EndpointInfo& endpoint) {
        const auto before = std::exchange(shared_refusals_[endpoint.name], endpoint.refusals);
        return endpoint.state != EndpointState::paused || endpoint.refusals == before;
      });
    }
    if (!endpoints.empty())
      streams_.nats().publish({streams_.subject("pauses"), encode(Report{info, endpoints})});
  }

  bool is_idle(const SessionId& session, Duration time) {
    const std::lock_guard lock(mutex_);
    const auto open = open_.find(session);
    return open != open_.end() && !places_.has_work(session) &&
           open->second.last_used + time <= Clock::now();
  }

  void release_idle(Duration time) {
    for (const auto& session : holdings_->sessions()) {
      if (!is_idle(session, time)) continue;
      strands_.post(session, [this, session, time](const auto&) {
        if (is_idle(session, time)) release(session);
      });
    }
  }

  Duration tidy() {
    const auto idle = engine().settings.timeouts.idle;
    release_idle(idle);
    replica_->forget_unused();
    return std::min<Duration>(idle, 30s);
  }

  /// One worker does it for all.
  Duration sweep() {
    const auto retention = engine().settings.cluster.retention;
    const auto workers = streams_.leases().keys({});
    if (!workers.empty() && std::ranges::min(workers) == info.name) {
      log_.prune(wall_time() - retention, [this](const SessionId& session) {
        if (is_draining_) throw Failure(ErrorCode::closed, "the worker is stopping");
        return mark_inactive(streams_, session), true;
      });
    }
    return std::min<Duration>(retention, 1h);
  }

  JetStream streams_;
  SessionLog log_{streams_.records(), streams_.leases()};
  DeadMansSwitch switch_;
  Lease lease_;
  Puller puller_{streams_, info.name};
  std::atomic<bool> is_draining_ = false;

  std::mutex mutex_;
  std::condition_variable room_;
  Places places_;
  std::map<SessionId, Open> open_;
  std::map<std::string, std::size_t> shared_refusals_;

  /// The worker's defaults for what commands may reach. The engine does not know them, since a
  /// server's sessions must not get them.
  SessionSettings reach_;
  std::optional<Scratch> scratch_;
  std::unique_ptr<LocalEngine> engine_;
  std::unique_ptr<Replica> replica_;
  std::unique_ptr<Holdings> holdings_;
  Strands strands_;
  std::optional<Callee> callee_;
  io::Workers outbox_{1};
  std::vector<Nats::Subscription> subscriptions_;
  io::Loop loop_;
  std::optional<Port> port_;
  std::optional<Chore> renewing_;
  std::optional<Chore> pulling_;
  std::optional<Chore> tidying_;
  std::optional<Chore> sweeping_;
};

Worker::Worker(Settings settings, std::size_t concurrency)
    : state_(std::make_unique<State>(std::move(settings), concurrency)) {
  state_->begin();
}

Worker::~Worker() = default;

const std::string& Worker::name() const { return state_->info.name; }
void Worker::drain() { state_->drain(); }

}  // namespace drover::cluster
