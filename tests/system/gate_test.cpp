#include <support/agent.hpp>

using namespace drover;
using namespace drover::test;

namespace {

const Approvals ask_all{DefaultPermission::ask};

std::string adding(const std::string& file) {
  return R"({'patch':'*** Begin Patch\n*** Add File: )" + file + R"(\n+text\n*** End Patch'})";
}

std::string escalated(const std::string& line, const std::string& more = {}) {
  return "{'call':'exec_command','arguments':{'cmd':'" + line +
         "','sandbox_permissions':'require_escalated'" + more + "}}";
}

}  // namespace

TEST_CASE_METHOD(Agent, "ask really asks for commands and patches under every sandbox") {
  EACH_CODEX();
  const auto sandbox = GENERATE(Sandbox::read_only, Sandbox::workspace_write, Sandbox::full_access,
                                Sandbox::external);
  CAPTURE(sandbox);
  for (const auto decision : {Decision::deny, Decision::allow}) {
    // The second time, the thread is resumed.
    open({.sandbox = sandbox, .approvals = ask_all});
    decide = [decision](const auto&) { return decision; };
    CHECK(run("{'run':'touch made'}," + adding("patched")).status == TurnStatus::completed);
    REQUIRE(asked.size() == 2);
    CHECK_THAT(asked[0].input.text, Contains("touch made"));
    CHECK_THAT(asked[1].input.text, Contains("text\\n"));
    CHECK_FALSE(asked[0].escalation);
    CHECK(asked[1].escalation == (sandbox == Sandbox::read_only));
    CHECK(fs::exists(workspace / "made") ==
          (decision == Decision::allow && sandbox != Sandbox::read_only));
    CHECK(fs::exists(workspace / "patched") == (decision == Decision::allow));
    CHECK(all<ApprovalResolved>(events).at(0).by == "user");
  }
}

TEST_CASE_METHOD(Agent, "only a yes to what was shown as an escalation leaves the sandbox") {
  EACH_CODEX();
  const auto approvals = GENERATE(Approvals{DefaultPermission::ask},
                                  Approvals{DefaultPermission::allow, {{{"shell", "never"}}}},
                                  Approvals{DefaultPermission::allow});
  CAPTURE(approvals.by_default.value(), approvals.rules.has_value());
  open({.approvals = approvals});
  fs::create_directory_symlink(scratch.path(), workspace / "link");
  decide = [](const auto& request) {
    return request.escalation ? Decision::deny : Decision::allow;
  };
  for (const auto& step : {std::string("{'run':'touch ../out'}"), escalated("touch ../out"),
                           escalated("touch ../out", ",'justification':'why'"), adding("../out"),
                           adding("link/out"), adding(".git/out")}) {
    CAPTURE(step);
    CHECK(run(step).status == TurnStatus::completed);
    REQUIRE_FALSE(fs::exists(scratch / "out"));
    REQUIRE_FALSE(fs::exists(workspace / ".git/out"));
  }

  decide = [](const auto&) { return Decision::allow; };
  const auto seen =
      run(escalated(fmt::format("touch ../out; ls {0}; touch {0}/new", state.string()),
                    ",'justification':'why'"))
          .text;
  CHECK(asked.at(0).escalation);
  CHECK(asked.at(0).reason == "why");
  // Older versions keep a sandbox that hides anything.
  CHECK(fs::exists(scratch / "out") == (version == "0.177.4"));
  CHECK_THAT(seen, !Contains("journal"));
  CHECK_FALSE(fs::exists(state / "new"));
}

TEST_CASE_METHOD(Agent,
                 "a yes to an escalation that never started is not left for a later command") {
  open({.approvals = ask_all});
  run(escalated("touch out", ",'justification':'why','workdir':'/nowhere'"));
  run(escalated("touch out", ",'workdir':'" + scratch.path().string() + "'"));
  CHECK_FALSE(asked.at(0).escalation);
  CHECK_FALSE(fs::exists(scratch / "out"));
}

TEST_CASE_METHOD(Agent, "a rule holds however its path or a call's arguments are spelled") {
  const std::vector<Rule> rules{
      {"apply_patch", (GENERATE(false, true) ? workspace / "kept" : "./kept").string()},
      {"ask", "Paris"}};
  open({.approvals = Approvals{{}, rules}, .tools = {{"ask", "Asks."}}});
  for (const auto& step :
       {adding("kept/f"), call("ask", "{'note':'a','to':{'cities':['Paris']}}")}) {
    run(step);
    CHECK(only<ApprovalResolved>(events).decision == Decision::deny);
  }
  CHECK(error_of([&] { session->set_tools({{"exec_command"}}); }).code == ErrorCode::invalid_input);

  scratch.write("workspace/.codex/rules/default.rules",
                R"(prefix_rule(pattern=["touch"], decision="allow"))");
  operators.trusted_projects = {workspace};
  open();
  CHECK(code_of(run("{'run':'touch made'}")) == ErrorCode::unsupported);
}

TEST_CASE_METHOD(Agent, "a refusal lets the turn go on, and the model hears whose it is") {
  EACH_CODEX();
  EACH_HISTORY();
  int runs = 0;
  const Tool tool{.name = "note",
                  .function = [&](const RawJson&) { return std::to_string(++runs); }};
  const auto [permission, attended, by, words] =
      GENERATE(table<DefaultPermission, bool, std::string, std::string>(
          {{DefaultPermission::deny, true, "policy", "policy, not by a person"},
           {DefaultPermission::ask, false, "nobody", "nobody is there"},
           {DefaultPermission::ask, true, "user", "user"}}));
  open({.history = history,
        .approvals = Approvals{permission},
        .tools = {tool},
        .mcp_servers = McpServers{{"s", mcp_server()}},
        .answers_approvals = attended});
  decide = [](const auto&) { return Decision::deny; };
  for (const auto& step : {std::string("{'run':'touch made'}"), adding("made"), call("note"),
                           std::string("{'call':'write','namespace':'mcp__s','arguments':{}}")}) {
    CAPTURE(step);
    CHECK(run(step + ",{'say':'On.'}").text == "On.");
    CHECK(only<ApprovalResolved>(events).by == by);
    CHECK_THAT(std::string(JsonView(last_request())["input"].items().back().raw()),
               Contains(words));
  }
  CHECK(runs == 0);
  CHECK_FALSE(fs::exists(workspace / "made"));
  CHECK_FALSE(fs::exists(scratch / "calls"));
}

TEST_CASE_METHOD(Agent, "each run needs one approval of its own, a subagent's too") {
  EACH_CODEX();
  EACH_TRANSPORT();
  std::atomic<int> runs = 0;
  open({.approvals = ask_all, .tools = {{.name = "note", .function = [&](const RawJson&) {
                                           return std::to_string(++runs);
                                         }}}});
  decide = [&](const auto&) { return asked.size() <= 2 ? Decision::allow : Decision::deny; };
  run(call("note", "{}", 3));
  CHECK(asked.size() == 3);
  CHECK(runs == 2);
  CHECK_NOTHROW(session->answer_approval(asked.at(0).id, Decision::allow).get());
  CHECK(error_of([&] { session->answer_approval(asked.at(0).id, Decision::deny).get(); }).code ==
        ErrorCode::conflict);

  run(delegating("{'run':'touch by-subagent'}"));
  CHECK(asked.size() == 1);
  CHECK(fs::exists(workspace / "by-subagent"));
}

TEST_CASE_METHOD(Agent, "a turn parks cold, and its late decision holds for that one call") {
  EACH_CODEX();
  EACH_HISTORY();
  operators.timeouts.park = 100ms;
  const auto decision = GENERATE(Decision::allow, Decision::deny);
  const Tool tool{.name = "note", .command = {"sh", "-c", "echo >> ran"}};
  const auto step = GENERATE(false, true) ? call("note") : "{'run':'echo >> ran'}";
  CAPTURE(decision, step);
  open({.history = history, .approvals = ask_all, .tools = {tool}});
  decide = [&](const auto&) {
    return asked.size() == 1 && eventually([&] { return codex_processes(state).empty(); })
               ? decision
               : Decision::deny;
  };
  CHECK(run(step + "," + step + ",{'say':'On.'}").text == "On.");
  CHECK(asked.size() == 2);
  CHECK(all<ToolResult>(events).at(0).output == not_run);
  CHECK_FALSE(notices(events, "resumed").empty());
  CHECK(notices(events, "recovered").empty());
  CHECK(all<ApprovalResolved>(events).at(1).by == "approval:" + asked[0].id);
  CHECK((fs::exists(workspace / "ran") ? contents(workspace / "ran") : "") ==
        (decision == Decision::allow ? "\n" : ""));
}

TEST_CASE_METHOD(Agent, "no approval spreads to a neighbour on the host") {
  EACH_CODEX();
  operators.session = {.cwd = workspace, .group = "g", .approvals = ask_all};
  open();
  run("{'run':'echo >> ran'}");
  engine->open("neighbour", {.answers_approvals = false}).submit(running("echo >> ran")).get();
  CHECK(contents(workspace / "ran") == "\n");
}

TEST_CASE_METHOD(Agent, "forms go to a caller that has opted in") {
  EACH_CODEX();
  const bool opted_in = GENERATE(false, true);
  open({.config = {j("{'features.default_mode_request_user_input':true}")},
        .mcp_servers = McpServers{{"s", mcp_server()}},
        .answers_questions = opted_in});
  form_answer = {j("{'q':{'answers':['blue']}}")};
  CHECK_THAT(run("{'call':'request_user_input','arguments':{'questions':[{'id':'q','header':'H','"
                 "question':'Which?','options':"
                 "[{'label':'blue','description':'d'},{'label':'red','description':'d'}]}]}}")
                 .text,
             Contains(opted_in ? "blue" : j("{'answers':{}}")));
  form_answer = {j("{'name':'given'}")};
  CHECK_THAT(run("{'call':'write','namespace':'mcp__s','arguments':{'elicit':1}}").text,
             Contains(opted_in ? "name:given" : "decline"));
  CHECK(asked.size() == (opted_in ? 1 : 0));
}

TEST_CASE_METHOD(World, "run asks on a terminal, showing the command and the diff") {
  const auto inner = command({"run", "--set", "session.approvals.default=ask",
                              script("{'run':'touch made'}," + adding("patched"))});
  scratch.write("inner", fmt::format("'{}'", fmt::join(inner.arguments, "' '")));
  Background terminal({{"script", "-qec", "sh ../inner", "/dev/null"}, environment, workspace});
  terminal.wait_for("in " + workspace.string() + "\r\nAllow this?");
  terminal.process().write("y\n");
  terminal.wait_for("patched\r\ntext\r\nAllow this?");
  terminal.process().write("n\n");
  CHECK(terminal.wait().exit.code == 0);
  CHECK(fs::exists(workspace / "made"));
  CHECK_FALSE(fs::exists(workspace / "patched"));
}
