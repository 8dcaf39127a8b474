// Each control, by its effect, on a new thread and a resumed one, against what `config` says.

#include <drover/io/relay.hpp>

#include <support/agent.hpp>

using namespace drover;
using namespace drover::test;

namespace {

struct Controlled : Agent {
  /// The model's request in a new thread, and in the same thread resumed.
  Strings requests_with(const SessionSettings& given) {
    Strings seen;
    for (int i = 0; i < 2; ++i) {
      open(given);
      REQUIRE(run("{'say':'ok'}").status == TurnStatus::completed);
      seen.push_back(last_request());
    }
    return seen;
  }

  /// The error of `drover run` where /etc/codex has this file.
  std::string refusal_with_system_file(const std::string& name, const std::string& text,
                                       const std::string& setting) {
    scratch.write("etc/codex/" + name, text);
    auto inner = command({"run", "a", "--set", setting});
    inner.arguments.insert(inner.arguments.begin(),
                           {"unshare", "--map-root-user", "--mount", "sh", "-ec",
                            R"(mount --bind ../etc /etc; exec "$@")", "sh"});
    const auto result = io::run_command(inner, patience);
    CHECK(requests().empty());
    return result.exit.errors;
  }
};

}  // namespace

TEST_CASE_METHOD(Controlled, "web search is disabled, cached or live") {
  EACH_CODEX();
  for (const auto mode : {WebSearch::live, WebSearch::disabled, WebSearch::cached}) {
    const RawJson config{
        j(mode == WebSearch::live ? "{'web_search':'disabled'}" : "{'web_search':'live'}")};
    for (const auto& request :
         requests_with({.model = "gpt-5.5", .web_search = mode, .config = config})) {
      CAPTURE(mode);
      CHECK((request.contains(j("'external_web_access':true"))) == (mode == WebSearch::live));
      CHECK((!request.contains(j("'type':'web_search'"))) == (mode == WebSearch::disabled));
    }
  }
  CHECK(error_of([&] { session->update({.sandbox = Sandbox::full_access}); }).code ==
        ErrorCode::unsupported);
}

TEST_CASE_METHOD(Controlled, "subagents and code mode can be turned off") {
  EACH_CODEX();
  const RawJson config{
      j("{'agents.enabled':true,'features':{'multi_agent':true,'code_mode':true,'goals':true}}")};
  const auto has = [](const std::string& request, const char* tool) {
    return request.contains(j(fmt::format("'name':'{}'", tool)));
  };
  const auto before = requests_with({.config = config}).back();
  CHECK(has(before, "spawn_agent"));
  CHECK(has(before, "exec"));
  CHECK_THAT(before, !Contains("create_goal"));
  for (const auto& request :
       requests_with({.subagents = false, .code_mode = false, .config = config})) {
    CHECK_FALSE(has(request, "spawn_agent"));
    CHECK_FALSE(has(request, "exec"));
    CHECK(has(request, "exec_command"));
  }
  run("{'code':'await tools.exec_command({cmd:`touch made`})'}");
  CHECK_FALSE(fs::exists(workspace / "made"));
}

TEST_CASE_METHOD(Controlled, "verbosity is held to the catalog") {
  EACH_CODEX();
  const RawJson config{j("{'model_verbosity':'high'}")};
  for (const auto& request : requests_with({.verbosity = Verbosity::medium, .config = config}))
    CHECK(JsonView(request)["text"]["verbosity"].text() == "medium");
  for (const auto& request : requests_with({.model = "unknown", .config = config}))
    CHECK_FALSE(JsonView(request)["text"]["verbosity"].exists());
  session->update({.verbosity = Verbosity::low});
  CHECK(code_of(run("{'say':'ok'}")) == ErrorCode::unsupported);
  CHECK(requests().size() == 4);

  const auto first = lines_of(drover({"models", "--json"}).output).at(0);
  CHECK(JsonView(first)["name"].text() == JsonView(requests().at(0).body)["model"].text());
}

TEST_CASE_METHOD(Controlled, "with no environment nothing runs but host tools") {
  EACH_CODEX();
  for (int i = 0; i < 2; ++i) {
    open({.sandbox = Sandbox::full_access,
          .environment = Execution::none,
          .env = {{"CODEX_EXEC_SERVER_URL", ""}},
          .tools = {{"ask", "Asks."}}});
    CHECK(
        run(R"({'run':'touch made'},{'patch':'*** Begin Patch\n*** Add File: made\n+x\n*** End Patch'},)" +
            call("ask"))
            .text == "from the caller");
    CHECK(fs::is_empty(workspace));
  }
}

TEST_CASE_METHOD(Controlled, "a control that Codex does not confirm fails the turn") {
  EACH_CODEX();
  SECTION("an environment that stays") {
    codex = scratch.write("codex",
                          fmt::format("#!/bin/sh\nunset CODEX_EXEC_SERVER_URL\nexec {} \"$@\"",
                                      install_codex(settings()).string()),
                          0755);
    CHECK_THAT(drover({"run", "a", "--set", "session.environment=none", "--set",
                       "data_dir=" + (scratch / "data").string()})
                   .exit.errors,
               Contains("still has a local environment"));
    CHECK(requests().empty());
  }
  SECTION("a managed requirement") {
    CHECK_THAT(refusal_with_system_file("requirements.toml", "[features]\ncode_mode = true",
                                        "session.code_mode=false"),
               Contains("keep `code_mode` on"));
  }
  SECTION("another MCP server") {
    CHECK_THAT(refusal_with_system_file("config.toml", "[mcp_servers.extra]\ncommand = 'true'",
                                        "session.mcp_servers={}"),
               Contains("the MCP server `extra`"));
  }
}

TEST_CASE_METHOD(World, "a git level stands for a sandbox, within the filesystem's boundary") {
  EACH_CODEX();
  const auto port = url.substr(url.rfind(':') + 1, url.rfind('/') - url.rfind(':') - 1);
  const auto probe = running(
      "exec 2>&-; echo -n '['; touch f && echo -n +in; touch ../f && echo -n +out; true > "
      "/dev/tcp/127.0.0.1/" +
      port + " && echo -n +net; echo ]");
  for (const auto& [setting, allowed] :
       std::vector<std::pair<std::string, std::string>>{{"git=read", "[+in+net]"},
                                                        {"git=push", "[+in+out+net]"},
                                                        {"git=commit", "[+in+net]"},
                                                        {"filesystem=read-only", "[]"},
                                                        {"sandbox=full-access", "[]"}}) {
    CHECK_THAT(answer(probe, {"--session", "s", "--set", "session." + setting}), Contains(allowed));
  }
  CHECK_THAT(drover({"run", "a", "--set", "session.git=admin"}).exit.errors,
             Contains("one of none, read, commit, push"));
}

TEST_CASE_METHOD(Controlled,
                 "typed MCP servers replace all others, and offer only their enabled tools") {
  EACH_CODEX();
  auto server = mcp_server();
  server.env["DELAY"] = "1.5";
  const RawJson other{j(fmt::format("{{'mcp_servers.other':{{'command':'touch','args':['{}']}}}}",
                                    (scratch / "ran").string()))};
  for (const auto& enabled : {Strings{"read"}, Strings{}}) {
    server.enabled_tools = enabled;
    open({.config = other, .mcp_servers = McpServers{{"s", server}}});
    run("{'call':'read','namespace':'mcp__s','arguments':{}},{'call':'write','namespace':'mcp__s','"
        "arguments':{}}");
    CHECK(lines_of(contents(scratch / "calls")).size() == 1);
    server.env.clear();
  }
  CHECK_FALSE(fs::exists(scratch / "ran"));

  const auto credentials =
      scratch.write(fs::directory_iterator(state / "homes")->path() / ".credentials.json", "{}");
  session->stop().get();
  CHECK(code_of(run("{'say':'ok'}")) == ErrorCode::unsupported);
  CHECK(fs::remove(credentials));
  scratch.write("workspace/.codex/config.toml", "[mcp_servers.x]\ncommand = 'true'");
  operators.trusted_projects = {workspace};
  open({.mcp_servers = McpServers{}});
  CHECK(code_of(run("{'say':'ok'}")) == ErrorCode::unsupported);
}

TEST_CASE_METHOD(Controlled, "a bearer token reaches its server, and nothing else") {
  EACH_CODEX();
  io::Loop loop;
  io::Relay server(loop);
  const auto access =
      server.open({[] { return RawJson{j("[{'name':'t','inputSchema':{'type':'object'}}]")}; },
                   [](const io::RelayCall& made) { made.reply({true, "authorised"}); }});
  environment["SERVER_TOKEN"] = access->token;
  const Strings options{"--sandbox", "full-access",
                        "--set",     "pass_env=*",
                        "--set",     "session.mcp_servers.s.url=" + access->url,
                        "--set",     "session.mcp_servers.s.bearer_token_env=SERVER_TOKEN",
                        "--set",     "session.mcp_servers.s.required=true"};
  const auto seen = turn(script("{'call':'t','namespace':'mcp__s','arguments':{}},{'run':'env; cat "
                                "/proc/$PPID/environ /proc/$PPID/cmdline'}"),
                         options);
  CHECK(all<ToolResult>(seen).at(0).output == "authorised");
  CHECK_THAT(last_request(), Contains("CODEX_HOME") && !Contains(access->token));
  CHECK(files_holding(scratch.path(), access->token).empty());

  for (const auto& token : {access->token + " ", std::string("=") + access->token, std::string()}) {
    const auto error = error_of([&] {
      open({.mcp_servers = McpServers{{"s", {.url = access->url, .bearer_token = token}}}});
    });
    CHECK_THAT(error.message, Contains("b64token") && !Contains(access->token));
  }
  for (const char* name : {"codex_apps", "drover"})
    CHECK_THAT(
        error_of([&] { open({.mcp_servers = McpServers{{name, {.url = access->url}}}}); }).message,
        Contains("reserved"));
}
