#include <support/simulation.hpp>

using namespace drover;
using namespace drover::test;

namespace {

void refuse(FakeCodex& codex, const std::string& kind = "rateLimitExceeded") {
  codex.notify(
      "turn/completed",
      "'turn':{'status':'failed','error':{'message':'no','codexErrorInfo':'" + kind + "'}}");
}

void take_prompt(FakeCodex& codex) {
  codex.notify("item/started", "'item':{'type':'userMessage'}");
}

std::string last_input(const FakeCodex& codex) {
  return JsonView(codex.requests.back())["params"]["input"].copy().text;
}

}  // namespace

TEST_CASE_METHOD(Simulation,
                 "a turn over the cap stays queued, across a restart too, and can be cancelled") {
  services().settings.limits.running_turns = 1;
  auto& first = begin("first");
  begin("dropped");
  begin("low");
  begin("high", {.priority = 1});
  cancel("dropped");
  CHECK(outline(events("dropped")) == "turn.queued turn.finished");
  CHECK(processes.size() == 1);

  first.complete();
  CHECK(outline(events("high")) == "turn.queued turn.started");
  CHECK(outline(events("low")) == "turn.queued");

  Simulation restarted(this);
  restarted.open("low");
  restarted.processes.at(0)->complete();
  CHECK(outline(restarted.events("low")) == "turn.queued turn.started turn.finished");
}

TEST_CASE_METHOD(Simulation, "without memory, the longest idle session makes room") {
  constexpr std::size_t process_bytes = 64U << 20U;
  services().free_memory = [this] {
    const auto running = std::ranges::count(processes, false, &FakeCodex::exited);
    return (Limits{}.free_memory_mib << 20U) +
           (3 - static_cast<std::size_t>(running)) * process_bytes;
  };
  for (const char* session : {"oldest", "idle"}) begin(session).complete();
  begin("busy");
  advance(1s);
  begin("late");
  CHECK(processes.size() == 3);
  advance(100ms);
  CHECK(processes.size() == 4);
  CHECK(processes[0]->exited);
  CHECK_FALSE(processes[1]->exited);
}

TEST_CASE_METHOD(Simulation,
                 "a refused turn goes on in its thread, with its prompt and inputs there once") {
  auto& codex = begin();
  const bool has_prompt = GENERATE(true, false);
  if (has_prompt) take_prompt(codex);
  refuse(codex);
  begin("other");
  advance(99ms);
  CHECK(codex.count("turn/start") == 1);
  CHECK(outline(events("other")) == "turn.queued notice");
  advance(1ms);
  CHECK(codex.count("turn/start") == 2);
  CHECK((last_input(codex) == "[]") == has_prompt);

  ask(SteerTurn{{"s"}, "more", {"and this"}});
  refuse(codex);
  advance(10s);
  CHECK(codex.count("turn/steer") == 2);
  codex.complete();
  CHECK(outcome().status == TurnStatus::completed);
  CHECK(notices(events(), "paused").size() == 2);
}

TEST_CASE_METHOD(Simulation,
                 "turns wait for an endpoint as long as timeouts.paused, and no longer") {
  const std::string kind = GENERATE("rateLimitExceeded", "usageLimitExceeded");
  std::map<FakeCodex*, std::size_t> refused;
  begin();
  begin("other");
  auto waited = 0s;
  for (; !finished() || !finished("other"); waited += 1s, advance(1s)) {
    REQUIRE(waited < Timeouts{}.paused + 2min);
    for (const auto& codex : processes) {
      if (std::exchange(refused[codex.get()], codex->count("turn/start")) <
          codex->count("turn/start"))
        refuse(*codex, kind);
    }
  }
  CHECK(waited >= Timeouts{}.paused);
  CHECK(code_of(outcome()) ==
        (kind[0] == 'r' ? ErrorCode::rate_limit_exceeded : ErrorCode::usage_limit_exceeded));
  CHECK(ask(ListEndpoints{})->value().value().at(0).refusals < 35);
}

TEST_CASE_METHOD(Simulation, "a long pause costs no process, and is no recovery") {
  services().settings.limits.recoveries = 1;
  begin();
  for (int pause = 0; pause < 3; ++pause) {
    auto& codex = *processes.back();
    const auto resets = std::time(nullptr) + 3600;
    codex.write(
        j(fmt::format("{{'method':'account/rateLimits/updated','params':{{'rateLimits':{{'primary':"
                      "{{'usedPercent':100,'resetsAt':{}}}}}}}}}\n",
                      resets)));
    refuse(codex, "usageLimitExceeded");
    advance(59min);
    CHECK(processes.back()->exited);
    CHECK(notices(events(), "paused").back().resets == Event::Time(std::chrono::seconds(resets)));
    advance(1min);
    REQUIRE_FALSE(processes.back()->exited);
  }
  processes.back()->complete();
  CHECK(outcome().status == TurnStatus::completed);
  CHECK(notices(events(), "recovered").empty());
}

TEST_CASE_METHOD(Simulation,
                 "a budget of time adds up the turns that run, and outlives a restart") {
  const SessionSettings in_batch{.budget = Budget{.batch = {.time = 30s}}, .batch = "b"};
  begin("s", in_batch);
  advance(10s);
  begin("other", in_batch);
  advance(10s - 1ms);
  CHECK_FALSE(finished());
  advance(1ms);
  for (const char* session : {"s", "other"}) {
    CHECK(outcome(session).status == TurnStatus::interrupted);
    CHECK(outcome(session).error.value().code == ErrorCode::budget_exceeded);
  }

  Simulation restarted(this);
  restarted.open("late", in_batch);
  restarted.submit("late");
  CHECK(restarted.outcome("late").error.value().message ==
        "the batch has reached its budget of seconds: 30 of 30");
  CHECK(restarted.processes.empty());
}

TEST_CASE_METHOD(Simulation, "a pause uses no budget, and one tenant's is not another's") {
  services().settings.server.tenants["a"].budget.time = 20s;
  auto& codex = begin("a@s");
  advance(5s);
  refuse(codex, "usageLimitExceeded");
  advance(1s + 15s - 1ms);
  CHECK_FALSE(finished("a@s"));
  advance(1ms);
  CHECK(outcome("a@s").error.value().code == ErrorCode::budget_exceeded);
  begin("b@s").complete();
  CHECK(outcome("b@s").status == TurnStatus::completed);
}
