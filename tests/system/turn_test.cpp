#include <support/world.hpp>

using namespace drover;
using namespace drover::test;

namespace {

Strings without_retries() {
  return {"--set",
          "session.config.model_providers.drover={request_max_retries=0,stream_max_retries=0}",
          "--set", "timeouts.paused=0.05"};
}

}  // namespace

TEST_CASE_METHOD(World, "a turn with tools gives each kind of event") {
  EACH_CODEX();
  scratch.write("workspace/old", "old\n");
  const auto events = turn(script(
      "{'think':'Hm.','comment':'Looking.','run':'sleep 0.5; echo one; sleep 0.3; exit 3'},"
      R"({'patch':'*** Begin Patch\n*** Add File: new\n+new\n*** Delete File: old\n*** End Patch'},)"
      "{'say':'Done. ','times':3}"));
  require_gapless(events);
  CHECK(outline(events) ==
        "turn.queued turn.started reasoning.delta text.delta tool.call tool.output tool.result "
        "step.finished "
        "tool.call tool.result file.changed step.finished text.delta step.finished turn.finished");
  CHECK(joined<ReasoningDelta>(events) == "Hm.");
  CHECK(joined<TextDelta>(events) == "Looking.Done. Done. Done. ");
  CHECK(joined<ToolOutput>(events) == "one\n");
  CHECK(all<ToolResult>(events).at(0).output == "one\n");
  CHECK_FALSE(all<ToolResult>(events).at(0).ok);
  CHECK(all<FileChanged>(events).size() == 2);
  CHECK(contents(workspace / "new") == "new\n");
  CHECK(only<TurnFinished>(events).text == "Done. Done. Done. ");
  CHECK(only<TurnFinished>(events).usage == Usage{300, 120, 30, 9});
}

TEST_CASE_METHOD(World,
                 "a session goes on in a later invocation, and each turn reports its own tokens") {
  EACH_CODEX();
  const std::string history = GENERATE("native", "journal");
  CAPTURE(history);
  const auto first =
      turn(running("echo remembered"),
           {"--session", "s", "--set", "session.history=" + history, "--sandbox", "read-only"});
  const auto second =
      turn("a\u2028b", {"--session", "s", "--set", "session.instructions=Be terse."});
  require_gapless(second, first.back().seq + 1);
  CHECK(only<TurnFinished>(second).text == "Scripted answer 2 to: a\u2028b");
  CHECK(only<TurnFinished>(second).usage == Usage{100, 40, 10, 3});
  CHECK_THAT(last_request(), Contains("function_call_output") && Contains("Be terse."));
  CHECK_FALSE(
      only<TurnFinished>(turn(script("{'say':'a','usage':false}"), {"--session", "s"})).usage);
  CHECK_THAT(answer(running("touch file"), {"--session", "s"}), Contains("Read-only file system"));
}

TEST_CASE_METHOD(World, "images reach the model, and other attachments start nothing") {
  EACH_CODEX();
  write_image();
  const auto refused = drover({"run", "look", "--image", scratch.write("paper.png", "%PDF-1.7")});
  CHECK(refused.exit.code == 2);
  CHECK_THAT(refused.exit.errors, Contains("paper.png is not a PNG"));
  CHECK_FALSE(fs::exists(state / "homes"));
  answer("look", {"--image", "dot.png"});
  CHECK_THAT(last_request(), Contains("input_image") && Contains("data:image/png;base64,"));
}

TEST_CASE_METHOD(World, "an answer must match its schema") {
  EACH_CODEX();
  const Strings options{
      "--output-schema",
      scratch.write("s.json", j("\xef\xbb\xbf{\r\n'type':'object','required':['n'],'properties':{'"
                                "n':{'type':'integer','minimum':7}}}"))};
  CHECK(only<TurnFinished>(turn("count", options)).output == RawJson{j("{'n':7}")});
  CHECK_THAT(last_request(), Contains("json_schema"));
  CHECK(code_of(only<TurnFinished>(turn(script("{'say':'{}'}"), options))) ==
        ErrorCode::invalid_output);
}

TEST_CASE_METHOD(World, "a broken stream is retried without failing the turn") {
  EACH_CODEX();
  const auto events = turn(script("{'say':'Hel','cut':true},{'say':'Hello'}"));
  CHECK(only<TurnFinished>(events).text == "Hello");
  CHECK(only<Notice>(events).kind == "retry");
}

TEST_CASE_METHOD(World, "a model's failure has its code") {
  EACH_CODEX();
  using enum ErrorCode;
  const auto [status, body, code,
              on_older] = GENERATE(table<int, std::string, ErrorCode, ErrorCode>({
      {400, "{'error':{'message':'no'}}", invalid_request, invalid_request},
      {400, "{'error':{'code':'context_length_exceeded','message':'no'}}", context_length_exceeded,
       context_length_exceeded},
      {401, "{'error':{'message':'no'}}", authentication_error, unclassified},
      {404, "{'error':{'code':'model_not_found','message':'no'}}", resource_not_found,
       unclassified},
      {429, "{}", rate_limit_exceeded, rate_limit_exceeded},
      {429, "{'error':{'type':'usage_limit_reached'}}", usage_limit_exceeded, usage_limit_exceeded},
      {500, "{}", server_error, server_error},
  }));
  CAPTURE(status, body);
  const auto outcome = only<TurnFinished>(
      turn(script(fmt::format("{{'status':{},'body':{}}}", status, body)), without_retries()));
  CHECK(code_of(outcome) == (version == "0.177.4" ? code : on_older));
  CHECK(outcome.text.empty());
  CHECK_FALSE(outcome.usage);
}

TEST_CASE_METHOD(World, "an endpoint that is not there fails the turn") {
  EACH_CODEX();
  url = scripted::ModelServer().url();
  const auto options = GENERATE(without_retries(), Strings{"--set", "timeouts.unreachable=1"});
  CHECK(code_of(only<TurnFinished>(turn("hello", options))) == ErrorCode::connection_failed);
}

TEST_CASE_METHOD(World, "a subagent's activity is kept apart from the answer") {
  EACH_CODEX();
  const auto events = turn(
      script("{'call':'spawn_agent','namespace':'collaboration','arguments':{'task_name':'kid','"
             "message':'hi','fork_turns':'none'}},"
             "{'call':'wait_agent','namespace':'collaboration','arguments':{}},{'say':'Mine.'}"));
  CHECK(joined<TextDelta>(events) == "Mine.");
  CHECK(only<TurnFinished>(events).usage == Usage{300, 120, 30, 9});
  CHECK(std::ranges::any_of(events, [](const Event& event) {
    return !event.agent.empty() && event.json.contains("Scripted answer");
  }));
}

TEST_CASE_METHOD(World,
                 "each endpoint gets its own key, headers and effort, whatever config says") {
  EACH_CODEX();
  environment["OTHER_KEY"] = "sk-other-made-up";
  const auto config = scratch.write("config.toml", fmt::format(R"(
    [endpoints.other]
    url = "{}/other?api-version=1"
    api_key_env = "OTHER_KEY"
    headers.X-Team = 'a"b'
    effort = "high"
    context_window = 100000
    [session]
    endpoint = "other"
    model = "gpt-5.5"
    [session.config]
    model_verbosity = "high"
    model_provider = "openai"
    model_reasoning_effort = "low"
    "model_providers.drover.base_url" = "{}/wrong")",
                                                               url, url));
  answer("hello", {"--config", config});
  const auto request = requests().at(0);
  CHECK(request.target == "/v1/other/responses?api-version=1");
  CHECK(request.headers.at("authorization") == "Bearer sk-other-made-up");
  CHECK(request.headers.at("x-team") == "a\"b");
  const JsonView body(request.body);
  CHECK(body["model"].text() == "gpt-5.5");
  CHECK(body["reasoning"]["effort"].text() == "high");
  CHECK(body["text"]["verbosity"].text() == "high");
  CHECK(files_holding(state / "homes", j("'model_context_window':95000")).size() == 1);
}
