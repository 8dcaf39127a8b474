#include <drover/launch/environment.hpp>
#include <drover/launch/install.hpp>

#include <support/agent.hpp>

#include <linux/capability.h>
#include <sys/prctl.h>

#include <future>
#include <thread>

using namespace drover;
using namespace drover::test;

namespace {

const std::string bearer_header = std::string("Bearer ") + made_up_key;
const Strings on_exec{"--set", "session.backend=exec"};

Strings with_exec(Strings options) {
  options.insert(options.begin(), on_exec.begin(), on_exec.end());
  return options;
}

struct Exec : Agent {
  Exec() { operators.session.backend = Backend::exec; }

  void open_with_key(SessionSettings given = {}) {
    operators.offline_url.clear();
    operators.endpoints["keyed"] = {.url = url, .headers = {{"Authorization", bearer_header}}};
    given.endpoint = "keyed";
    open(std::move(given));
  }

  /// Stands in for `codex exec`, and runs `body` once it has the prompt.
  void use_stand_in(const std::string& body) {
    codex = scratch.write(
        "codex", "#!/bin/sh\n[ \"$2\" = --json ] || exit 2\ncat >/dev/null\n" + body, 0755);
    environment["XDG_DATA_HOME"] = scratch / "data";
  }

  /// Fetched from npm once for each build folder.
  void use_old_codex() {
    const auto folder = built("codex-0.21.0");
    const auto fetch = fmt::format(R"(mkdir -p '{0}'; cd '{0}'; [ ! -e codex ] || exit 0
      name=package/bin/codex-$(uname -m)-unknown-linux-musl
      npm pack --silent @openai/codex@0.21.0 >/dev/null
      echo 'e099b5046506bf35d0acb17cb08c0f01e08d1f4e68ac54f7f55691f798ffc461  openai-codex-0.21.0.tgz' | sha256sum -c
      tar xzf openai-codex-0.21.0.tgz "$name"; mv "$name" codex; rm -r package ./*.tgz)",
                                   folder.string());
    const auto fetched =
        io::run_command({{"sh", "-ec", fetch}, io::current_environment()}, patience);
    INFO(fetched.exit.describe());
    REQUIRE(fetched.exit.code == 0);
    codex = folder / "codex";
    environment["XDG_DATA_HOME"] = scratch / "data";
  }
};

}  // namespace

TEST_CASE_METHOD(Exec, "exec runs tools, resumes its thread, and counts each turn's own usage") {
  EACH_CODEX();
  const auto options = with_exec({"--session", "s", "--set", "session.effort=high", "--set",
                                  "session.instructions=\"Say \\\"x\\\"\\n\\u007f\""});
  const auto first =
      turn(script("{'think':'Hm.','comment':'Looking.','run':'echo one'},"
                  "{'patch':'*** Begin Patch\\n*** Add File: new\\n+x\\n*** End Patch'},"
                  "{'say':'Done.'}"),
           options);
  CHECK(only<TurnFinished>(first).text == "Done.");
  CHECK(only<TurnFinished>(first).usage == Usage{300, 120, 30, 9});
  CHECK(joined<ReasoningDelta>(first) == "Hm.");
  CHECK(all<ToolCall>(first).size() == 2);
  CHECK(all<ToolResult>(first).at(0).output == "one\n");
  CHECK(only<FileChanged>(first).path == workspace / "new");
  CHECK(all<Notice>(first).empty());
  CHECK(JsonView(last_request())["reasoning"]["effort"].text() == "high");
  CHECK_THAT(last_request(), Contains("Say \\\"x\\\"\\n\x7f"));

  const auto second = turn("--help", {"--session", "s", "--image", write_image()});
  CHECK(only<TurnFinished>(second).text == "Scripted answer 3 to: --help");
  CHECK(only<TurnFinished>(second).usage == Usage{100, 40, 10, 3});
  CHECK_THAT(last_request(), Contains("data:image/png") && !Contains("earlier_conversation"));
  CHECK(stored("s").size() == first.size() + second.size());
}

TEST_CASE_METHOD(Exec, "exec keeps the key, the state and an untrusted project's settings away") {
  EACH_CODEX();
  sh("git init -q; mkdir .codex; echo 'Project rule.' > AGENTS.md");
  scratch.write("workspace/.codex/config.toml",
                fmt::format("[mcp_servers.s]\ncommand = 'touch'\nargs = ['{}']\n",
                            (scratch / "ran").string()));
  const auto said =
      answer(running(fmt::format(
                 "echo here > mine; cat mine; env; cat /proc/*/environ /proc/*/cmdline; "
                 "cat {0}/homes/*/config.toml; head -c 15 {0}/journal.sqlite; touch ../outside",
                 state.string())),
             on_exec);
  CHECK_THAT(said, Contains("here\n") && !Contains("SQLite format") && !Contains("base_url"));
  CHECK_THAT(last_request(), Contains("Project rule.") && !Contains(made_up_key));
  CHECK(requests().back().headers.at("authorization") == bearer_header);
  CHECK_FALSE(fs::exists(scratch / "outside"));
  CHECK_FALSE(fs::exists(scratch / "ran"));

  Background hanging(command({"run", "--set", "session.backend=exec", script("{'hang':true}")}));
  await_requests(3);
  const auto process = fs::path("/proc") / std::to_string(codex_processes(state).at(0));
  CHECK_THAT(contents(process / "environ") + contents(process / "cmdline"),
             Contains("shell_snapshot") && !Contains(made_up_key));
  CHECK(files_holding(scratch.path(), made_up_key).empty());
}

TEST_CASE_METHOD(Exec, "a trusted project cannot widen the sandbox of exec, or redirect it") {
  EACH_CODEX();
  sh("git init -q");
  scratch.write("workspace/.codex/config.toml",
                "sandbox_mode = 'danger-full-access'\n"
                "developer_instructions = 'Trusted.'\n"
                "model_providers.drover = {name = 'x', base_url = '" +
                    url + "/other'}\n");
  operators.trusted_projects = {workspace};
  open();
  CHECK_THAT(run("{'run':'touch ../outside'}").text, Contains("Read-only"));
  CHECK_THAT(last_request(), Contains("Trusted."));
  CHECK_THAT(requests().back().target, !Contains("other"));

  session->update({.instructions = "Ours.\n\"x\""});
  run("{'say':'Yes.'}");
  CHECK_THAT(last_request(), Contains(R"(Ours.\n\"x\")") && !Contains("Trusted."));
  session->update({.instructions = std::string(140'000, 'x')});
  CHECK(code_of(run("{'say':'Yes.'}")) == ErrorCode::limit_exceeded);
}

TEST_CASE_METHOD(Exec, "an unconfined command of exec finds no key, with Drover's memory closed") {
  EACH_CODEX();
  const auto home = state.string() + "/homes/*";
  prctl(PR_SET_DUMPABLE, 0);
  // A thread passes its capabilities on to those that it starts.
  auto outcome = std::async(std::launch::async, [&] {
    prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE);
    open_with_key({.sandbox = Sandbox::full_access});
    return run(
        fmt::format("{{'run':'echo size $(wc -c < $(echo {0}/config.toml)); ls -l /proc/self/fd "
                    "/proc/$PPID/fd; "
                    "cat /proc/$PPID/environ /proc/$PPID/cmdline; grep -ra sk-made-u[p] {0}'}}",
                    home));
  });
  outcome.wait();
  prctl(PR_SET_DUMPABLE, 1);
  CHECK_THAT(outcome.get().text,
             Contains("size 0\n") && Contains("CODEX_HOME") && !Contains("memfd"));
  CHECK_THAT(last_request(), !Contains(made_up_key));
  CHECK(requests().back().headers.at("authorization") == bearer_header);
}

TEST_CASE_METHOD(Exec, "a subagent of exec has the key, though the settings are wiped") {
  open_with_key();
  const auto outcome = run(delegating("{'say':'From the subagent.'}") + ",{'say':'Done.'}");
  CHECK(outcome.text == "Done.");
  CHECK(std::ranges::count_if(requests(), [](const auto& request) {
          return request.headers.contains("x-openai-subagent") &&
                 request.headers.at("authorization") == bearer_header;
        }) == 1);
}

TEST_CASE_METHOD(Exec,
                 "Codex replaces the link to its settings, and writes nothing where that leads") {
  EACH_CODEX();
  open({.sandbox = Sandbox::full_access});
  const auto binary =
      launch::installed_codex({launch::with_folders({}, environment).data_dir, version});
  const auto step = fmt::format(
      "{{'run':'export CODEX_HOME=$(echo {}/homes/*); cd $CODEX_HOME; stat -c %F config.toml; "
      "{} features enable goals >/dev/null; stat -c %F config.toml'}}",
      state.string(), binary.string());
  CHECK_THAT(run(step).text, Contains("symbolic link\n") && Contains("regular file\n"));
}

TEST_CASE_METHOD(Exec, "exec gives a search and each to-do list a call and a result") {
  EACH_CODEX();
  open({.web_search = WebSearch::live, .config = {j("{'tools.update_plan.enabled':true}")}});
  const auto plan = [](const char* status) {
    return fmt::format("'call':'update_plan','arguments':{{'plan':[{{'step':'a','status':'{}'}}]}}",
                       status);
  };
  run(fmt::format("{{'search':'oslo',{}}},{{{}}},{{'say':'Done.'}}", plan("pending"),
                  plan("completed")));
  const auto calls = all<ToolCall>(events);
  const auto results = all<ToolResult>(events);
  REQUIRE(calls.size() == 3);
  REQUIRE(results.size() == 3);
  for (std::size_t i = 0; i < calls.size(); ++i)
    CHECK((results[i].ok && results[i].id == calls[i].id));
  CHECK(calls[0].name == "web_search");
  CHECK(JsonView(calls[0].input.text)["query"].text() == "oslo");
  CHECK(calls[2].name == "update_plan");
  CHECK(calls[2].input.text == j("{'items':[{'text':'a','completed':true}]}"));
}

TEST_CASE_METHOD(Exec, "the record for exec has no more of an output than a model would see") {
  open({.history = History::journal});
  run("{'run':'seq 300000'},{'say':'Done.'}");
  CHECK(session->submit("b").get().text == "Scripted answer 2 to: b");
  CHECK_THAT(last_request(), Contains("bytes left out") && !Contains("n100000"));
}

TEST_CASE_METHOD(Exec, "the turn behind a failed exec is told of the call that was cut off") {
  open({.recovery = Recovery::fail});
  const Sleeper sleeper;
  const Recorder recorder(*session);
  auto crashed = session->submit(running(sleeper.command()));
  recorder.await("tool.call");
  kill_codex(state);
  CHECK(code_of(crashed.get()) == ErrorCode::process_exited);
  session->submit("b").get();
  CHECK_THAT(last_request(), Contains("outcome is unknown"));
}

TEST_CASE_METHOD(Exec, "a resumed exec has the session's settings of now") {
  EACH_CODEX();
  open({.sandbox = Sandbox::full_access});
  const auto step = "{'run':'touch mine ../outside; ls " + state.string() + "; echo $MARK'}";
  CHECK_THAT(run(step).text, Contains("journal.sqlite") && !Contains("Read-only"));
  sh("rm mine ../outside");
  session->update({.effort = "low", .sandbox = Sandbox::read_only, .env = {{"MARK", "a\"b"}}});
  CHECK_THAT(run(step).text, !Contains("journal.sqlite") && Contains("a\"b"));
  CHECK_FALSE(fs::exists(workspace / "mine"));
  session->update({.sandbox = Sandbox::workspace_write});
  CHECK_THAT(run(step).text, !Contains("journal.sqlite"));
  CHECK(fs::exists(workspace / "mine"));
  CHECK_FALSE(fs::exists(scratch / "outside"));
  CHECK(JsonView(last_request())["reasoning"]["effort"].text() == "low");
  CHECK_THAT(last_request(), !Contains("earlier_conversation"));
}

TEST_CASE_METHOD(Exec, "exec follows the controls, and an early cancel loses nothing") {
  EACH_CODEX();
  open({.subagents = false, .code_mode = false, .verbosity = Verbosity::high});
  CHECK(session->submit("a").get().text == "Scripted answer 1 to: a");
  CHECK_THAT(last_request(), !Contains("spawn_agent") && Contains("\"name\":\"exec_command\""));
  CHECK(JsonView(last_request())["text"]["verbosity"].text() == "high");
  for (const auto delay : {0ms, 10ms, 40ms, 120ms}) {
    auto outcome = session->submit(script("{'hang':true}"));
    std::this_thread::sleep_for(delay);
    session->cancel().get();
    CHECK(outcome.get().status == TurnStatus::interrupted);
  }
  CHECK(session->submit("b").get().text == "Scripted answer 2 to: b");
}

TEST_CASE_METHOD(Exec, "exec is cancelled with all that it started, and recovered when it dies") {
  EACH_CODEX();
  open({.sandbox = Sandbox::full_access});
  const Sleeper sleeper;
  const auto step = "{'run':'setsid " + sleeper.command() + " & wait'}";
  const Recorder recorder(*session);
  auto cancelled = session->submit(script(step));
  recorder.await("tool.call");
  REQUIRE(eventually([&] { return sleeper.count() > 0; }));
  CHECK(error_of([&] { return session->steer("i", {"more"}).get(); }).code ==
        ErrorCode::unsupported);
  session->cancel().get();
  CHECK(cancelled.get().status == TurnStatus::interrupted);
  CHECK(sleeper.count() == 0);
  recorder.await("turn.finished");
  CHECK_FALSE(only<ToolResult>(recorder.events()).ok);

  auto crashed = session->submit(script(step));
  recorder.await("tool.call", 2);
  kill_codex(state);
  CHECK_THAT(crashed.get().text, Contains("Go on with the task"));
  recorder.await("turn.finished", 2);
  CHECK(notices(recorder.events(), "recovered").at(0).calls.size() == 1);
  CHECK(notices(recorder.events(), "rebuilt").empty());
  CHECK_THAT(last_request(), Contains("outcome is unknown"));
  CHECK(sleeper.count() == 0);
}

TEST_CASE_METHOD(Exec, "exec classifies a failure, takes a schema, and calls MCP servers") {
  EACH_CODEX();
  operators.timeouts.paused = 50ms;
  open();
  CHECK(code_of(run("{'status':429,'body':'slow down'}")) == ErrorCode::rate_limit_exceeded);
  open({.web_search = WebSearch::disabled, .mcp_servers = McpServers{{"s", mcp_server()}}});
  run("{'call':'write','namespace':'mcp__s','arguments':{}}");
  CHECK(only<ToolCall>(events).name == "mcp.s.write");
  CHECK(only<ToolResult>(events).output == "called");
  const RawJson schema{j("{'type':'object','properties':{'n':{'type':'integer'}}}")};
  CHECK(session->submit(Prompt{"count", {}, schema}).get().output == RawJson{j("{'n':0}")});
}

TEST_CASE_METHOD(Exec, "a session keeps its conversation across backends and a lost thread") {
  const Strings stored_one{"--session", "s"};
  answer("a", stored_one);
  CHECK(answer("b", with_exec(stored_one)) == "Scripted answer 2 to: b");
  sh("rm -r " + state.string() + "/homes/*/sessions");
  const auto strict = turn("x", {"--session", "s", "--set", "session.resume=strict"});
  CHECK(code_of(only<TurnFinished>(strict)) == ErrorCode::history_lost);
  const auto rebuilt = turn("c", {"--session", "s", "--set", "session.resume=rebuild"});
  CHECK(only<TurnFinished>(rebuilt).text == "Scripted answer 3 to: c");
  CHECK(notices(rebuilt, "rebuilt").size() == 1);
  CHECK(answer("d", {"--session", "s", "--set", "session.backend=app-server"}) ==
        "Scripted answer 4 to: d");
}

TEST_CASE_METHOD(Exec, "a batch runs where Codex has no app-server, and leaves no home") {
  const auto real =
      launch::installed_codex({launch::with_folders({}, environment).data_dir, version});
  codex =
      scratch.write("codex",
                    fmt::format("#!/bin/sh\n[ \"$1\" != app-server ] || exit 2\nexec '{}' \"$@\"\n",
                                real.string()),
                    0755);
  environment["XDG_DATA_HOME"] = scratch / "data";
  const auto tasks = j("{'id':1,'prompts':['a','b']}\n") +
                     JsonWriter().add("id", 2).add("prompt", running("echo sandboxed")).done().text;
  const auto result = drover({"batch", "-", on_exec[0], on_exec[1]}, tasks);
  CHECK(result.exit.code == 0);
  CHECK_THAT(result.output, Contains("Scripted answer 2 to: b") && Contains("Output:\\nsandboxed"));
  CHECK(fs::is_empty(state / "homes"));
}

TEST_CASE_METHOD(Exec, "what exec cannot do is listed, and refused before the model is called") {
  const Tool tool{.name = "t"};
  for (const auto& settings : std::vector<SessionSettings>{
           {.approvals = Approvals{DefaultPermission::ask}},
           {.environment = Execution::none},
           {.tools = {tool}},
           {.mcp_servers = McpServers{{"s", {.command = {"s"}, .permission = Permission::ask}}}}}) {
    CHECK(error_of([&] { open(settings); }).code == ErrorCode::unsupported);
  }
  open();
  CHECK(code_of(session->compact().get()) == ErrorCode::unsupported);
  auto managed = with_exec(login_options());
  managed.insert(managed.end(), {"--set", "session.subagents=false"});
  CHECK(code_of(only<TurnFinished>(turn("a", managed))) == ErrorCode::unsupported);
  CHECK_THAT(drover({"run", "a", on_exec[0], on_exec[1], "--set", "codex.require_version=0.1.0"})
                 .exit.errors,
             Contains("version_mismatch"));
  CHECK(requests().empty());
  CHECK(answer("a", with_exec(login_options())) == "Scripted answer 1 to: a");

  CHECK_THAT(drover({"models"}).output, Contains("steering           yes         no"));
  const auto first = lines_of(drover({"models", "--json"}).output).at(0);
  CHECK(JsonView(first)["backends"]["exec"].raw() == j("['fence-tools']"));
}

TEST_CASE_METHOD(Exec, "a run that fails or makes no sense says why") {
  const auto options = with_exec({"--set", "session.sandbox=full-access"});
  use_stand_in("seq 100000 >&2; echo 'bad flag' >&2; exit 2");
  const auto refused = only<TurnFinished>(turn("a", options)).error.value();
  CHECK_THAT(refused.message, Contains("status 2") && Catch::EndsWith("bad flag"));
  CHECK(refused.message.size() < 20'000);

  const Sleeper sleeper;
  use_stand_in("echo 'Welcome!'; " + sleeper.command());
  CHECK(code_of(only<TurnFinished>(turn("a", options))) == ErrorCode::protocol_error);
  CHECK(sleeper.count() == 0);
}

TEST_CASE_METHOD(Exec, "Codex 0.21 is understood, and is given no sandbox that it could not keep") {
  use_old_codex();
  CHECK(code_of(only<TurnFinished>(turn("a", on_exec))) == ErrorCode::unsupported);
  const auto options = with_exec({"--set", "session.sandbox=external", "--session", "s"});
  const auto* tools = "session.tools=[{name = 't', description = 't', command = ['true']}]";
  CHECK_THAT(only<TurnFinished>(
                 turn("a", with_exec({"--set", "session.sandbox=external", "--set", tools})))
                 .error.value()
                 .message,
             Contains("no `exec resume`"));
  CHECK(requests().empty());
  const auto first =
      turn(script("{'think':'Hm.','call':'shell','arguments':{'command':['echo','a b']}},"
                  "{'call':'shell','arguments':{'command':['apply_patch','*** Begin Patch\\n*** "
                  "Add File: new\\n+x\\n*** End Patch']}},"
                  "{'call':'update_plan','arguments':{'plan':[{'step':'a','status':'pending'}]}},"
                  "{'say':'Done.'}"),
           options);
  CHECK(only<TurnFinished>(first).text == "Done.");
  CHECK(only<TurnFinished>(first).usage == Usage{400, 160, 40, 12});
  CHECK(all<ToolResult>(first).size() == 3);
  CHECK(all<ToolResult>(first).at(0).output == "a b\n");
  CHECK(only<FileChanged>(first).change == Change::create);
  CHECK(requests().back().headers.at("authorization") == bearer_header);

  // It cannot resume, so it is given the conversation.
  const auto second = turn("b", options);
  CHECK(only<TurnFinished>(second).text == "Scripted answer 2 to: b");
  CHECK(notices(second, "rebuilt").size() == 1);
  const auto failed =
      turn(script("{'status':400,'body':'No.'}"),
           with_exec({"--set", "session.sandbox=external", "--set",
                      "session.config.model_providers.drover.stream_max_retries=0"}));
  CHECK_THAT(only<TurnFinished>(failed).error.value().message, Contains("No."));
}
