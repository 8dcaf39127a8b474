#include <drover/launch/homes.hpp>

#include <support/simulation.hpp>

using namespace drover;
using namespace drover::test;

namespace {

struct Spares : Simulation {
  Spares() { spare_inputs = {"process", "thread"}; }

  /// Starts a turn in a new session, and gives the process that runs it.
  FakeCodex& arrive(const SessionSettings& settings = {}, const std::string& tenant = {}) {
    last = fmt::format("{}s{}", tenant, ++sessions);
    open(last, settings);
    REQUIRE(ask(SubmitTurn{{last}, {"for " + last}})->value().ok());
    for (const auto& process : processes) {
      if (!process->requests.empty() && process->requests.back().contains("for " + last + '"'))
        return *process;
    }
    throw std::runtime_error("no process runs the turn");
  }

  /// Two sessions, and the spare that they earn, before it rehearses.
  FakeCodex& earn() {
    arrive();
    arrive();
    advance(100ms);
    REQUIRE(waiting() == 1);
    return *processes.back();
  }

  std::size_t waiting() {
    const auto hosts = ask(ListHosts{})->value().value();
    return static_cast<std::size_t>(std::ranges::count(hosts, 0U, &HostInfo::sessions));
  }

  bool has_spare_homes() const { return !fs::is_empty(scratch / "state/spares"); }

  std::size_t sessions = 0;
  std::string last;
};

}  // namespace

TEST_CASE_METHOD(Spares, "a session takes a spare's process, thread and home") {
  auto& spare = earn();
  CHECK(spare.count("thread/start") == 1);
  spare.write(j("{'method':'configWarning','params':{'summary':'early'}}\n"));
  CHECK(&arrive() == &spare);
  CHECK(spare.count("thread/start") == 1);
  spare.say("hello");
  spare.complete();
  CHECK(joined<TextDelta>(events(last)) == "hello");
  CHECK(std::ranges::any_of(all<Notice>(events(last)),
                            [](const auto& x) { return x.message == "early"; }));
  CHECK(launch::home_at(services().settings, last).files.filename() == spare.home);
  CHECK_FALSE(has_spare_homes());
}

TEST_CASE_METHOD(Spares, "a spare that is still starting is taken too") {
  on_launch = [](const auto& codex) {
    if (codex->home.starts_with(launch::warm_prefix)) codex->silent_on = {"thread/start"};
  };
  auto& spare = earn();
  begin("early");
  CHECK(spare.count("turn/start") == 0);
  spare.silent_on = {};
  spare.handle(std::string(spare.requests.back()));
  run();
  spare.complete("completed", "thread-2");
  CHECK(outcome("early").status == TurnStatus::completed);
}

TEST_CASE_METHOD(Spares, "a spare that waits stores its thread, and starts no turn") {
  auto& spare = earn();
  advance(1s);
  CHECK(spare.count("thread/inject_items") == 1);
  CHECK(spare.count("turn/start") == 0);
  CHECK(&arrive() == &spare);
}

TEST_CASE_METHOD(Spares, "a session sees nothing of a spare's rehearsal") {
  spare_inputs->thread.reset();
  auto& spare = earn();
  advance(1s);
  CHECK(spare.count("turn/start") == 1);
  CHECK(&arrive() == &spare);
  spare.say("rehearsed");
  spare.complete("failed");
  CHECK(outline(events(last)) == "turn.queued turn.started");
  CHECK(spare.count("thread/delete") == 1);
  spare.complete("completed", "thread-2");
  CHECK(outcome(last).status == TurnStatus::completed);
}

TEST_CASE_METHOD(Spares, "a spare serves no session that differs from it") {
  auto& spare = earn();
  SessionSettings settings;
  std::string tenant;
  SECTION("in its tenant") { tenant = "other@"; }
  SECTION("in its environment") { settings.env = {{"A", "1"}}; }
  SECTION("in its thread's settings") { settings.model = "other"; }
  SECTION("by a group") { settings.group = "g"; }
  SECTION("in what the process has read") { spare_inputs->process = "changed"; }
  SECTION("in what the thread has read") { spare_inputs->thread = "changed"; }
  CHECK(&arrive(settings, tenant) != &spare);
  spare_inputs = {"process", "thread"};
  CHECK(&arrive() == &spare);
}

TEST_CASE_METHOD(Spares, "sessions whose threads differ earn a process with no thread") {
  arrive({.model = "a"});
  arrive({.model = "b"});
  advance(100ms);
  auto& spare = *processes.back();
  CHECK(spare.count("thread/start") == 0);
  CHECK(&arrive({.model = "c"}) == &spare);
}

TEST_CASE_METHOD(Spares, "a new group takes a spare, and its other sessions earn none") {
  for (const char* group : {"a", "a", "a", "b"}) arrive({.group = group});
  advance(200ms);
  CHECK(waiting() == 1);
  auto& spare = *processes.back();
  CHECK(&arrive({.group = "c"}) == &spare);
  CHECK(&arrive({.group = "c"}) == &spare);
  CHECK(spare.count("thread/start") == 2);
}

TEST_CASE_METHOD(Spares, "spares follow demand up to their limit, and go when it stops") {
  arrive();
  advance(10s);
  CHECK(processes.size() == 1);
  for (int i = 0; i < 2; ++i) arrive();
  advance(10s);
  CHECK(waiting() == 2);
  for (int i = 0; i < 6; ++i) arrive();
  advance(10s);
  CHECK(waiting() == Limits{}.spares);
  advance(2min);
  CHECK(waiting() == 0);
  CHECK_FALSE(has_spare_homes());
  for (; sessions > 0; --sessions) ask(CloseSession{{fmt::format("s{}", sessions)}});
  advance(1min);
  CHECK_FALSE(scheduler_.clock().has_pending_timeout());
}

TEST_CASE_METHOD(Spares, "no spare starts") {
  auto gap = 0ms;
  std::size_t memory = 1U << 30U;
  SECTION("for sessions that are far apart") { gap = 3min; }
  SECTION("when the limit is 0") { services().settings.limits.spares = 0; }
  SECTION("when memory is short") { memory = 0; }
  arrive();
  advance(gap);
  arrive();
  services().free_memory = [memory] { return memory; };
  advance(10s);
  CHECK(processes.size() == 2);
}

TEST_CASE_METHOD(Spares, "a spare that has failed is not handed out, nor started again and again") {
  const bool refuses = GENERATE(false, true);
  on_launch = [&](const auto& codex) {
    if (refuses && codex->home.starts_with(launch::warm_prefix))
      codex->refusals = {{"thread/start", "no"}};
  };
  arrive();
  arrive();
  advance(100ms);
  if (!refuses) processes.back()->exit(1);
  advance(1min);
  CHECK(processes.size() == 3);
  CHECK_FALSE(has_spare_homes());
  arrive().complete();
  CHECK(outline(events(last)) == "turn.queued turn.started turn.finished");
  on_launch = nullptr;
}
