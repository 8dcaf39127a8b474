#include <support/world.hpp>

#include <unistd.h>

#include <csignal>

using namespace drover;
using namespace drover::test;

namespace {

/// A stdio MCP server with no tools, which starts `child` and outlives its stdin.
RawJson mcp_server(const World& world, const std::string& child) {
  const auto file = world.scratch.write("server", fmt::format(R"sh(
    setsid {0} >/dev/null 2>&1 &
    while read -r line; do
      id=$(echo "$line" | sed -nE 's/^\{{"jsonrpc":"2.0","id":([0-9]+).*/\1/p')
      case $line in *server/discover*) echo '{{"jsonrpc":"2.0","id":'$id',"error":{{"code":-32601,"message":"no"}}}}'; continue;; esac
      [ -z "$id" ] || echo '{{"jsonrpc":"2.0","id":'$id',"result":{{"protocolVersion":"2025-06-18","capabilities":{{"tools":{{}}}},"serverInfo":{{"name":"s","version":"1"}},"tools":[]}}}}'
    done
    exec {0})sh",
                                                              child));
  return {
      j(fmt::format("{{'mcp_servers':{{'s':{{'command':'sh','args':['{}']}}}}}}", file.string()))};
}

/// Leaves three processes: one in a session of its own, one deaf to SIGTERM, and one in front.
std::string spawning(const Sleeper& sleeper) {
  return fmt::format("(setsid {0} &); (trap : TERM; trap '' TERM HUP; {0} &); {0}",
                     sleeper.command());
}

}  // namespace

TEST_CASE_METHOD(World,
                 "a cancel ends all that its session started, and nothing of its neighbour's") {
  EACH_CODEX();
  const auto sandbox = GENERATE(Sandbox::workspace_write, Sandbox::full_access);
  const auto group = GENERATE(std::optional<std::string>(), std::optional<std::string>("g"));
  CAPTURE(sandbox, group.has_value());
  const Sleeper ours;
  const Sleeper theirs;
  Engine engine(settings());
  auto neighbour = engine.open("neighbour", {.sandbox = sandbox, .group = group});
  auto session = engine.open("s", {.sandbox = sandbox, .group = group});
  const auto in_background = [](const std::string& line) {
    const auto arguments = JsonWriter().add("cmd", line).add("yield_time_ms", 250).done();
    return "script: [" +
           JsonWriter().add("call", "exec_command").add("arguments", arguments).done().text + "]";
  };
  CHECK(neighbour.submit(in_background(spawning(theirs))).get().status == TurnStatus::completed);
  auto waiting =
      neighbour.submit(running("until [ -e go ]; do sleep 0.05; done; echo undisturbed"));
  CHECK(session.submit(in_background(ours.command())).get().status == TurnStatus::completed);
  auto turn = session.submit(running(spawning(ours)));
  REQUIRE(eventually([&] { return ours.count() == 4 && theirs.count() == 3; }));

  session.cancel().get();
  CHECK(ours.count() == 0);
  CHECK(theirs.count() == 3);
  CHECK(turn.get().status == TurnStatus::interrupted);
  scratch.write("workspace/go", "");
  CHECK_THAT(waiting.get().text, Contains("undisturbed"));
  CHECK(session.submit("next").get().status == TurnStatus::completed);

  neighbour.cancel().get();
  CHECK(theirs.count() == 0);
  CHECK(sh("ls -A") == "go\n");
}

TEST_CASE_METHOD(World, "a cancel reaches subagents and MCP servers") {
  EACH_CODEX();
  EACH_HISTORY();
  const Sleeper by_subagent;
  const Sleeper by_server;
  Engine engine(settings());
  const SessionSettings shared{.sandbox = Sandbox::full_access,
                               .group = "g",
                               .history = history,
                               .config = mcp_server(*this, by_server.command())};
  auto neighbour = engine.open("neighbour", shared);
  CHECK(neighbour.submit("one").get().status == TurnStatus::completed);
  REQUIRE(eventually([&] { return by_server.count() == 1; }));
  const auto host = codex_processes(state);

  auto session = engine.open("s", shared);
  const auto arguments = JsonWriter()
                             .add("task_name", "kid")
                             .add("fork_turns", "none")
                             .add("message", running(spawning(by_subagent)))
                             .done();
  auto turn =
      session.submit(j("script: [{'call':'spawn_agent','namespace':'collaboration','arguments':") +
                     arguments.text + j("},{'hang':true}]"));
  REQUIRE(eventually([&] { return by_subagent.count() == 3 && by_server.count() >= 2; }));
  session.cancel().get();
  CHECK(by_subagent.count() == 0);
  CHECK(turn.get().status == TurnStatus::interrupted);
  CHECK(by_server.count() == 1);
  CHECK(codex_processes(state) == host);
}

TEST_CASE_METHOD(World,
                 "a stray that nobody owns leaves a cancel unconfirmed, and ends with its host") {
  EACH_CODEX();
  const Sleeper stray;
  Engine engine(settings());
  const SessionSettings shared{.sandbox = Sandbox::full_access, .group = "g"};
  auto neighbour = engine.open("neighbour", shared);
  const Recorder seen(neighbour);
  auto waiting =
      neighbour.submit(running("until [ -e go ]; do sleep 0.05; done; echo undisturbed"));
  seen.await(ToolCall::type);
  auto session = engine.open("s", shared);
  auto turn = session.submit(running(fmt::format("(env -i setsid {0} &); {0}", stray.command())));
  REQUIRE(eventually([&] { return stray.count() == 2; }));

  CHECK(error_of([&] { session.cancel().get(); }).code == ErrorCode::cancel_unconfirmed);
  CHECK(turn.get().error.value().code == ErrorCode::cancel_unconfirmed);
  CHECK(stray.count() == 1);
  scratch.write("workspace/go", "");
  CHECK_THAT(waiting.get().text, Contains("undisturbed"));
  CHECK(eventually([&] { return stray.count() == 0; }));
  CHECK(neighbour.submit("two").get().text == "Scripted answer 2 to: two");
}

TEST_CASE_METHOD(World, "nothing outlives Codex, Drover or a keeper, for a user with no rights") {
  EACH_CODEX();
  const std::string victim = GENERATE("codex", "drover", "keeper", "both");
  const std::string sandbox = GENERATE("workspace-write", "full-access");
  CAPTURE(victim, sandbox);
  const Sleeper sleeper;
  auto run = command({"run", running(spawning(sleeper)), "--sandbox", sandbox, "--set",
                      "session.recovery=fail", "--set",
                      "session.config=" + mcp_server(*this, sleeper.command()).text});
  // Root runs it as an ordinary user of a new namespace, which has no capability left.
  if (geteuid() == 0)
    run.arguments.insert(run.arguments.begin(), {"unshare", "--map-user=1000", "--map-group=1000"});
  Background drover(run);
  REQUIRE(eventually([&] { return sleeper.count() == 4; }));

  if (victim == "codex") {
    kill_codex(state);
  } else {
    const int keeper = io::children_of(drover.process().id()).at(0);
    if (victim != "keeper") kill(drover.process().id(), SIGKILL);
    // Within the time that a command gets to heed SIGTERM.
    if (victim == "both") eventually([&] { return codex_processes(state).empty(); });
    if (victim != "drover" &&
        std::ranges::count(processes_with(state.string(), "environ"), keeper) > 0)
      kill(keeper, SIGKILL);
  }
  CHECK(eventually([&] {
    return processes_with(sleeper.command()).empty() &&
           processes_with(state.string(), "environ").empty();
  }));
  CHECK(drover.wait().exit.code == (victim == "drover" || victim == "both" ? -1 : 1));
  // When its stdin closes, Codex may be first to kill a sandbox, which then leaves its mount
  // points.
  if (victim == "codex" || victim == "keeper") CHECK(fs::is_empty(workspace));
}

TEST_CASE_METHOD(World, "many sessions with MCP servers come and go, and leave nothing") {
  const Sleeper sleeper;
  const auto descriptors = [](int process) {
    return std::distance(fs::directory_iterator(fmt::format("/proc/{}/fd", process)), {});
  };
  Engine engine(settings());
  const SessionSettings shared{
      .group = "g", .history = History::journal, .config = mcp_server(*this, sleeper.command())};
  const auto cycle = [&](int count) {
    for (int i = 0; i < count; ++i)
      REQUIRE(engine.open({}, shared).submit("a").get().status == TurnStatus::completed);
  };
  cycle(10);
  const int host = codex_processes(state).at(0);
  const auto before = descriptors(host) + descriptors(getpid());
  cycle(200);
  CHECK(processes_with(sleeper.command()).empty());
  CHECK(eventually([&] { return io::children_of(host).empty(); }));
  CHECK(eventually([&] { return descriptors(host) + descriptors(getpid()) < before + 20; }));
}
