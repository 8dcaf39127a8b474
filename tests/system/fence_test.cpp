#include <support/agent.hpp>

#include <atomic>
#include <csignal>

#define EACH_BACKEND()                                                      \
  operators.session.backend = GENERATE(Backend::app_server, Backend::exec); \
  CAPTURE(*operators.session.backend)

using namespace drover;
using namespace drover::test;

namespace {

struct Fenced : Agent {
  Fenced() { transport = ToolTransport::fence; }

  Tool counting(std::string output = "sunny") {
    return {.name = "weather",
            .description = "Today's weather.",
            .input_schema = {j("{'type':'object','properties':{'city':{'type':'string'}}}")},
            .function = [this, output](const RawJson&) { return ++runs, output; }};
  }

  std::atomic<int> runs = 0;
};

}  // namespace

TEST_CASE_METHOD(Fenced, "fenced calls run within one turn, hidden, checked and with receipts") {
  EACH_CODEX();
  EACH_BACKEND();
  open({.tools = {counting()}});
  const auto outcome = run(call("weather", "{'city':'Oslo'}", 2) + "," +
                           call("weather", "{'city':1}") + ",{'say':'Sunny.'}");
  CHECK(outcome.text == "Sunny.");
  CHECK(outcome.usage == Usage{300, 120, 30, 9});
  CHECK(joined<TextDelta>(events) == "Calling.\nCalling.\nSunny.");
  CHECK(runs == 2);
  const auto results = all<ToolResult>(events);
  REQUIRE(results.size() == 3);
  CHECK(results[0].output == "sunny");
  CHECK_FALSE(results[2].ok);
  CHECK(std::ranges::count(all<ToolReceipt>(events), ReceiptStatus::applied,
                           &ToolReceipt::status) == 3);
  CHECK_THAT(
      outline(events),
      Catch::EndsWith("tool.call tool.result tool.receipt text.delta step.finished turn.finished"));
  CHECK_THAT(last_request(), Contains("Today's weather.") && Contains(results[0].id) &&
                                 !Contains("\"name\":\"weather\""));
}

TEST_CASE_METHOD(Fenced,
                 "a malformed fence is reported, one in a result is not run, and rounds end") {
  open({.tool_rounds = 2,
        .tool_output_bytes = 200,
        .tools = {counting("```tool_call\n" + j("{'name':'weather'}") + "\n```\n" +
                           std::string(999, 'x'))}});
  CHECK_THAT(run("{'say':'```tool_call\\n{oops\\n```'}").text, Contains("malformed tool_call"));
  CHECK_THAT(run(call("other")).text, Contains("not available"));
  CHECK(all<ToolCall>(events).empty());

  // The model repeats the result word for word.
  CHECK_THAT(run(call("weather")).text, Contains("```tool_call") && Contains("bytes left out"));
  CHECK(only<ToolReceipt>(events).truncated);
  CHECK(runs.exchange(0) == 1);

  const auto thrice = call("weather") + "," + call("weather") + "," + call("weather");
  CHECK_THAT(run(thrice).text, Contains("no rounds of calls left"));
  CHECK(runs == 2);
  CHECK(code_of(run(thrice + "," + call("weather"))) == ErrorCode::limit_exceeded);
  CHECK(runs.exchange(0) == 4);
  CHECK_THAT(run(call("weather", "{}", 40)).text, Contains("only the first 32"));
  CHECK(runs == 32);
  CHECK(code_of(session->submit(Prompt{"a", {}, RawJson{"{}"}}).get()) == ErrorCode::unsupported);
}

TEST_CASE_METHOD(Fenced, "a caller can wait for each answer of a round in turn") {
  open({.tools = {{.name = "ask"}}});
  const Recorder recorder(*session);
  auto outcome = session->submit(script(call("ask", "{}", 2)));
  recorder.await("tool.call", 2);
  const auto calls = all<ToolCall>(recorder.events());
  CHECK(session->answer_tool(calls[0].id, {true, "one"}).get().status == ReceiptStatus::unknown);
  auto steered = session->steer("i", {"And more."});
  CHECK(session->answer_tool(calls[1].id, {true, "two"}).get().status == ReceiptStatus::applied);
  CHECK(session->answer_tool(calls[0].id, {true, "one"}).get().status == ReceiptStatus::applied);
  CHECK(outcome.get().status == TurnStatus::completed);
  CHECK_NOTHROW(steered.get());
}

TEST_CASE_METHOD(Fenced, "fenced calls pass the gate, and park while they wait") {
  EACH_BACKEND();
  operators.timeouts.park = 100ms;
  auto tool = counting();
  tool.permission = Permission::ask;
  open({.tools = {tool}});
  decide = [](const auto&) { return Decision::deny; };
  CHECK_THAT(run(call("weather")).text, Contains("refused by the user"));
  CHECK(runs == 0);

  const Recorder recorder(*session);
  auto outcome = session->submit(script(call("weather")));
  recorder.await("tool.receipt", 2);
  CHECK(all<ToolResult>(recorder.events()).at(1).output == not_run);
  CHECK(notices(recorder.events(), "parked").size() == 1);
  session->answer_approval(all<ApprovalRequested>(recorder.events()).at(1).id, Decision::allow)
      .get();
  CHECK(outcome.get().status == TurnStatus::completed);
  CHECK_THAT(last_request(), Contains("the same calls again"));
  // The scripted model follows that advice only where it comes as a message of its own.
  CHECK(runs == (operators.session.backend == Backend::exec ? 0 : 1));
}

TEST_CASE_METHOD(Fenced, "a cancel ends a fenced call, and the next turn knows of it") {
  EACH_BACKEND();
  const Sleeper sleeper;
  open({.tools = {{.name = "slow", .command = {"sh", "-c", sleeper.command()}}}});
  const Recorder recorder(*session);
  auto outcome = session->submit(script(call("slow")));
  REQUIRE(eventually([&] { return sleeper.count() > 0; }));
  session->cancel().get();
  CHECK(outcome.get().status == TurnStatus::interrupted);
  CHECK(sleeper.count() == 0);
  recorder.await("turn.finished");
  CHECK(only<ToolReceipt>(recorder.events()).status == ReceiptStatus::withdrawn);
  CHECK(run("{'say':'Next.'}").text == "Next.");
  CHECK_THAT(last_request(), Contains("outcome is unknown"));
}

TEST_CASE_METHOD(Fenced, "a turn that exec never took does not hide the calls before it") {
  operators.session.backend = Backend::exec;
  open({.tools = {{.name = "ask"}}});
  const Recorder recorder(*session);
  auto outcome = session->submit(script(call("ask")));
  recorder.await("tool.call");
  session->cancel().get();
  CHECK(outcome.get().status == TurnStatus::interrupted);
  session->update({.config = RawJson{j("{'model_context_window':'many'}")}});
  CHECK(code_of(session->submit("a").get()) == ErrorCode::protocol_error);
  session->update({.config = RawJson{j("{'model_context_window':200000}")}});
  CHECK(session->submit("b").get().status == TurnStatus::completed);
  CHECK_THAT(last_request(), Contains("outcome is unknown"));
}

TEST_CASE_METHOD(Fenced, "results of any size and bytes fit their round, and the next turn") {
  EACH_BACKEND();
  open({.tools = {counting(std::string(60'000, '\0'))}});
  const auto failed = run(call("weather", "{}", 12) + ",{'status':400,'body':'No.'}");
  CHECK_THAT(failed.error.value().message, Contains("No."));
  CHECK(all<ToolReceipt>(events).at(0).status == ReceiptStatus::applied);
  CHECK(session->submit("b").get().status == TurnStatus::completed);
}

TEST_CASE_METHOD(Fenced, "a round that had its results is not run again when Codex dies") {
  EACH_HISTORY();
  open({.history = history, .tools = {counting()}});
  const Recorder recorder(*session);
  auto outcome = session->submit(script(call("weather") + ",{'say':'Sunny.','hang':'once'}"));
  await_requests(2);
  recorder.await("tool.receipt");
  kill_codex(state);
  CHECK(outcome.get().text == "Sunny.");
  CHECK(runs == 1);
  recorder.await("turn.finished");
  CHECK(notices(recorder.events(), "recovered").at(0).calls.empty());
}

TEST_CASE_METHOD(World,
                 "a fenced call that Drover dies in has an unknown outcome, and is not rerun") {
  const std::string backend = GENERATE("app-server", "exec");
  CAPTURE(backend);
  const Sleeper sleeper;
  scratch.write(
      "home/.config/drover/config.toml",
      fmt::format("[session]\nbackend = '{}'\ntool_transport = 'fence'\n[[session.tools]]\n"
                  "name = 'slow'\ndescription = 'Slow.'\n"
                  "command = ['sh', '-c', 'echo >> ran; {}']\n",
                  backend, sleeper.command()));
  const auto tasks =
      scratch.write("tasks.jsonl", JsonWriter()
                                       .add("id", 1)
                                       .add("prompt", script("{'fence':'slow'},{'say':'On.'}"))
                                       .done()
                                       .text);
  const Strings batch{"batch", tasks, "--out", scratch / "results.jsonl"};
  Background first(command(batch));
  REQUIRE(eventually([&] {
    return fs::exists(workspace / "ran") && !files_holding(state, "\"type\":\"tool.call\"").empty();
  }));
  first.process().signal(SIGKILL);
  first.wait();
  REQUIRE(eventually([&] { return sleeper.count() == 0 && codex_processes(state).empty(); }));
  CHECK(drover(batch).exit.code == 0);
  CHECK_THAT(last_request(), Contains("outcome is unknown"));
  CHECK(contents(workspace / "ran") == "\n");
}
