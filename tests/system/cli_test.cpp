

#include <support/world.hpp>

#include <csignal>

using namespace drover;
using namespace drover::test;

TEST_CASE_METHOD(World, "run prints the answer alone on stdout") {
  const auto result = drover({"run", "-"}, "\xef\xbb\xbfhello\r\n");
  CHECK(result.exit.code == 0);
  CHECK(result.output == "Scripted answer 1 to: hello\n");
  CHECK_THAT(result.exit.errors, Contains("completed in session") && !Contains("\x1b"));

  const auto failed = drover({"run", script("{'status':400,'body':'no'}")});
  CHECK(failed.exit.code == 1);
  CHECK(failed.output.empty());
}

TEST_CASE_METHOD(World, "bad usage is status 2, names its cause and starts nothing") {
  const auto [arguments, words] = GENERATE(table<Strings, std::string>({
      {{"run", "a", "--nonsense"}, "--nonsense"},
      {{"run", "a", "b"}, "b"},
      {{"run", ""}, "the prompt is empty"},
      {{"run", "a", "--set", "session.modle=m"}, "session.modle"},
      {{"run", "a", "--set", "endpoints.default.protocol=anthropic"}, "Anthropic"},
      {{"run", "a", "--set", "session.config.a=null"}, "`config.a` is null"},
      {{"run", "a", "--session", "../x"}, "a session's id"},
      {{"run", "a", "--codex", "/nowhere"}, "/nowhere is not a program"},
      {{"run", "a", "--config", "/nowhere"}, "cannot read /nowhere"},
      {{"batch", "/nowhere"}, "/nowhere"},
      {{"batch", "-", "--concurrency", "0"}, "--concurrency"},
      {{"install", "0.1.0"}, "It pins 0.153.4, 0.157.1, 0.177.4"},
  }));
  const auto result = drover(arguments);
  CHECK(result.exit.code == 2);
  CHECK_THAT(result.exit.errors, Contains(words));
  CHECK_FALSE(fs::exists(state / "homes"));
}

TEST_CASE_METHOD(World, "offline is never a silent fallback") {
  gives_url = false;
  environment.erase("OPENAI_API_KEY");
  const auto refused = drover({"run", "hello"});
  CHECK(refused.exit.code == 2);
  CHECK_THAT(refused.exit.errors, Contains("OPENAI_API_KEY") && Contains("codex login"));
  const auto offline = drover({"batch", DROVER_SOURCE_DIR "/examples/tasks.jsonl", "--offline"});
  CHECK(offline.exit.code == 0);
  CHECK_THAT(offline.exit.errors, Contains("offline:") && Contains("4 completed, 0 failed"));
}

TEST_CASE_METHOD(World, "Ctrl-C cancels the turn and ends its command") {
  EACH_CODEX();
  Background run(
      command({"run", "--json", running("echo $$ > pid; sleep 0.3; echo started; exec sleep 100"),
               "--sandbox", "full-access"}));
  run.wait_for("tool.output");
  run.process().signal(SIGINT);
  const auto result = run.wait();
  CHECK(result.exit.code == 130);
  CHECK(only<TurnFinished>(parse_events(result.output)).status == TurnStatus::interrupted);
  auto status = attempt(
      [&] { return contents(fmt::format("/proc/{}/status", trim(contents(workspace / "pid")))); });
  CHECK((!status.ok() || status.value().contains("zombie")));
}

TEST_CASE_METHOD(World, "a session has one owner, and what it showed survives its death") {
  CHECK(answer("one", {"--session", "s"}) == "Scripted answer 1 to: one");
  Background owner(command({"run", "--json", "--session", "s",
                            script("{'comment':'Wait.','run':'true'},{'hang':true}")}));
  owner.wait_for("step.finished");
  const auto second = drover({"run", "--session", "s", "two"});
  CHECK(second.exit.code == 2);
  CHECK_THAT(second.exit.errors, Contains("session `s` is in use by another Drover process"));
  CHECK(answer("beside", {"--session", "other"}) == "Scripted answer 1 to: beside");

  owner.process().signal(SIGKILL);
  const auto shown = parse_events(owner.wait().output);
  const auto next = parse_events(drover({"run", "--json", "--session", "s", "three"}).output);
  CHECK(code_of(all<TurnFinished>(next).at(0)) == ErrorCode::process_exited);
  CHECK(all<TurnFinished>(next).at(1).text == "Scripted answer 3 to: three");
  const auto kept = stored("s");
  for (const auto& event : shown) CHECK(kept.at(event.seq - 1).json == event.json);
}

TEST_CASE_METHOD(World, "an untested Codex gets a notice, or an error on request") {
  use_scripted_codex();
  CHECK(all<Notice>(turn("hello")).empty());
  const Strings newer{"--set", "session.env.SCRIPTED_CODEX_VERSION=9.9.9"};
  CHECK_THAT(only<Notice>(turn("hello", newer)).message,
             Contains("not tested with Codex version `9.9.9`"));
  const std::string required = GENERATE("true", "0.177.4");
  const auto refused =
      drover({"run", "hello", newer[0], newer[1], "--set", "codex.require_version=" + required});
  CHECK(refused.exit.code == 2);
  CHECK_THAT(refused.exit.errors, Contains("9.9.9") && Contains("0.177.4"));
}

TEST_CASE_METHOD(World,
                 "a terminal gets a progress bar, and never the model's control characters") {
  const auto on_terminal = [&](const Strings& arguments) {
    auto inner = command(arguments);
    scratch.write("inner", fmt::format("'{}'", fmt::join(inner.arguments, "' '")));
    return sh("TERM=xterm NO_COLOR=1 script -qec 'sh ../inner' /dev/null");
  };
  CHECK_THAT(on_terminal({"run", script(R"({'say':'\u001b]0;title\u009b'})")}),
             Contains("\\x1b]0;title\\x9b") && !Contains("\x1b[2m"));
  scratch.write("workspace/tasks", JsonWriter().add("prompt", running("sleep 1")).done().text);
  CHECK_THAT(on_terminal({"batch", "tasks", "--out", "out"}),
             Contains("0/1 done, 0 failed, 1 running"));
}

TEST_CASE_METHOD(World, "bench checks its answers and reports its figures") {
  const std::string mode = GENERATE("--dedicated", "--scripted-codex", "--concurrency=2");
  const auto result = drover({"bench", "--sessions", "3", "--turns", "2", "--json", mode});
  REQUIRE(result.exit.code == 0);
  const auto figure = [&](const char* key) {
    return std::stod(std::string(JsonView(result.output)[key].raw()));
  };
  CHECK(figure("turns_per_s") > 0);
  CHECK(figure("first_delta_p99_ms") >= figure("first_delta_p50_ms"));
  CHECK(figure("tree_cpu_s") >= figure("engine_cpu_s"));
  CHECK(figure("tree_pss_mib") >= figure("engine_pss_mib"));
}
