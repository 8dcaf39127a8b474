#include <drover/engine/gateway.hpp>
#include <drover/fronts/http/bounds.hpp>
#include <drover/fronts/http/doorway.hpp>
#include <drover/fronts/http/memo.hpp>
#include <drover/fronts/http/server.hpp>
#include <drover/io/log.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <future>

namespace drover::http {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Duration probe_interval = 100ms;
constexpr Duration last_writes = 100ms;

io::HttpOptions http_options(const ServerSettings& server) {
  return {io::parse_address(server.listen, "`server.listen`"),
          server.tls_certificate,
          server.tls_key,
          server.max_connections,
          server.max_body_bytes,
          server.patience};
}

void log_event(const SessionId& session, const Event& event) {
  if (const auto* outcome = event.as<TurnFinished>()) {
    // An error's message may quote what a user or a model wrote.
    io::log_info(fmt::format("turn {}{}{}", name_of(outcome->status), outcome->error ? ": " : "",
                             outcome->error ? name_of(outcome->error->code) : ""),
                 session, event.turn);
  } else if (event.as<TurnStarted>() != nullptr) {
    io::log_info("turn started", session, event.turn);
  } else if (const auto* notice = event.as<Notice>()) {
    io::log_info("notice: " + notice->kind, session, event.turn);
  } else if (const auto* resolved = event.as<ApprovalResolved>();
             resolved != nullptr && resolved->by == "user") {
    io::log_info(fmt::format("approval {}: {}", resolved->id, name_of(resolved->decision)), session,
                 event.turn);
  }
}

}  // namespace

class Server::State final : public Observer {
 public:
  State(Settings settings, std::shared_ptr<Gateway> gateway)
      : gateway_(std::move(gateway)),
        port_(loop_, with_server_defaults(std::move(settings)), *this, gateway_.get()) {
    if (!http.is_on_loopback() && server_.tls_certificate.empty() && !server_.plain_http) {
      throw Failure(ErrorCode::invalid_input,
                    "beyond loopback, tokens would travel in the clear: give --tls-cert and "
                    "--tls-key, or --plain-http");
    }
    if (gateway_) {
      gateway_->recall_with([this](const SessionInfo& stored) {
        return requested_settings(port_.settings(), access_.owner_of(stored.id), stored.id, &stored,
                                  {"{}"});
      });
    } else {
      port_.prepare();
    }
    if (!access_.token_file().empty())
      io::log_info("the token is in " + access_.token_file().string());
    fleet_.tally({});
    std::promise<void> taken_up;
    loop_.call([&] { openings_.take_up_unfinished([&] { taken_up.set_value(); }); });
    taken_up.get_future().wait();
    loop_.call([this] {
      http.start();
      if (server_.idle_exit) watch_idleness();
    });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() override {
    loop_.call([this] { http.close(); });
    port_.stop(Port::Unfinished::keep);
    loop_.call([this] {
      let_readers_go();
      openings_.stop();
      probe_.cancel();
      ending_.cancel();
    });
    loop_.join();
  }

  void drain() {
    loop_.post([this] {
      if (std::exchange(api_.is_draining, true)) return;
      io::log_info("draining");
      watch_draining(Clock::now() + server_.drain);
    });
  }

  void opened(const SessionId& session, const std::vector<TurnInfo>& turns,
              const std::vector<Event>& approvals) override {
    fleet_.opened(session, turns, approvals);
    feeds_.opened(session);
    io::log_debug("opened", session);
  }

  void stored(const SessionId& session, const std::vector<Event>& events) override {
    feeds_.publish(session, events);
    metrics_.observe(Metrics::Delay::journal_lag,
                     std::chrono::system_clock::now() - events.front().time);
    for (const auto& event : events) {
      if (const auto delay = fleet_.add(session, event))
        metrics_.observe(Metrics::Delay::first_delta, *delay);
      if (event.as<TurnFinished>() != nullptr) waits_.finished(session, event.turn);
      log_event(session, event);
    }
    if (!std::exchange(probes_, true)) probe_loop();
  }

  void broken(const SessionId& session, const Error& error) override {
    io::log_error("the journal has failed: " + error.message, session);
    openings_.reopen(session);
  }

  void closed(const SessionId& session) override {
    fleet_.closed(session);
    io::log_debug("closed", session);
  }

  void crashed(const std::vector<SessionId>& sessions) override {
    fleet_.crashed(sessions);
    for (const auto& session : sessions) io::log_error("its Codex has died", session);
  }

 private:
  /// One probe follows each burst of events, so an idle server sleeps.
  void probe_loop() {
    probe_.set(probe_interval, [this, due = Clock::now() + probe_interval] {
      metrics_.observe(Metrics::Delay::loop_lag, Clock::now() - due);
      probes_ = false;
    });
  }

  /// An approval stays open across a restart, so a turn that waits only for that holds nothing up.
  void watch_draining(Clock::time_point deadline) {
    const bool is_busy =
        std::ranges::any_of(std::views::values(fleet_.sessions()), [](const LiveSession& session) {
          return !session.unanswered.empty() &&
                 (session.approvals.empty() || !session.tool_calls.empty());
        });
    // A cluster's turns go on without this server.
    if (is_busy && !gateway_ && Clock::now() < deadline)
      return ending_.set(probe_interval, [this, deadline] { watch_draining(deadline); });
    io::log_info(fmt::format("stopping; {} turns {}", fleet_.unfinished_turns(),
                             gateway_ ? "go on at their workers" : "wait for the next start"));
    let_readers_go();
    ending_.set(last_writes, [this] { ended.set_value(); });
  }

  void watch_idleness(Clock::time_point since = Clock::now()) {
    const auto now = Clock::now();
    since = fleet_.unfinished_turns() > 0 || feeds_.has_readers()
                ? now
                : std::max(since, doorway_.last_use());
    if (now - since >= *server_.idle_exit) return drain();
    ending_.set(std::max(*server_.idle_exit / 16, Duration(1)),
                [this, since] { watch_idleness(since); });
  }

  void let_readers_go() {
    feeds_.end_all();
    waits_.end_all();
  }

  io::Loop loop_;
  Fleet fleet_;
  Metrics metrics_;
  std::shared_ptr<Gateway> gateway_;
  Port port_;
  const ServerSettings& server_ = port_.settings().server;
  Access access_{port_.settings()};
  Feeds feeds_{loop_, port_,
               [this](const SessionId& session) { return fleet_.find(session) != nullptr; }};
  Openings openings_{loop_, port_, access_, fleet_};
  TurnWaits waits_{loop_};
  Api api_{port_, fleet_, feeds_, openings_, waits_};
  Doorway doorway_{api_, loop_, access_, metrics_};
  io::Alarm probe_{loop_};
  io::Alarm ending_{loop_};
  bool probes_ = false;

 public:
  io::HttpServer http{loop_, http_options(server_), doorway_.handlers()};
  std::promise<void> ended;
};

Server::Server(Settings settings, std::shared_ptr<Gateway> gateway)
    : state_(std::make_unique<State>(std::move(settings), std::move(gateway))) {}
Server::~Server() = default;

const std::string& Server::url() const { return state_->http.url(); }
void Server::drain() { state_->drain(); }
void Server::wait() { state_->ended.get_future().wait(); }

}  // namespace drover::http
