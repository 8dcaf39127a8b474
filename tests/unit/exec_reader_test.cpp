#include <drover/codex/exec_command.hpp>
#include <drover/codex/exec_reader.hpp>
#include <drover/codex/toml_text.hpp>
#include <drover/codex/translator.hpp>
#include <drover/messages/backends.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

namespace {

const std::string thread_id = "01a2e139-7d57-73c0-9ab8-a81cd26b9400";

/// One run, from its output to its events.
struct ExecRun {
  explicit ExecRun(const Strings& chunks, const codex::ExecReader::End& end = {},
                   const std::string& resume = {}, Usage before = {}) {
    codex::ExecReader reader({"now", resume, before, "/w", 4096});
    for (const auto& chunk : chunks) reader.receive(j(chunk));
    reader.end_output();
    reader.finish(end);
    failure = reader.failure();
    codex::Translator translator;
    translator.begin({"t"}, "now");
    for (const auto& message : reader.take_messages())
      endings += translator.translate(message) == codex::Translator::Signal::ended ? 1 : 0;
    outcome = translator.end();
    events = translator.take_output().events;
  }

  Strings calls() const {
    Strings found;
    for (const auto& call : all<ToolCall>(events)) {
      const auto results = all<ToolResult>(events);
      REQUIRE(std::ranges::count(results, call.id, &ToolResult::id) == 1);
      const auto& result = *std::ranges::find(results, call.id, &ToolResult::id);
      found.push_back(fmt::format("{} {} {}", call.name, result.ok, result.output));
    }
    return found;
  }

  std::optional<Error> failure;
  int endings = 0;
  TurnFinished outcome;
  Events events;
};

std::string item(const std::string& stage, const std::string& members) {
  return "{'type':'item." + stage + "','item':{" + members + "}}\n";
}

std::string old(const std::string& members) { return "{'id':'1','msg':{" + members + "}}\n"; }

const std::string first_lines =
    "{'type':'thread.started','thread_id':'" + thread_id + "'}\n{'type':'turn.started'}\n";
const std::string answer = item("completed", "'id':'a','type':'agent_message','text':'hi'");
const std::string last_line = "{'type':'turn.completed','usage':{'input_tokens':300}}\n";

const Strings items{
    first_lines,
    item("started", "'id':'1','type':'command_execution','command':'ls','status':'in_progress'"),
    item("started", "'id':'p','type':'todo_list','items':[{'text':'a','completed':false}]"),
    item("completed", "'id':'1','type':'command_execution','aggregated_output':'x','exit_code':2"),
    item("completed", "'id':'2','type':'file_change','changes':[{'path':'/w/f','kind':'add'}]"),
    item("started", "'id':'3','type':'mcp_tool_call','server':'s','tool':'t','arguments':{}"),
    item("completed", "'id':'3','type':'mcp_tool_call','result':{'structured_content':{'a_b':1}}"),
    item("completed", "'id':'4','type':'web_search','query':'q'"),
    item("updated", "'id':'p','type':'todo_list','items':[{'text':'a','completed':true}]"),
    "{'type':'new.thing'}\n",
    answer,
    item("completed", "'id':'p','type':'todo_list','items':[{'text':'a','completed':true}]"),
    last_line};

const Strings older{
    old("'type':'session_configured','session_id':'" + thread_id + "'"),
    old("'type':'task_started'"),
    old("'type':'exec_command_begin','call_id':'1','command':['echo','a b']"),
    old("'type':'exec_command_end','call_id':'1','stdout':'a b','stderr':'','exit_code':0"),
    old("'type':'mcp_tool_call_begin','call_id':'2','invocation':{'server':'s','tool':'t'}"),
    old("'type':'mcp_tool_call_end','call_id':'2','result':{'Err':'no'}"),
    old("'type':'web_search_end','call_id':'3','query':'q'"),
    "{'type':'agent_message','message':'hi'}\n",
    "{'type':'token_count','info':{'total_token_usage':{'input_tokens':300}}}\n",
    "{'type':'token_count','info':{'total_token_usage':{'input_tokens':300}}}\n",
    "{'type':'task_complete','last_agent_message':'hi'}"};

}  // namespace

TEST_CASE("items give matched calls and results, and the turn's own usage") {
  const ExecRun run(items, {}, thread_id, {200});
  CHECK(run.calls() == Strings{"shell false x", "update_plan true ", "apply_patch true ",
                               j("mcp.s.t true {'a_b':1}"), "web_search true ",
                               "update_plan true "});
  CHECK(only<FileChanged>(run.events).change == Change::create);
  CHECK(only<Native>(run.events).params.text == j("{'type':'new.thing'}"));
  CHECK(run.outcome.text == "hi");
  CHECK(run.outcome.usage == Usage{100});
}

TEST_CASE("the older shapes give the same") {
  const ExecRun run(older, {}, thread_id, {200});
  CHECK(run.calls() == Strings{"shell true a b", "mcp.s.t false no", "web_search true "});
  CHECK(JsonView(all<ToolCall>(run.events).at(0).input.text)["command"].text() == "echo 'a b'");
  CHECK(joined<TextDelta>(run.events) == "hi");
  CHECK(run.outcome.text == "hi");
  CHECK(run.outcome.usage == Usage{100});
}

TEST_CASE("output in no known shape is never a success") {
  const Strings outputs{
      "",
      "hello\n",
      "{'kind':'answer'}",
      first_lines + answer,
      first_lines + item("completed", "'id':'a','type':'reply','text':'hi'") + last_line,
      old("'type':'task_started'"),
      first_lines + "{'type':\n" + answer + last_line};
  for (const auto& output : outputs) {
    CAPTURE(output);
    const ExecRun run({output});
    CHECK(run.failure.value_or(Error{}).code == ErrorCode::protocol_error);
    CHECK(run.endings == 0);
  }
  CHECK(ExecRun({std::string(5000, 'x')}).failure.value().code == ErrorCode::limit_exceeded);
}

TEST_CASE("a resume that names another thread, or none, is an error") {
  const Strings outputs{first_lines + answer + last_line, answer + last_line, last_line};
  for (const auto& output : outputs) {
    const ExecRun run({output}, {}, "11a2e139-7d57-73c0-9ab8-a81cd26b9400");
    CHECK(run.failure.value_or(Error{}).code == ErrorCode::history_lost);
    CHECK(run.events.empty());
  }
}

TEST_CASE("an interrupt gives open calls their results, and a crash is no ending") {
  const Strings begun{items[0], items[1]};
  const ExecRun interrupted(begun, {.interrupted = true, .status = 1, .rollout = {.total = {70}}});
  CHECK(interrupted.outcome.status == TurnStatus::interrupted);
  CHECK(interrupted.outcome.usage == Usage{70});
  CHECK(only<ToolResult>(interrupted.events).output == unknown_outcome);
  CHECK(ExecRun(begun, {.killed = true}).failure.value().code == ErrorCode::process_exited);
}

TEST_CASE("any lines, split anywhere, end a run in exactly one way") {
  auto lines = items;
  lines.insert(lines.end(), older.begin(), older.end() - 1);
  lines.insert(lines.end(), {"{'type':'turn.failed'}\n", "{'type':'error','message':'m'}\n",
                             "{'type':'item.completed','item':{}}\n", "\n"});
  std::size_t completed = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    Dice dice(seed);
    const auto output = dice.text(lines, 16);
    CAPTURE(seed, output);
    const codex::ExecReader::End end{dice.below(4) == 0, dice.below(8) == 0, seed % 5 == 0 ? 1 : 0};
    const ExecRun whole({output}, end);
    const ExecRun split(dice.pieces(output, 30), end);
    REQUIRE(whole.endings == (whole.failure ? 0 : 1));
    REQUIRE(split.failure == whole.failure);
    REQUIRE(std::ranges::equal(split.events, whole.events, [](const auto& a, const auto& b) {
      return to_json(a) == to_json(b);
    }));
    if (!whole.failure)
      REQUIRE(all<ToolCall>(whole.events).size() == all<ToolResult>(whole.events).size());
    completed += whole.outcome.status == TurnStatus::completed ? 1 : 0;
  }
  CHECK(completed > 50);
}

TEST_CASE("options come before resume, and hold no secret") {
  const auto params =
      j("{'cwd':'/w','model':'--m','modelProvider':'p','sandbox':'danger-full-access',"
        "'config':{'model_reasoning_effort':'low','mcp_servers':{'s':'secret'}}}");
  const auto settings = codex::exec_settings(JsonView(params), {"{}"}, false);
  const auto line =
      fmt::format("{}", fmt::join(codex::exec_arguments(settings, {{"i"}, "s"}, "ID"), " "));
  CHECK_THAT(
      line,
      Catch::StartsWith(
          R"(--json --skip-git-repo-check --model=--m -c model_reasoning_effort="low")") &&
          Catch::EndsWith(
              "--cd=/w --sandbox=danger-full-access --output-schema=s resume ID --image=i -- -") &&
          !Contains("secret"));
  CHECK_THAT(settings.config, Contains("secret"));
  CHECK(codex::toml_document(JsonView(R"({"a.\"b":["\n\u007f\\",1.5,{"c":true}]})")) ==
        R"("a.\u0022b" = ["\u000a\u007f\u005c", 1.5, {"c" = true}])"
        "\n");
}

TEST_CASE("exec refuses the policies that it could not keep, and no others") {
  const auto accepts = [](const std::string& tool, Permission permission) {
    const SessionSettings settings{.approvals = Approvals{.rules = {{{tool, {}, permission}}}},
                                   .backend = Backend::exec,
                                   .mcp_servers = McpServers{{"s", {}}}};
    return attempt([&] { return check_backend(settings), Done{}; }).ok();
  };
  for (const char* tool : {"*", "shell", "apply_*", "mcp.s.t", "m*", "*.t"}) {
    CAPTURE(tool);
    CHECK(accepts(tool, Permission::allow));
    CHECK_FALSE(accepts(tool, Permission::ask));
    CHECK_FALSE(accepts(tool, Permission::deny));
  }
  CHECK(accepts("weather*", Permission::deny));
}
