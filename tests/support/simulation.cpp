#include <drover/launch/homes.hpp>

#include <support/simulation.hpp>

#include <csignal>

namespace drover::test {
namespace {

caf::actor_system_config& for_testing(caf::actor_system_config& config) {
  return config.set("scheduler.policy", caf::atom("testing"));
}

fs::path state_in(const Scratch& scratch, const Simulation* crashed) {
  if (crashed != nullptr)
    fs::copy(crashed->scratch.path(), scratch.path(), fs::copy_options::recursive);
  return scratch / "state";
}

class FakeProcess final : public io::Process {
 public:
  explicit FakeProcess(std::shared_ptr<FakeCodex> codex) : codex_(std::move(codex)) {}
  FakeProcess(const FakeProcess&) = delete;
  FakeProcess& operator=(const FakeProcess&) = delete;

  ~FakeProcess() override {
    if (!std::exchange(codex_->exited, true) && codex_->on_exit) codex_->on_exit();
    codex_->events = {[](auto) {}, [] {}, [](auto) {}};
  }

  void read() override {
    codex_->reading = true;
    codex_->write({});
  }
  void write(std::string bytes) override {
    for (const auto& line : lines_of(bytes))
      codex_->on_line ? codex_->on_line(line) : codex_->handle(line);
  }
  void close_input() override {
    if (!codex_->silent_on.contains("eof")) codex_->exit(0);
  }
  void signal(int number) override {
    codex_->signals.push_back(number);
    if (number == SIGKILL) codex_->exit(-1);
  }
  int id() const override { return 0; }
  std::size_t memory() const override { return codex_->memory; }
  std::function<bool(const io::Marks&)> stray_ender() const override { return codex_->end_strays; }

 private:
  std::shared_ptr<FakeCodex> codex_;
};

}  // namespace

VirtualTime::VirtualTime()
    : system_(for_testing(config_)),
      scheduler_(dynamic_cast<caf::scheduler::test_coordinator&>(system_.scheduler())) {}

void VirtualTime::run() {
  while (scheduler_.run() > 0 || run_jobs() || scheduler_.clock().advance_time({}) > 0) {
  }
}

void VirtualTime::advance(Duration time) {
  auto& clock = scheduler_.clock();
  const auto end = clock.now() + time;
  for (run(); clock.has_pending_timeout() && clock.schedule().begin()->first <= end; run())
    clock.trigger_timeout();
  clock.advance_time(end - clock.now());
}

void FakeCodex::write(const std::string& bytes) {
  if (!exited) unread += bytes;
  if (!unread.empty() && std::exchange(reading, false)) events.output(std::exchange(unread, {}));
}

void FakeCodex::notify(const std::string& method, const std::string& members,
                       const std::string& thread) {
  write(j(fmt::format("{{'method':'{}','params':{{'threadId':'{}','turnId':'turn-{}',{}}}}}\n",
                      method, thread, turns[thread], members)));
}

void FakeCodex::complete(const std::string& status, const std::string& thread) {
  notify("turn/completed", fmt::format("'turn':{{'status':'{}'}}", status), thread);
}

void FakeCodex::say(const std::string& text, const std::string& thread) {
  notify("item/agentMessage/delta", "'itemId':'m','delta':'" + text + "'", thread);
}

void FakeCodex::exit(int code, bool closes_output) {
  if (std::exchange(exited, true)) return;
  if (on_exit) on_exit();
  if (!unread.empty()) events.output(std::exchange(unread, {}));
  if (closes_output) events.output_closed();
  events.exited({code, 0, "last words"});
}

std::size_t FakeCodex::count(const std::string& method) const {
  return static_cast<std::size_t>(std::ranges::count_if(
      requests, [&](const auto& line) { return JsonView(line)["method"].text() == method; }));
}

void FakeCodex::handle(const std::string& line) {
  const JsonView message(line);
  const auto method = message["method"].text();
  (method.empty() ? responses : requests).push_back(line);
  if (method.empty() || !message["id"].exists() || silent_on.contains(method)) return;
  const auto reply = [&](const std::string& members) {
    write(j(fmt::format("{{'id':{},{}}}\n", message["id"].raw(), members)));
  };
  auto thread = message["params"]["threadId"].text();
  if (refusals.contains(method)) {
    reply("'error':{'code':-32600,'message':'" + refusals[method] + "'}");
  } else if (results.contains(method)) {
    reply("'result':" + results[method]);
  } else if (method == "thread/start" || method == "thread/resume") {
    if (thread.empty()) thread = fmt::format("thread-{}", count(method));
    reply("'result':{'thread':{'id':'" + thread + "'}}");
  } else if (method == "turn/start") {
    reply(fmt::format("'result':{{'turn':{{'id':'turn-{}'}}}}", ++turns[thread]));
    if (!silent_on.contains("turn/started")) notify("turn/started", "'turn':{}", thread);
  } else {
    reply("'result':{'userAgent':'drover/0.177.4'}");
    if (method == "turn/interrupt") complete("interrupted", thread);
  }
}

Simulation::Simulation(const Simulation* crashed)
    : scratch("/dev/shm"),
      journal_(state_in(scratch, crashed),
               [this](io::Job job) { commits_.push_back(std::move(job)); }, {}),
      reader_(scratch / "state"),
      services_{.settings = {.state_dir = scratch / "state",
                             .data_dir = scratch / "data",
                             .offline_url = "http://model"},
                .journal = journal_,
                .provisioner = *this,
                .launcher =
                    [this](const io::Command& command, io::ProcessEvents events) {
                      const auto codex = processes.emplace_back(
                          std::make_shared<FakeCodex>(FakeCodex{std::move(events), silent_on}));
                      codex->home = command.arguments.at(0);
                      if (on_launch) on_launch(codex);
                      return std::make_unique<FakeProcess>(codex);
                    },
                .blocking = [this](io::Job job) { jobs_.push_back(std::move(job)); },
                .user_code = [this](io::Job job) { jobs_.push_back(std::move(job)); },
                .claimant = {"simulation"}},
      client_(spawn_client(system_)) {
  services_.secrets.add("sk-made-up-key");
  const auto remember = [this](const SessionHandle& session) {
    context = session;
    return ChildSpec{"idle", spawn_client};
  };
  engine_ = spawn_engine(system_, services_, {.session = {remember}});
}

Simulation::~Simulation() {
  journal_stalled = false;
  ask_to_stop(engine_.supervisor);
  advance(5min);
  for (const auto& process : processes) CHECK(process->exited);
  ask_to_stop(client_);
  run();
  CHECK(system_.registry().running() == 0);
}

bool Simulation::run_jobs() {
  auto& queue = jobs_.empty() && !journal_stalled ? commits_ : jobs_;
  if (queue.empty()) return false;
  const auto job = std::move(queue.front());
  queue.pop_front();
  job();
  return true;
}

bool Simulation::step(Dice& dice) {
  auto& actors = scheduler_.jobs;
  const auto count = actors.size() + jobs_.size() + (journal_stalled ? 0 : commits_.size());
  if (count == 0) return false;
  const auto choice = dice.below(count);
  if (choice < actors.size()) {
    std::swap(actors.front(), actors[choice]);
    scheduler_.run_once();
    return true;
  }
  auto& queue = choice - actors.size() < jobs_.size() ? jobs_ : commits_;
  if (&queue == &jobs_) std::swap(jobs_.front(), jobs_[choice - actors.size()]);
  const auto job = std::move(queue.front());
  queue.pop_front();
  job();
  return true;
}

launch::ThreadPlan Simulation::plan(const SessionId& session, const codex::Choices& choices) {
  const auto home = choices.given.group.value_or(session.value);
  return {.host = {.home = home,
                   .shared = choices.given.group.has_value(),
                   .environment = choices.given.env},
          .spare = launch::home_exists(services_.settings, home) ? std::nullopt : spare_inputs};
}

void Simulation::open(const std::string& session, SessionSettings settings) {
  REQUIRE_NOTHROW(ask(OpenSession{{session}, std::move(settings)})->value().value());
}

void Simulation::submit(const std::string& session) {
  REQUIRE_NOTHROW(ask(SubmitTurn{{session}, {"hello"}})->value().value());
}

FakeCodex& Simulation::begin(const std::string& session, SessionSettings settings) {
  open(session, std::move(settings));
  submit(session);
  return *processes.back();
}

Events Simulation::events(const std::string& session) {
  run();
  return reader_.events({session}, 0, 1U << 30U);
}

}  // namespace drover::test
