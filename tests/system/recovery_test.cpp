#include <support/world.hpp>

#include <csignal>

using namespace drover;
using namespace drover::test;

namespace {

std::size_t lines_in(const fs::path& file) {
  return fs::exists(file) ? lines_of(contents(file)).size() : 0;
}

const std::string in_background =
    "{'call':'exec_command','arguments':{'cmd':'sleep 100','yield_time_ms':250}}";

/// Two finished steps, and an answer that breaks off the first time.
std::string three_steps(const std::string& name = "a") {
  return script(
      fmt::format("{{'run':'echo 1 >> {0}'}},{{'think':'Hm.','run':'echo 2 >> {0}'}},{{'say':'Done "
                  "with {0}.','hang':'once'}}",
                  name));
}

}  // namespace

TEST_CASE_METHOD(World, "a turn goes on from its finished steps when Codex is killed") {
  EACH_CODEX();
  EACH_HISTORY();
  Engine engine(settings());
  auto session = engine.open("s", {.history = history});
  const Recorder seen(session);
  auto turn = session.submit(three_steps());
  auto queued = session.submit("next");
  seen.await(TextDelta::type);
  kill_codex(state);

  const auto outcome = turn.get();
  CHECK(outcome.text == "Done with a.");
  CHECK(outcome.usage == Usage{300, 120, 30, 9});
  CHECK(contents(workspace / "a") == "1\n2\n");
  CHECK(queued.get().text == "Scripted answer 2 to: next");
  const auto sent = requests();
  REQUIRE(sent.size() == 5);
  CHECK(conversation_in(sent[3].body) == conversation_in(sent[2].body));

  const auto events = stored("s");
  const auto texts = all<TextDelta>(events);
  const auto notice = only<Notice>(events);
  CHECK(notice.kind == "recovered");
  CHECK(notice.calls.empty());
  CHECK(notice.abandoned == Strings{texts.at(0).id});
  CHECK(texts.at(1).id != texts.at(0).id);
  CHECK(all<TurnStarted>(events).size() == 2);
}

TEST_CASE_METHOD(World, "a call that was under way is named, and not made again") {
  EACH_CODEX();
  EACH_HISTORY();
  const Sleeper sleeper;
  Engine engine(settings());
  auto session = engine.open("s", {.history = history, .tools = {{"ask", "Asks."}}});
  const Recorder seen(session);
  const bool is_host_tool = GENERATE(false, true);
  auto turn = session.submit(is_host_tool ? script("{'call':'ask','arguments':{}}")
                                          : running(sleeper.command()));
  seen.await(ToolCall::type);
  kill_codex(state);

  CHECK(turn.get().text == unknown_outcome);
  const auto events = stored("s");
  CHECK(only<Notice>(events).calls == Strings{only<ToolCall>(events).id});
  CHECK_FALSE(only<ToolResult>(events).ok);
  CHECK(all<ToolReceipt>(events).size() == (is_host_tool ? 1 : 0));
  CHECK(sleeper.count() == 0);
  CHECK(session.submit("next").get().status == TurnStatus::completed);
  CHECK(conversation_in(last_request()).size() == 5);
}

TEST_CASE_METHOD(World, "with recovery = fail the turn fails, and the session goes on") {
  EACH_CODEX();
  EACH_HISTORY();
  Engine engine(settings());
  auto session = engine.open("s", {.history = history, .recovery = Recovery::fail});
  const Recorder seen(session);
  auto turn = session.submit(three_steps());
  seen.await(TextDelta::type);
  kill_codex(state);
  CHECK(code_of(turn.get()) == ErrorCode::process_exited);
  CHECK(session.submit("next").get().text == "Scripted answer 1 to: next");
  const auto sent = requests();
  auto expected = conversation_in(sent.at(2).body);
  expected.push_back(conversation_in(sent.at(3).body).back());
  CHECK(conversation_in(sent.at(3).body) == expected);
}

TEST_CASE_METHOD(
    World, "neighbours recover too, and a session that keeps crashing its host ends up alone") {
  EACH_CODEX();
  EACH_HISTORY();
  Engine engine(settings());
  const SessionSettings shared{.sandbox = Sandbox::full_access, .group = "g", .history = history};
  auto neighbour = engine.open("neighbour", shared);
  auto idle = engine.open("idle", shared);
  CHECK(idle.submit("one").get().status == TurnStatus::completed);
  const Recorder seen(neighbour);
  auto innocent = neighbour.submit(three_steps());
  seen.await(TextDelta::type);

  auto crasher = engine.open("crasher", shared);
  std::string steps;
  for (int i = 0; i < 8; ++i)
    steps += "{'run':'sleep 0.2; echo >> crashes; kill -9 $PPID; sleep 9'},";
  auto guilty = crasher.submit(script(steps + "{'say':'unreached'}"));
  CHECK(innocent.get().text == "Done with a.");
  CHECK(contents(workspace / "a") == "1\n2\n");

  REQUIRE(eventually([&] { return lines_in(workspace / "crashes") >= 4; }));
  CHECK(idle.submit("two").get().text == "Scripted answer 2 to: two");
  const auto before = notices(stored("idle"), "recovered").size();
  auto calm = idle.submit(running("until [ -e go ]; do sleep 0.05; done; echo undisturbed"));
  CHECK(code_of(guilty.get()) == ErrorCode::process_exited);
  CHECK(lines_in(workspace / "crashes") == Limits{}.recoveries + 1);
  scratch.write("workspace/go", "");
  CHECK_THAT(calm.get().text, Contains("undisturbed"));
  CHECK(notices(stored("idle"), "recovered").size() == before);
}

TEST_CASE_METHOD(World, "a program that was killed takes up its turns, and no other does") {
  EACH_CODEX();
  EACH_HISTORY();
  // A batch stands for any program: its owner is only a name.
  const auto task = JsonWriter().add("prompt", three_steps()).add("history", history).done();
  Background killed(command({"batch", scratch.write("tasks", task.text), "--out", "out"}));
  await_requests(3);
  auto other = settings();
  other.owner = "another program";
  const auto session = Engine(other).list().at(0);
  REQUIRE(eventually([&] { return !all<TextDelta>(stored(session.id.value)).empty(); }));
  killed.process().signal(SIGKILL);
  killed.wait();

  CHECK(Engine(other).unfinished().empty());
  CHECK(error_of([&] { Engine(other).open(session.id.value); }).code == ErrorCode::session_busy);
  auto same = settings();
  same.owner = session.owner;
  Engine engine(same);
  REQUIRE(engine.unfinished() == Strings{session.id.value});
  auto again = engine.open(session.id.value);
  CHECK(again.join(again.earlier_turns().at(0)).get().text == "Done with a.");
  CHECK(contents(workspace / "a") == "1\n2\n");
  CHECK(only<Notice>(stored(session.id.value)).abandoned.size() == 1);
  auto input = conversation_in(last_request());
  if (input.back().contains("<turn_aborted>")) {
    input.pop_back();
    CHECK_THAT(last_request(), Contains("Nobody has interrupted you"));
  }
  CHECK(input == conversation_in(requests().at(2).body));
}

TEST_CASE_METHOD(World, "a command in front is no stall, and one in the background hides none") {
  EACH_CODEX();
  const auto events = turn(script("{'run':'sleep 2'}," + in_background + ",{'hang':true}"),
                           {"--set", "timeouts.stall=1.5"});
  CHECK(all<ToolResult>(events).at(0).ok);
  CHECK(code_of(only<TurnFinished>(events)) == ErrorCode::stalled);
}

TEST_CASE_METHOD(World, "the model is told that its background command was cut off") {
  EACH_HISTORY();
  Engine engine(settings());
  auto session = engine.open("s", {.history = history});
  const Recorder seen(session);
  auto turn = session.submit(script(in_background + ",{'say':'Done.','hang':'once'}"));
  seen.await(TextDelta::type);
  kill_codex(state);
  CHECK(turn.get().text == "Done.");
  CHECK_THAT(last_request(), Contains("were cut off, and their outcome is unknown: call_1_1"));
}

TEST_CASE_METHOD(World, "an endpoint that takes the request and sends nothing is a stall") {
  EACH_CODEX();
  CHECK(code_of(only<TurnFinished>(
            turn(script("{'hang':true}"), {"--session", "s", "--set", "timeouts.stall=0.5"}))) ==
        ErrorCode::stalled);
  CHECK(answer("next", {"--session", "s"}) == "Scripted answer 1 to: next");
}
