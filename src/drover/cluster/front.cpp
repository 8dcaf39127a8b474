#include <drover/cluster/archive.hpp>
#include <drover/cluster/calls.hpp>
#include <drover/cluster/front.hpp>
#include <drover/cluster/lease.hpp>
#include <drover/cluster/queue.hpp>
#include <drover/cluster/seats.hpp>
#include <drover/cluster/wire.hpp>
#include <drover/io/log.hpp>
#include <drover/io/process.hpp>
#include <drover/launch/workspace.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

namespace drover::cluster {
namespace {

using namespace std::chrono_literals;
using LetGo = Strands::LetGo;

/// A batch waits for a place, and asks again in case its ticket was lost.
constexpr Duration ticket_time = 20s;

/// A server answers at once: its turns wait at the worker that has least to do.
constexpr Duration servers_ticket_time = 250ms;
constexpr Duration servers_patience = 10s;

template <class T, class... Types>
constexpr bool is_one_of = (std::same_as<T, Types> || ...);

void add_endpoint(EndpointInfo& sum, const EndpointInfo& more) {
  const auto running = sum.running + more.running;
  const auto waiting = sum.waiting + more.waiting;
  const auto refusals = sum.refusals + more.refusals;
  if (sum.name.empty() || more.state > sum.state) sum = more;
  std::tie(sum.running, sum.waiting, sum.refusals) = std::tie(running, waiting, refusals);
}

/// Takes each command to its session's owner, and finds the session one where it has none. A front
/// with an observer is a server.
class Front final : public Gateway {
 public:
  explicit Front(const ClusterSettings& settings) : streams_(settings) {}

  Settings local_settings(Settings settings) override {
    return with_scratch_state(std::move(settings), scratch_);
  }

  void start(LocalEngine local, Observer* observer) override {
    engine_ = std::make_unique<LocalEngine>(std::move(local));
    observer_ = observer;
    submitter_ = settings().owner.value_or("");
    archive_ = std::make_unique<Archive>(streams_, log_, *engine_);
    seats_ = std::make_unique<Seats>(streams_, *archive_, strands_, *engine_, observer,
                                     [this](const SessionId& session) { place_again(session); });
  }

  void recall_with(Recall recall) override { recall_ = std::move(recall); }

  void give_up_waiting() override {
    has_given_up_ = true;
    tickets_.give_up();
  }

  void stop() override {
    is_stopping_ = true;
    give_up_waiting();
    streams_.lose_patience();
    strands_.close();
    if (seats_) seats_->close();
    archive_.reset();
  }

  void send(AnyRequest any) override {
    std::visit([this](auto& request) { this->take(std::move(request)); }, any);
  }

 private:
  const Settings& settings() const { return engine_->settings; }

  // -- Commands --

  template <class Command>
  void take(Request<Command> request) {
    if constexpr (std::same_as<Command, OpenSession>) {
      auto named = attempt([&] { return given_or_new(request.command.session); });
      if (!named.ok()) return request.then(named.error());
      request.command.session = named.value();
    }
    if constexpr (requires { answer(request.command); }) {
      strands_.post([this, request = std::move(request)] {
        request.then(attempt([&] { return this->answer(request.command); }));
      });
    } else {
      const auto session = request.command.session;
      strands_.post(session, [this, request = std::move(request)](const LetGo& let_go) mutable {
        request.then(attempt([&] { return carry_out(std::move(request.command), let_go); }));
      });
    }
  }

  void take(Request<ReadEvents> request) { seats_->read(std::move(request)); }

  // These need no order among a session's other commands.

  template <class Command>
    requires is_one_of<Command, DescribeSession, DescribeTurn, ExportSession, ImportSession,
                       ForkSession, PruneSessions>
  Command::Reply answer(const Command& command) {
    return archive_->answer(command);
  }

  /// A server asks for its unfinished turns once, when it is ready to hear of sessions.
  std::vector<SessionInfo> answer(const ListSessions& command) {
    if (!command.own_unfinished || observer_ == nullptr) return archive_->answer(command);
    seats_->follow_all();
    return {};
  }

  std::vector<WorkerInfo> answer(ListWorkers /*command*/) {
    return read_reports(streams_) | std::views::transform(&Report::worker) |
           std::ranges::to<std::vector>();
  }

  std::vector<EndpointInfo> answer(ListEndpoints /*command*/) {
    std::map<std::string, EndpointInfo> sums;
    for (const auto& report : read_reports(streams_)) {
      for (const auto& endpoint : report.endpoints) add_endpoint(sums[endpoint.name], endpoint);
    }
    return std::views::values(sums) | std::ranges::to<std::vector>();
  }

  static std::vector<HostInfo> answer(ListHosts /*command*/) { return {}; }

  std::vector<Model> answer(ListModels command) {
    if (const auto worker = least_busy(); !worker.empty()) {
      if (auto models = call(worker, command)) return std::move(*models);
    }
    throw Failure(ErrorCode::overloaded, "no worker is running");
  }

  SessionOpened carry_out(OpenSession command, const LetGo& /*let_go*/) {
    const auto& session = command.session;
    const auto head = log_.head(session);
    if (observer_ == nullptr) seats_->follow(session, command.settings);
    try {
      auto opened = place(session, command.settings, head);
      if (observer_ != nullptr) seats_->look_up(session);
      return opened;
    } catch (...) {
      if (observer_ == nullptr) seats_->leave(session);
      throw;
    }
  }

  /// Other servers may be using the session, so a server leaves closing it to its worker.
  Done carry_out(const CloseSession& command, const LetGo& let_go) {
    const std::shared_ptr<void> leaves(nullptr, [&](void*) { seats_->leave(command.session); });
    if (observer_ != nullptr || !seats_->with(command.session, [](Seat&) {})) return {};
    while (!at_owner(command, let_go) && !archive_->cancel(command.session)) {
    }
    return {};
  }

  Done carry_out(const DestroySession& command, const LetGo& let_go) {
    while (!at_owner(command, let_go) && !archive_->destroy(command.session)) {
    }
    seats_->leave(command.session);
    return {};
  }

  std::vector<ChildInfo> carry_out(const ListChildren& command, const LetGo& let_go) {
    auto children = command.session.empty() ? std::nullopt : at_owner(command, let_go);
    return children ? std::move(*children) : engine_->call(command);
  }

  RawJson carry_out(const ReadPatch& command, const LetGo& let_go) {
    auto diff = at_owner(command, let_go);
    return diff ? std::move(*diff) : archive_->answer(command);
  }

  Done carry_out(const StopSession& command, const LetGo& let_go) {
    return carry_out(CancelTurn{command.session}, let_go);
  }

  Done carry_out(const CancelTurn& command, const LetGo& let_go) {
    if (!command.turn.empty()) return while_open(command, let_go);
    try {
      while (!at_owner(command, let_go)) {
        if (archive_->cancel(command.session)) return seats_->look_up(command.session), Done{};
      }
      return {};
    } catch (const Failure& failure) {
      // Nobody repeats the cancel, so they would wait for an end that does not come.
      if (failure.error().code == ErrorCode::storage_error)
        seats_->fail_readers(command.session, failure.error());
      throw;
    }
  }

  Done carry_out(const UpdateSession& command, const LetGo& let_go) {
    while_open(command, let_go);
    if (recall_) return {};
    seats_->with(command.session, [&](Seat& seat) {
      if (command.replace_tools) seat.settings.tools.clear();
      seat.settings = layered(std::move(seat.settings), command.settings);
    });
    return {};
  }

  template <class Command>
  Command::Reply carry_out(Command command, const LetGo& let_go) {
    if constexpr (is_one_of<Command, SubmitTurn, CompactSession, SteerTurn, WakeSession>)
      check_bounds(command.session);
    if constexpr (is_one_of<Command, SubmitTurn, CompactSession>) {
      // With an id, it is safe to send to the next owner too.
      if (command.turn.empty()) command.turn = next_turn(command.session);
      const auto accepted = while_open(command, let_go);
      bool is_behind = false;
      seats_->with(command.session, [&](Seat& seat) {
        seat.turns.insert(accepted.turn);
        is_behind = seat.recent.last_seq() < accepted.seq;
      });
      if (is_behind) seats_->look_up(command.session);
      return accepted;
    } else {
      return while_open(command, let_go);
    }
  }

  /// A server gives no work to another front's session that it would not have opened itself.
  void check_bounds(const SessionId& session) {
    bool is_own = !recall_;
    seats_->with(session, [&](const Seat& seat) { is_own |= seat.submitter == submitter_; });
    if (!is_own) recall_(archive_->answer(DescribeSession{session}));
  }

  TurnId next_turn(const SessionId& session) {
    TurnId turn;
    seats_->with(session, [&](const Seat& seat) {
      for (auto number = seat.turns.size() + 1; turn.empty() || seat.turns.contains(turn); ++number)
        turn = {fmt::format("t{}", number)};
    });
    return turn;
  }

  // -- Reaching the owner --

  /// Nothing if the worker does not own the session, or has lost its lease.
  template <class Command>
  std::optional<typename Command::Reply> call(
      const std::string& worker, const Command& command, const LetGo& sent = [] {}) {
    const auto is_alive = [&] {
      if constexpr (std::same_as<Command, Adopt>) {
        if (has_given_up_) withdraw(worker, command.session);
      }
      return !is_stopping_ && holds_lease(streams_.leases(), worker);
    };
    const auto reply =
        caller_.call(orders_subject(streams_, worker), encode(Order(command)), is_alive, sent);
    if (!reply && is_stopping_) throw Failure(ErrorCode::closed, "the engine is shutting down");
    if (!reply && std::same_as<Command, RunCommand>) {
      throw Failure(ErrorCode::delivery_unknown,
                    "its worker was lost, so the command's outcome is unknown");
    }
    if (!reply) return std::nullopt;
    auto answer = decode<Answer<Command>>(*reply);
    if (const auto* error = std::get_if<Error>(&answer)) throw Failure(*error);
    auto* value = std::get_if<typename Command::Reply>(&answer);
    return value != nullptr ? std::optional(std::move(*value)) : std::nullopt;
  }

  /// It is sent once, and may be lost.
  void withdraw(const std::string& worker, const SessionId& session) {
    caller_.call(
        orders_subject(streams_, worker), encode(Order(Withdraw{session})), [] { return false; },
        [] {});
  }

  /// Nothing if it has none.
  template <class Command>
  std::optional<typename Command::Reply> at_owner(const Command& command, const LetGo& let_go) {
    std::string worker;
    seats_->with(command.session, [&](const Seat& seat) { worker = seat.worker; });
    for (;; worker.clear()) {
      if (worker.empty()) worker = log_.owner(log_.head(command.session));
      if (worker.empty()) return std::nullopt;
      auto reply = keeps_order<Command> ? call(worker, command) : call(worker, command, let_go);
      if (reply) return reply;
      std::this_thread::sleep_for(10ms);
    }
  }

  /// Finds the session an owner if need be. Failing that, its log can still answer a repeat.
  template <class Command>
  Command::Reply while_open(const Command& command, const LetGo& let_go) {
    for (;;) {
      if (auto reply = at_owner(command, let_go)) return std::move(*reply);
      const auto placed = attempt([&] { return place_again(command.session), Done{}; });
      if (placed.ok()) continue;
      auto repeat = attempt([&] { return archive_->answer(command); });
      if (repeat.ok()) return std::move(repeat.value());
      throw Failure(repeat.error().code == ErrorCode::conflict ? repeat.error() : placed.error());
    }
  }

  void place_again(const SessionId& session) {
    const auto head = log_.head(session);
    SessionSettings given;
    const bool is_open = seats_->with(session, [&](const Seat& seat) { given = seat.settings; });
    if (!head.exists || (!is_open && !recall_))
      throw Failure(ErrorCode::not_found, fmt::format("session `{}` is not open", session.value));
    place(session, recall_ ? recall_(archive_->answer(DescribeSession{session})) : given, head);
    seats_->look_up(session);
  }

  SessionOpened place(const SessionId& session, const SessionSettings& given, Head head) {
    Adopt order{
        .session = session,
        .defaults = layered({.cwd = std::filesystem::current_path(), .history = History::journal},
                            settings().session),
        .settings = given,
        .submitter = submitter_,
        .is_new = !head.exists,
        .offline = !settings().offline_url.empty(),
        .is_eager = observer_ == nullptr,
        .is_bounded = observer_ != nullptr};
    if (order.is_bounded && settings().server.endpoints && !order.defaults.endpoint)
      order.defaults.endpoint = default_endpoint;
    order.hidden.assign_range(launch::private_paths(settings(), environment_));
    // These may exist on the worker alone.
    for (const auto& path : settings().hidden) {
      if (!path.empty()) order.hidden.push_back(std::filesystem::absolute(path));
    }
    const auto& tenants = settings().server.tenants;
    if (const auto tenant = tenants.find(tenant_of(session)); tenant != tenants.end())
      order.tenant_budget = tenant->second.budget;
    for (const auto start = Clock::now();; head = log_.head(session)) {
      auto worker = log_.owner(head);
      if (worker.empty()) worker = find_worker(session, start);
      auto opened = worker.empty() ? std::nullopt : call(worker, order);
      if (!opened) continue;
      seats_->placed(worker, *opened);
      return std::move(*opened);
    }
  }

  /// Empty if none has been found yet.
  std::string find_worker(const SessionId& session, Time start) {
    std::call_once(introduced_, [this] { introduce_workers(); });
    auto worker =
        tickets_.find_worker(session, observer_ == nullptr ? ticket_time : servers_ticket_time);
    if (!worker.empty() || observer_ == nullptr) return worker;
    worker = least_busy();
    if (worker.empty() && Clock::now() - start >= servers_patience)
      throw Failure(ErrorCode::overloaded, "no worker is running: start `drover worker`");
    return worker;
  }

  void introduce_workers() {
    const auto reports = read_reports(streams_);
    if (reports.empty()) io::log_info("no worker is running yet: start `drover worker`");
    if (settings().offline_url.empty() && std::ranges::any_of(reports, &Report::offline))
      io::log_info("a worker is offline: its answers are those of a scripted model");
  }

  /// Empty if there is none.
  std::string least_busy() {
    auto workers = answer(ListWorkers{});
    std::erase_if(workers, [](const WorkerInfo& worker) { return worker.draining; });
    if (workers.empty()) return {};
    // Reports lag, so this front counts what it has sent since.
    auto seated = seats_->count_by_worker();
    return std::ranges::min(workers, {},
                            [&](const WorkerInfo& worker) {
                              return static_cast<double>(worker.busy + seated[worker.name]) /
                                     static_cast<double>(worker.concurrency);
                            })
        .name;
  }

  JetStream streams_;
  SessionLog log_{streams_.records(), streams_.leases()};
  Tickets tickets_{streams_};
  Caller caller_{streams_.nats()};
  std::optional<Scratch> scratch_;
  std::unique_ptr<LocalEngine> engine_;
  std::unique_ptr<Archive> archive_;
  Observer* observer_ = nullptr;
  Recall recall_;
  std::string submitter_;
  Environment environment_ = io::current_environment();
  std::atomic<bool> has_given_up_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::once_flag introduced_;

  Strands strands_;
  std::unique_ptr<Seats> seats_;
};

}  // namespace

std::shared_ptr<Gateway> connect(const ClusterSettings& settings) {
  return std::make_shared<Front>(settings);
}

}  // namespace drover::cluster
