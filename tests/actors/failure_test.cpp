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

TEST_CASE_METHOD(Simulation, "the loss of Codex is noticed, behind its last words") {
  auto& codex = begin("s", {.recovery = Recovery::fail});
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
  CHECK(outline(events()) == "turn.queued turn.started text.delta turn.finished");
  CHECK(codex.exited);
  CHECK(code_of(outcome()) == expected);

  submit();
  REQUIRE(processes.size() == 2);
  processes[1]->complete();
  CHECK(all<TurnFinished>(events()).at(1).status == TurnStatus::completed);
}

TEST_CASE_METHOD(Simulation,
                 "a turn is recovered with a growing delay, until its budget is spent") {
  begin();
  for (Duration delay = 50ms; delay <= 800ms; delay *= 2) {
    processes.back()->exit(1);
    advance(delay - 1ms);
    CHECK(processes.back()->exited);
    advance(1ms);
    CHECK(processes.back()->count("turn/start") == 1);
  }
  processes.back()->exit(1);
  CHECK_THAT(outcome().error.value().message, Contains("status 1: last words"));
  CHECK(notices(events(), "recovered").size() == Limits{}.recoveries);
}

TEST_CASE_METHOD(Simulation,
                 "an ending that was lost is read from the thread, and nothing is rerun") {
  auto& codex = begin();
  codex.notify("item/completed", "'item':{'type':'agentMessage','id':'m','text':'all done'}");
  advance(2min);
  CHECK_FALSE(finished());
  const std::string status = GENERATE("completed", "failed");
  codex.results["thread/read"] =
      "{'thread':{'status':{'type':'idle'},'turns':[{'id':'turn-1','status':'" + status + "'}]}}";
  advance(30s);
  CHECK(name_of(outcome().status) == status);
  CHECK(outcome().text == (status == "completed" ? "all done" : ""));
  CHECK(codex.count("turn/start") == 1);
}

TEST_CASE_METHOD(Simulation, "a swollen host is replaced between turns, never during one") {
  auto& codex = begin("a", {.group = "g"});
  begin("b", {.group = "g"});
  codex.memory = Limits{}.host_memory_mib << 20U;
  codex.complete();
  submit("a");
  CHECK(processes.size() == 2);
  CHECK_FALSE(codex.exited);
  codex.complete("completed", "thread-2");
  CHECK(outcome("b").status == TurnStatus::completed);
  CHECK(codex.exited);
}

TEST_CASE_METHOD(Simulation, "a session gives up its process when it has been idle for long") {
  auto& codex = begin();
  advance(9min);
  codex.complete();
  advance(10min - 1ms);
  CHECK_FALSE(codex.exited);
  advance(1ms);
  CHECK(codex.exited);
}

TEST_CASE_METHOD(Simulation,
                 "a cancel waits until Codex can take it, and ends the turn's commands") {
  silent_on = {"turn/started"};
  auto& codex = begin("s", {.group = "g"});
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
  submit();
  const auto cancelled = ask(CancelTurn{{"s"}, {"t1"}});
  advance(13s - 1ms);
  CHECK_FALSE(cancelled->has_value());
  advance(1ms);
  CHECK(cancelled->value().ok());
  CHECK(outcome().status == TurnStatus::interrupted);
  CHECK(codex.signals == std::vector{SIGTERM, SIGKILL});
  CHECK(processes.at(1)->count("turn/start") == 1);
}

TEST_CASE_METHOD(Simulation, "one session's stuck interrupt leaves its neighbour running") {
  silent_on = {"turn/interrupt"};
  auto& codex = begin("a", {.group = "g"});
  begin("b", {.group = "g"});
  cancel("a");
  advance(20s);
  CHECK(outcome("a").status == TurnStatus::interrupted);
  CHECK(outcome("a").error.value().code == ErrorCode::cancel_unconfirmed);
  codex.complete("completed", "thread-2");
  CHECK(outcome("b").status == TurnStatus::completed);
  CHECK(codex.exited);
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

TEST_CASE_METHOD(Simulation,
                 "a resume waits for the old writer, and a strict one never starts afresh") {
  auto& codex = begin("s", {.group = "g", .resume = Resume::strict});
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
  advance(1min);
  CHECK(outcome().status != TurnStatus::completed);
  CHECK(codex.exited);
  open();
}
