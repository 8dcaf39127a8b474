#include <drover/messages/settings_json.hpp>

#include <support/launched.hpp>

#include <atomic>
#include <csignal>
#include <fstream>

namespace drover::test {
namespace {

/// Other tests run beside this one, with secrets of their own in arguments.
std::string own_secret(const Launched& world, std::string_view kind) {
  return fmt::format("made-up-{}-{}", kind, digest(world.state.string()));
}

/// A turn that is recovered goes on behind them.
std::string three_sleepers(const Sleeper& sleeper) {
  const auto line =
      fmt::format("(setsid {0} &); (trap : TERM; trap '' TERM HUP; {0} &); {0}", sleeper.command());
  const auto arguments = JsonWriter().add("cmd", line).add("yield_time_ms", 30'000).done();
  return "script: [" +
         JsonWriter().add("call", "exec_command").add("arguments", arguments).done().text +
         R"(,{"say":"went on"}])";
}

void check_turns(Launched& world) {
  world.scratch.write(world.files / "AGENTS.md", "rules-of-the-project");
  world.open({.env = {{"GIVEN", "a 'b' $c"}}});
  CHECK_THAT(world.output_of(R"(echo "[$GIVEN]" >made; cat made; touch "$HOME/out")"),
             Contains("[a 'b' $c]") && Contains("Read-only"));
  CHECK(contents(world.files / "made") == "[a 'b' $c]\n");
  CHECK_THAT(world.last_request(), Contains("rules-of-the-project"));
  CHECK_THAT(world.output_of(R"(find "$HOME" -name config.toml -o -name '*.jsonl'; echo end)"),
             Contains("end") && !Contains("config.toml") && !Contains("rollout"));

  world.open({.resume = Resume::strict});
  CHECK(world.session->submit("again").get().text == "Scripted answer 3 to: again");
  CHECK(notices(world.engine->events("s", 0), "rebuilt").empty());
  CHECK(world.engine->open(world.engine->fork("s", "copy")).submit("fork").get().text ==
        "Scripted answer 4 to: fork");

  const auto homes = world.count_homes();
  world.session.reset();
  for (const char* id : {"s", "copy"}) world.engine->destroy(id);
  CHECK(world.count_homes() == homes - 2);
  CHECK(count_entries(world.state / "homes") == 0);
}

void check_host_tools(Launched& world) {
  // More than a carried connection sends ahead, each way.
  const std::string text(300'000, 'x');
  const Tool echo{.name = "echo", .function = [](const RawJson& arguments) {
                    return JsonView(arguments.text)["text"].text() + "-echoed";
                  }};
  for (const auto transport : {ToolTransport::dynamic, ToolTransport::mcp}) {
    CAPTURE(transport);
    world.transport = transport;
    world.open({.tool_output_bytes = 1U << 20U, .tools = {echo}});
    const auto outcome = world.run(world.call("echo", "{'text':'" + text + "'}") + ",{'say':'ok'}");
    CHECK(outcome.text == "ok");
    CHECK(only<ToolReceipt>(world.events).status == ReceiptStatus::applied);
    CHECK(only<ToolResult>(world.events).output.size() == text.size() + 7);
    CHECK(world.last_request().contains("x-echoed"));
    world.session.reset();
    world.engine->destroy("s");
  }
}

void check_approvals(Launched& world) {
  world.open({.approvals = Approvals{DefaultPermission::ask}});
  for (const auto decision : {Decision::deny, Decision::allow}) {
    world.decide = [decision](const auto&) { return decision; };
    world.run(R"({'run':'touch made'},)"
              R"({'patch':'*** Begin Patch\n*** Add File: patched\n+text\n*** End Patch'})");
    CHECK(world.asked.size() == 2);
    CHECK(fs::exists(world.files / "made") == (decision == Decision::allow));
    CHECK(fs::exists(world.files / "patched") == (decision == Decision::allow));
  }
  const auto leave = [&](const std::string& more) {
    return world
        .run(
            "{'call':'exec_command','arguments':{'cmd':'touch $HOME/left && rm $HOME/left && "
            "echo $((6 * 7))-left','sandbox_permissions':'require_escalated'" +
            more + "}}")
        .text;
  };
  CHECK_THAT(leave(""), Contains("approved for the sandbox only"));
  CHECK_FALSE(world.asked.at(0).escalation);
  CHECK_THAT(leave(",'justification':'why'"), Contains("42-left"));
  CHECK(world.asked.at(0).escalation);
}

void check_cancel(Launched& world) {
  for (const auto sandbox : {Sandbox::workspace_write, Sandbox::external}) {
    CAPTURE(sandbox);
    const Sleeper sleeper;
    world.open({.sandbox = sandbox});
    auto turn = world.start_spawning(sleeper);
    world.session->cancel().get();
    CHECK(sleeper.count() == 0);
    CHECK(turn.get().status == TurnStatus::interrupted);
  }
  CHECK(world.session->submit("next").get().status == TurnStatus::completed);
}

void check_recovery(Launched& world) {
  const Sleeper sleeper;
  const auto mark = random_name();
  world.open({.sandbox = Sandbox::external, .resume = Resume::strict, .env = {{"MARK", mark}}});
  auto turn = world.start_spawning(sleeper);
  for (const int process : processes_with(mark, "environ")) {
    if (std::ranges::contains(processes_with("/codex app-server"), process)) kill(process, SIGKILL);
  }
  CHECK(turn.get().text == "went on");
  CHECK(sleeper.count() == 0);
  CHECK(notices(world.engine->events("s", 0), "recovered").size() == 1);
}

void check_own_commands(Launched& world) {
  for (const auto sandbox : {Sandbox::workspace_write, Sandbox::external}) {
    CAPTURE(sandbox);
    world.open({.sandbox = sandbox, .env = {{"GIVEN", "yes"}}});
    const auto outcome =
        world.session->run({R"(echo "$GIVEN" >checked; touch "$HOME/own" && rm "$HOME/own")"})
            .get();
    CAPTURE(outcome.output);
    CHECK(outcome.exit_code == (sandbox == Sandbox::external ? 0 : 1));
    CHECK(contents(world.files / "checked") == "yes\n");
    fs::remove(world.files / "checked");
  }
}

void check_spares(Launched& world) {
  world.operators.limits.spares = 1;
  Engine engine(world.operators);
  for (const char* id : {"a", "b"}) engine.open(id).submit("one").get();
  fs::path spare;
  REQUIRE(eventually([&] {
    std::error_code absent;
    for (const auto& ticket : fs::directory_iterator(world.state / "spares", absent))
      spare = ticket.path().filename();
    return !spare.empty();
  }));
  auto session = engine.open("warm", {.resume = Resume::strict});
  CHECK(session.submit("one").get().text == "Scripted answer 1 to: one");
  CHECK(std::ranges::any_of(fs::directory_iterator(world.state / "homes"), [&](const auto& home) {
    return home.is_symlink() && fs::read_symlink(home) == spare;
  }));
  session.stop().get();
  CHECK(session.submit("two").get().text == "Scripted answer 2 to: two");
}

void check_killed_drover(Launched& world) {
  const Sleeper sleeper;
  const auto key = world.environment["OPENAI_API_KEY"] = own_secret(world, "key");
  const auto variable = own_secret(world, "variable");
  Background drover(world.run_command(three_sleepers(sleeper)));
  REQUIRE(eventually([&] { return sleeper.count() == 3; }));
  CHECK(world.requests().at(0).headers.at("authorization").contains(key));
  CHECK_FALSE(processes_with(variable, "environ").empty());
  for (const auto& secret : {key, variable}) {
    for (const int process : processes_with(secret))
      FAIL_CHECK(contents(fmt::format("/proc/{}/cmdline", process)));
  }
  // Nor does the launcher's own program get the key.
  const auto holders = processes_with(key, "environ");
  CHECK(std::ranges::none_of(holders,
                             [&](int id) { return parent_of(id) == drover.process().id(); }));
  drover.process().signal(SIGKILL);
  CHECK(eventually([&] { return sleeper.count() == 0; }));
}

}  // namespace

void Launched::launch_with(const std::string& given) {
  launcher_json = given;
  read_settings(parse_json(R"({"launchers":{"it":)" + given + "}}", "a launcher").as_object(), "/",
                operators);
  operators.session.launcher = "it";
  operators.limits.spares = 0;
}

std::string Launched::output_of(const std::string& line) {
  // On two pipes, the pieces of lines would mix.
  const auto outcome = session->submit(running("exec 2>&1; " + line)).get();
  REQUIRE(to_json(outcome.error).text == "null");
  return outcome.text;
}

std::future<TurnFinished> Launched::start_spawning(const Sleeper& sleeper) {
  const auto reported = std::make_shared<std::atomic<bool>>();
  auto turn = session->submit(Prompt{three_sleepers(sleeper)},
                              [reported](const Event&) { *reported = true; }, {ToolCall::type});
  REQUIRE(eventually([&] { return *reported && sleeper.count() == 3; }));
  return turn;
}

io::Command Launched::run_command(const std::string& prompt) const {
  const auto config = scratch.write(
      "config.toml", fmt::format("session.env.SECRET = '{}'", own_secret(*this, "variable")));
  return command({"run", "--config", config, "--set", "launchers.it=" + launcher_json, "--set",
                  "session.launcher=it", "--cwd", operators.session.cwd.value(), prompt});
}

void check_launcher_contract(Launched& world) {
  SECTION("turns run in the workspace, resume, fork, and leave nothing when they are destroyed") {
    check_turns(world);
  }
  SECTION("host tools work on both transports") { check_host_tools(world); }
  SECTION("approvals hold, and only an escalation leaves the sandbox") { check_approvals(world); }
  SECTION("a cancel ends all that the session started") { check_cancel(world); }
  SECTION("a turn goes on when its Codex is killed") { check_recovery(world); }
  SECTION("a caller's own command has the session's sandbox") { check_own_commands(world); }
  SECTION("a spare becomes a session's own") { check_spares(world); }
  if (world.launcher_json.empty()) return;
  SECTION("no secret is in an argument list, and nothing outlives a killed Drover") {
    check_killed_drover(world);
  }
}

int parent_of(int process) {
  std::ifstream in(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

std::size_t count_entries(const fs::path& folder) {
  std::error_code absent;
  return static_cast<std::size_t>(std::ranges::distance(fs::directory_iterator(folder, absent)));
}

}  // namespace drover::test
