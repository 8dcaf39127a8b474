#include <support/world.hpp>

#include <list>

using namespace drover;
using namespace drover::test;

namespace {

std::vector<fs::path> files_named(const fs::path& folder, std::string_view part) {
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.path().filename().string().contains(part)) files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

TEST_CASE_METHOD(World,
                 "each changed setting takes effect on the next turn, with the history kept") {
  EACH_CODEX();
  const auto [history, group, restart] =
      GENERATE(table<History, std::optional<std::string>, bool>({{History::native, {}, false},
                                                                 {History::native, "g", false},
                                                                 {History::native, "g", true},
                                                                 {History::journal, "g", false}}));
  CAPTURE(history, group.has_value(), restart);
  auto operators = settings();
  operators.offline_url.clear();
  operators.endpoints = {{"default", {.url = url, .api_key_env = "PATH"}},
                         {"other", {.url = url + "/other"}}};
  fs::create_directory(scratch / "elsewhere");
  SessionSettings given{.model = "gpt-5.5",
                        .instructions = "First rule.",
                        .group = group,
                        .history = history,
                        .tools = {{"first_tool", "One."}}};
  std::optional<Engine> engine(operators);
  std::optional session(engine->open("s", given));
  std::size_t answers = 0;
  const auto after = [&](const SessionSettings& change, const std::string& line = {}) {
    if (!change.tools.empty()) given.tools.clear();
    given = layered(given, change);
    if (restart) {
      session.reset();
      session = engine.emplace(operators).open("s", given);
    } else {
      session->update(change);
      session->set_tools(given.tools);
    }
    const auto seen = line.empty() ? "" : session->submit(running(line)).get().text;
    answers += line.empty() ? 1 : 2;
    CHECK(session->submit("go").get().text == fmt::format("Scripted answer {} to: go", answers));
    return line.empty() ? last_request() : seen;
  };

  CHECK_THAT(after({}), Contains("First rule.") && Contains("first_tool"));
  const auto host = codex_processes(state);
  after({.instructions = "First rule."});
  CHECK((codex_processes(state) == host) == !restart);

  CHECK_THAT(after({.instructions = "Second rule."}),
             Contains("Second rule.") && !Contains("First rule."));
  CHECK_THAT(after({.tools = {{"second_tool", "Two."}}}),
             Contains("second_tool") && !Contains("first_tool"));

  CHECK(JsonView(after({.effort = "high"}))["reasoning"]["effort"].text() == "high");
  CHECK(
      JsonView(after({.config = {j("{'model_verbosity':'high'}")}}))["text"]["verbosity"].text() ==
      "high");
  CHECK(JsonView(after({.model = "gpt-5.4"}))["model"].text() == "gpt-5.4");
  after({.endpoint = "other"});
  CHECK(requests().back().target == "/v1/other/responses");
  CHECK_FALSE(requests().back().headers.contains("authorization"));

  const auto port = url.substr(url.rfind(':') + 1, url.rfind('/') - url.rfind(':') - 1);
  const auto probe =
      "exec 2>&-; echo -n '['; touch f && echo -n +in; touch ../elsewhere/f && echo -n +out; true "
      "> /dev/tcp/127.0.0.1/" +
      port + " && echo -n +net; echo $NOTE]";
  CHECK_THAT(after({.sandbox = Sandbox::read_only}, probe), Contains("[]"));
  CHECK_THAT(after({.sandbox = Sandbox::full_access}, probe), Contains("[+in+out+net]"));
  CHECK_THAT(after({.sandbox = Sandbox::external}, probe), Contains("[+in+out+net]"));
  CHECK_THAT(after({.sandbox = Sandbox::workspace_write}, probe), Contains("[+in]"));
  CHECK_THAT(after({.network = true}, probe), Contains("[+in+net]"));
  CHECK_THAT(after({.network = false, .writable_roots = {{scratch / "elsewhere"}}}, probe),
             Contains("[+in+out]"));
  CHECK_THAT(after({.writable_roots = std::vector<fs::path>{}, .env = {{"NOTE", "+env"}}}, probe),
             Contains("[+in+env]"));
  CHECK_THAT(after({.cwd = scratch / "elsewhere"}, "pwd; touch ../workspace/g"),
             Contains("/elsewhere\n"));
  CHECK_FALSE(fs::exists(workspace / "g"));
  after({.group = "another"});
  after({.history = history == History::native ? History::journal : History::native});
}

TEST_CASE_METHOD(World, "a thread with no turns is kept when its session stops") {
  EACH_CODEX();
  Engine engine(settings());
  auto session = engine.open("s", {.resume = Resume::strict});
  session.wake().get();
  session.stop().get();
  CHECK(codex_processes(state).empty());
  CHECK(session.submit("one").get().text == "Scripted answer 1 to: one");
  CHECK_THAT(last_request(), Contains("The session has begun."));
  CHECK(files_named(state, "rollout-").size() == 1);
  CHECK(all<Notice>(stored("s")).empty());
}

TEST_CASE_METHOD(World, "a thread that is gone is rebuilt with a notice, or is an error") {
  EACH_CODEX();
  answer(running("echo marker"), {"--session", "s"});
  const auto rollout = files_named(state, "rollout-").at(0);
  SECTION("deleted") { fs::remove(rollout); }
  SECTION("emptied") { io::replace_file(rollout, ""); }
  SECTION("overwritten") { io::replace_file(rollout, "garbage\n"); }
  SECTION("with a line cut short") {
    sh(fmt::format("sed -i '/function_call_output/s/.\\{{30\\}}$//' {}", rollout.string()));
  }
  SECTION("with its whole home") { fs::remove_all(state / "homes"); }

  CHECK(code_of(only<TurnFinished>(
            turn("two", {"--session", "s", "--set", "session.resume=strict"}))) ==
        ErrorCode::history_lost);
  CHECK(requests().size() == 2);
  const auto events = turn("three", {"--session", "s", "--set", "session.resume=rebuild"});
  CHECK(only<Notice>(events).kind == "rebuilt");
  CHECK(only<TurnFinished>(events).text == "Scripted answer 2 to: three");
  CHECK_THAT(conversation_in(last_request()).at(2),
             Contains("function_call_output") && Contains("marker"));
  CHECK(all<Notice>(turn("four", {"--session", "s"})).empty());
}

TEST_CASE_METHOD(World,
                 "a session gives up an idle, old or swollen process, and wakes with its history") {
  EACH_CODEX();
  EACH_HISTORY();
  auto operators = settings();
  SECTION("idle") { operators.timeouts.idle = 1ms; }
  SECTION("old") {
    operators.session.group = "g";
    operators.timeouts.host_age = 1ms;
  }
  SECTION("swollen") {
    operators.session.group = "g";
    operators.limits.host_memory_mib = 1;
  }
  Engine engine(operators);
  auto session = engine.open("s", {.history = history});
  for (int i = 1; i <= 2; ++i) {
    CHECK(session.submit("a").get().text == fmt::format("Scripted answer {} to: a", i));
    CHECK(eventually([&] { return codex_processes(state).empty(); }));
  }
  CHECK(all<Notice>(stored("s")).empty());
}

TEST_CASE_METHOD(World, "a session resumes from its mount alone, which holds no write-ahead log") {
  EACH_CODEX();
  auto operators = settings();
  operators.limits.spares = 0;
  operators.sqlite_dir = scratch / "local";
  operators.session.resume = Resume::strict;
  {
    Engine engine(operators);
    auto first = engine.open("a", {.group = "one"});
    auto second = engine.open("b", {.group = "two"});
    for (auto* session : {&first, &second})
      CHECK(session->submit("one").get().status == TurnStatus::completed);
    CHECK(files_named(state, ".sqlite") ==
          std::vector{state / "journal.sqlite", state / "journal.sqlite-journal"});
    CHECK(std::distance(fs::directory_iterator(operators.sqlite_dir), {}) == 2);
  }
  fs::remove_all(operators.sqlite_dir);
  operators.state_dir = scratch / "mounted-elsewhere";
  fs::rename(state, operators.state_dir);
  CHECK(Engine(operators).open("a").submit("two").get().text == "Scripted answer 2 to: two");
  CHECK(all<Notice>(Engine(operators).events("a", 0)).empty());
  CHECK(drover({"sessions", "destroy", "a", "--state-dir", operators.state_dir}).exit.code == 0);
  CHECK(files_named(operators.state_dir, ".sqlite").size() == 2);
}

TEST_CASE_METHOD(World, "a copy of the state folder goes its own way") {
  EACH_CODEX();
  answer("one", {"--session", "s", "--set", "session.resume=strict", "--set", "session.group=g"});
  const auto copy = (scratch / "copy").string();
  sh(fmt::format("cp -a {} {}", state.string(), copy));
  CHECK(answer("in-the-copy", {"--session", "s", "--state-dir", copy}) ==
        "Scripted answer 2 to: in-the-copy");
  CHECK(files_holding(state, "in-the-copy").empty());
  CHECK(drover({"sessions", "destroy", "s", "--state-dir", copy}).exit.code == 0);
  CHECK(answer("two", {"--session", "s"}) == "Scripted answer 2 to: two");
}

TEST_CASE_METHOD(World, "a home keeps no logs, however long the stream") {
  EACH_CODEX();
  const auto logs = [&] {
    std::uintmax_t bytes = 0;
    for (const auto& file : files_named(state / "homes", "log"))
      bytes += fs::is_regular_file(file) ? fs::file_size(file) : 0;
    return bytes;
  };
  answer("one", {"--session", "s"});
  for (int i = 0; i < 3; ++i) answer(script("{'say':'text ','times':20000}"), {"--session", "s"});
  CHECK(logs() < 256U << 10U);
}

TEST_CASE_METHOD(World, "24 sessions start together on one new home, four times") {
  for (int round = 0; round < 4; ++round) {
    std::list<Background> runs;
    for (int i = 0; i < 24; ++i)
      runs.emplace_back(command({"run", "a", "--set", fmt::format("session.group=g{}", round)}));
    for (auto& run : runs) CHECK(run.wait().output == "Scripted answer 1 to: a\n");
  }
}
