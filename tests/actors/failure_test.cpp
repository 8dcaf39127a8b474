#include <support/simulation.hpp>

#include <csignal>

using namespace drover;
using namespace drover::test;

TEST_CASE_METHOD(Simulation, "a request that gets no answer fails at its deadline") {
  silent_on = {GENERATE("initialize", "thread/start", "turn/start")};
  const auto& codex = begin();
  advance(60s - 1ms);
  CHECK_FALSE(finished());
  advance(1ms);
  CHECK(code_of(outcome()) == ErrorCode::request_timeout);
  CHECK(codex.exited);
  CHECK(codex.count("turn/start") <= 1);
}

TEST_CASE_METHOD(
    Simulation, "the loss of Codex ends the turn behind its last words, and the next one resumes") {
  auto& codex = begin();
  codex.say("so far");
  auto expected = ErrorCode::process_exited;
  SECTION("it exits") { codex.exit(3); }
  SECTION("it exits while a grandchild holds its output") { codex.exit(3, false); }
  SECTION("it closes its output and lives on") {
    codex.events.output_closed();
    expected = ErrorCode::protocol_error;
  }
  SECTION("it writes what is not JSON") {
    codex.write("{\"method\":\n");
    expected = ErrorCode::protocol_error;
  }
  advance(1s);
  CHECK(outline(events()) == "turn.queued turn.started text.delta step.finished turn.finished");
  CHECK(code_of(outcome()) == expected);

  submit();
  REQUIRE(processes.size() == 2);
  CHECK(processes[1]->count("thread/resume") == 1);
  processes[1]->complete();
  CHECK(all<TurnFinished>(events()).at(1).status == TurnStatus::completed);
  CHECK(only<Notice>(events()).kind == "recovered");
}

TEST_CASE_METHOD(Simulation, "a shared host's crash fails each of its turns, and no other") {
  auto& shared = begin("a", {.group = "g"});
  begin("b", {.group = "g"});
  begin("alone");
  REQUIRE(processes.size() == 2);
  shared.exit(1);
  for (const char* session : {"a", "b"})
    CHECK_THAT(outcome(session).error.value().message, Contains("status 1: last words"));
  CHECK_FALSE(finished("alone"));
}

TEST_CASE_METHOD(Simulation,
                 "a cancel waits until Codex can take it, and ends the turn's commands") {
  silent_on = {"turn/started"};
  auto& codex = begin();
  submit();
  cancel();
  CHECK(codex.count("turn/interrupt") == 0);
  codex.notify("turn/started", "'turn':{}");
  const auto outcomes = all<TurnFinished>(events());
  REQUIRE(outcomes.size() == 2);
  for (const auto& each : outcomes) CHECK(each.status == TurnStatus::interrupted);
  CHECK(codex.count("turn/start") == 1);
  CHECK(codex.count("thread/backgroundTerminals/clean") == 1);
}

TEST_CASE_METHOD(Simulation, "a Codex that ignores everything is killed") {
  silent_on = {"turn/interrupt", "eof"};
  const auto& codex = begin();
  cancel();
  advance(10s);
  CHECK(outcome().status == TurnStatus::interrupted);
  advance(3s);
  CHECK(codex.signals == std::vector{SIGTERM, SIGKILL});
}

TEST_CASE_METHOD(Simulation, "one session's stuck interrupt leaves its neighbour running") {
  silent_on = {"turn/interrupt"};
  auto& codex = begin("a", {.group = "g"});
  begin("b", {.group = "g"});
  cancel("a");
  advance(20s);
  CHECK(outcome("a").status == TurnStatus::interrupted);
  codex.complete("completed", "thread-2");
  CHECK(outcome("b").status == TurnStatus::completed);
}

TEST_CASE_METHOD(Simulation, "silence is judged by its cause") {
  auto& codex = begin();
  SECTION("an unreachable endpoint fails in time, despite retries") {
    reachable = false;
    for (int i = 0; i < 9; ++i) {
      codex.notify("error", "'willRetry':true,'error':{'message':'again'}");
      advance(4s);
    }
    CHECK(code_of(outcome()) == ErrorCode::connection_failed);
  }
  SECTION("a model may think for minutes") {
    advance(10min - 1s);
    CHECK_FALSE(finished());
    advance(1s);
    CHECK(code_of(outcome()) == ErrorCode::stalled);
  }
  SECTION("a command may take as long as it likes") {
    reachable = false;
    codex.notify("item/started", "'item':{'type':'commandExecution','id':'c'}");
    advance(3h);
    CHECK_FALSE(finished());
  }
}

TEST_CASE_METHOD(Simulation, "a lost history is an error, never a fresh start") {
  auto& codex = begin("s", {.group = "g"});
  codex.complete();
  ask(CloseSession{{"s"}});
  CHECK(codex.count("thread/unsubscribe") == 1);
  codex.refusals["thread/resume"] = "thread already has an active writer";
  begin();
  advance(1s);
  CHECK(all<TurnFinished>(events()).size() == 1);
  codex.refusals["thread/resume"] = "no rollout found for thread id";
  advance(1s);
  CHECK(code_of(all<TurnFinished>(events()).at(1)) == ErrorCode::history_lost);
  CHECK(codex.count("thread/start") == 1);
}

TEST_CASE_METHOD(Simulation, "the death of any built-in actor ends the turn and the process") {
  const auto child =
      GENERATE(&SessionContext::process, &SessionContext::rpc, &SessionContext::thread,
               &SessionContext::receipts, &SessionContext::turn);
  const auto& codex = begin();
  caf::anon_send_exit(((*context).*child).get(), caf::exit_reason::kill);
  advance(30s);
  CHECK(outcome().status != TurnStatus::completed);
  CHECK(codex.exited);
  open();
}

TEST_CASE("every turn ends exactly once, whatever happens in whatever order") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    Simulation world;
    world.begin("s", {.tools = {{.name = "ask"}}});
    for (int step = 0; step < 30; ++step) {
      auto& codex = *world.processes.back();
      const Strings methods{"thread/resume", "turn/start", "turn/started", "turn/interrupt",
                            "eof",           "none",       "none"};
      const std::vector<std::function<void()>> actions{
          [&] { world.ask(SubmitTurn{{"s"}, {"hello"}}); },
          [&] { world.cancel(); },
          [&] { codex.complete(); },
          [&] { codex.say("text"); },
          [&] { codex.exit(1, dice.below(2) == 0); },
          [&] { world.advance(Duration(dice.below(40'000))); },
          [&] { world.silent_on = codex.silent_on = {methods[dice.below(methods.size())]}; },
          [&] { world.journal_stalled = !world.journal_stalled; },
          [&] {
            codex.write(j(fmt::format(
                "{{'id':{0},'method':'item/tool/call','params':{{'threadId':'thread-1',"
                "'turnId':'turn-{1}','callId':'c{0}','tool':'ask','arguments':{{}}}}}}\n",
                step, codex.turns["thread-1"])));
          },
          [&] { world.ask(AnswerTool{{"s"}, fmt::format("c{}", step - 1), {}}); },
      };
      actions[dice.below(actions.size())]();
    }
    world.journal_stalled = false;
    world.advance(4h);

    const auto events = world.events();
    require_gapless(events);
    std::set<TurnId> open;
    for (const auto& event : events) {
      if (event.as<TurnQueued>() != nullptr) REQUIRE(open.insert(event.turn).second);
      if (!event.turn.empty()) REQUIRE(open.contains(event.turn));
      if (event.as<TurnFinished>() != nullptr) open.erase(event.turn);
    }
    REQUIRE(open.empty());
    REQUIRE(all<ToolCall>(events).size() == all<ToolReceipt>(events).size());
    std::size_t starts = 0;
    for (const auto& process : world.processes) starts += process->count("turn/start");
    REQUIRE(starts <= all<TurnStarted>(events).size());
  }
}
