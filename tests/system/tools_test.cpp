#include <support/agent.hpp>

using namespace drover;
using namespace drover::test;

namespace {

/// Answers with so many bytes.
Tool repeating() {
  return {"repeat",
          "Repeats.",
          {j("{'type':'object','required':['n']}")},
          [](const RawJson& arguments) {
            const auto n = JsonView(arguments.text)["n"].integer().value();
            if (n < 0) throw std::runtime_error("no negatives");
            return std::string(static_cast<std::size_t>(n), 'x');
          }};
}

}  // namespace

TEST_CASE_METHOD(Agent, "functions, commands and the caller answer alike on both transports") {
  EACH_CODEX();
  EACH_TRANSPORT();
  open({.tools = {repeating(),
                  {"ask", "Asks."},
                  {.name = "echo", .command = {"cat"}},
                  {.name = "fail", .command = {"sh", "-c", "echo why >&2; exit 3"}}}});
  for (const auto& [tool, arguments, ok, output] :
       std::vector<std::tuple<std::string, std::string, bool, std::string>>{
           {"repeat", "{'n':3}", true, "xxx"},
           {"repeat", "{'n':-1}", false, "no negatives"},
           {"repeat", "{}", false, "does not match its schema"},
           {"ask", "{}", true, "from the caller"},
           {"echo", "{'a':'$(id)'}", true, "$(id)"},
           {"fail", "{}", false, "exited with status 3: why"}}) {
    CAPTURE(tool, arguments);
    CHECK_THAT(run(call(tool, arguments)).text, Contains(output));
    CHECK(outline(events) ==
          "turn.queued turn.started tool.call tool.result tool.receipt step.finished text.delta "
          "step.finished turn.finished");
    CHECK(only<ToolCall>(events).name == tool);
    CHECK(only<ToolResult>(events).ok == ok);
    CHECK(only<ToolReceipt>(events).status == ReceiptStatus::applied);
  }
  const auto name = transport == ToolTransport::mcp ? "mcp__drover__repeat" : "repeat";
  CHECK_THAT(run(fmt::format("{{'code':'text(await tools.{}({{n:5}}))'}}", name)).text,
             Contains("xxxxx"));
  CHECK(only<ToolReceipt>(events).status == ReceiptStatus::applied);
}

TEST_CASE_METHOD(Agent, "the receipt says whether the model saw the whole result") {
  EACH_CODEX();
  EACH_TRANSPORT();
  const auto limit = GENERATE(std::optional<std::size_t>(), std::optional<std::size_t>(200'000));
  open({.tool_output_bytes = limit, .tools = {repeating()}});
  for (const std::size_t size : {40'000U, 190'000U, 3'000'000U}) {
    CAPTURE(size, limit.value_or(0));
    run(call("repeat", fmt::format("{{'n':{}}}", size)) + ",{'say':'ok'}");
    const bool cut = size > limit.value_or(48'000);
    CHECK(only<ToolReceipt>(events).status == ReceiptStatus::applied);
    CHECK(only<ToolReceipt>(events).truncated == cut);
    CHECK((conversation_in(last_request()).back().size() < size) == cut);
  }
}

TEST_CASE_METHOD(Agent, "calls run side by side") {
  EACH_TRANSPORT();
  std::atomic<int> begun = 0;
  open({.tools = {{.name = "meet", .function = [&](const RawJson&) {
                     ++begun;
                     return eventually([&] { return begun == 3; }) ? "met" : "alone";
                   }}}});
  run(call("meet", "{}", 3));
  CHECK(std::ranges::count(all<ToolResult>(events), "met", &ToolResult::output) == 3);
}

TEST_CASE_METHOD(Agent, "a deadline or a cancel stops a tool, with all that it started") {
  EACH_CODEX();
  EACH_TRANSPORT();
  const bool cancels = GENERATE(false, true);
  if (!cancels) operators.timeouts.tool = 200ms;
  const Sleeper sleeper;
  std::atomic<bool> stopped = false;
  const auto patient = [&](const RawJson&, std::stop_token stop) {
    stopped = eventually([&] { return stop.stop_requested(); });
    return "";
  };
  open({.tools = {
            {.name = "function", .stoppable_function = patient},
            {.name = "command",
             .command = {"sh", "-c", fmt::format("(setsid {0} &); {0}", sleeper.command())}}}});
  const Recorder seen(*session);
  std::size_t count = 0;
  for (const std::string tool : {"function", "command"}) {
    auto turn = session->submit(script(call(tool)));
    seen.await(ToolCall::type, ++count);
    if (cancels) {
      REQUIRE(eventually([&] { return tool == "function" || sleeper.count() == 2; }));
      session->cancel().get();
    }
    CHECK_THAT(turn.get().text, Contains(cancels ? "" : "no answer in time"));
    CHECK(sleeper.count() == 0);
    seen.await(ToolReceipt::type, count);
    CHECK(all<ToolReceipt>(seen.events()).back().status ==
          (cancels ? ReceiptStatus::withdrawn : ReceiptStatus::applied));
  }
  CHECK(eventually([&] { return stopped.load(); }));
}

TEST_CASE_METHOD(Agent,
                 "over MCP the catalog changes within one thread, and subagents have it too") {
  EACH_CODEX();
  transport = ToolTransport::mcp;
  open({.tools = {{"first", "One."}}});
  CHECK_THAT(run(call("first")).text, Contains("from the caller"));
  session->set_tools({repeating()});
  CHECK_THAT(run(call("repeat", "{'n':3}")).text, Contains("xxx"));
  CHECK(all<Notice>(events).empty());
  run(call("first"));
  CHECK(all<ToolCall>(events).empty());

  run(delegating(call("repeat", "{'n':3}")));
  const auto receipt = std::ranges::find(events, ToolReceipt::type, &Event::type);
  REQUIRE(receipt != events.end());
  CHECK(receipt->as<ToolReceipt>()->status == ReceiptStatus::applied);
  CHECK_FALSE(receipt->agent.empty());
}

TEST_CASE_METHOD(World, "the operator declares commands as tools, and a task cannot") {
  scratch.write("home/.config/drover/tool", "#!/bin/sh\ncat; env", 0755);
  scratch.write("home/.config/drover/config.toml",
                "[[session.tools]]\nname = 'echo'\ncommand = ['./tool']\ninput_schema = { type = "
                "'object', required = ['a'] }");
  CHECK_THAT(answer(script("{'call':'echo','arguments':{'a':1}}")),
             Contains(j("{'a':1}")) && Contains("DROVER_SESSION=") && !Contains("OPENAI_API_KEY"));
  for (const char* task : {"{'prompt':'a','tools':[{'name':'t','command':['id']}]}",
                           "{'prompt':'a','mcp_servers':{'s':{'url':'http://"
                           "127.0.0.1:1','bearer_token_env':'OPENAI_API_KEY'}}}"}) {
    CHECK_THAT(drover({"batch", "-"}, j(task)).exit.errors, Contains("unknown setting"));
  }
}
