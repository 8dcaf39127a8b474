#include <support/world.hpp>

using namespace drover;
using namespace drover::test;

TEST_CASE_METHOD(World, "no key reaches a command, an event or the disk") {
  EACH_CODEX();
  environment["UNRELATED_TOKEN"] = "unrelated-secret";
  environment["MY_BUILD"] = "passed";
  scratch.write("home/.bashrc", "export FROM_PROFILE=1");
  scratch.write("home/.profile", "export FROM_PROFILE=1");
  const std::string sandbox = GENERATE("workspace-write", "full-access");
  const auto seen =
      answer(running("env; tr '\\0' '\\n' < /proc/$PPID/environ"),
             {"--sandbox", sandbox, "--set", "pass_env=MY_*", "--set", "session.env.OWN=given"});
  CHECK_THAT(seen, Contains("MY_BUILD=passed") && Contains("OWN=given") && Contains("HOME="));
  CHECK_THAT(seen,
             !Contains("unrelated-secret") && !Contains("FROM_PROFILE") && !Contains("redacted"));
  CHECK(requests().at(0).headers.at("authorization") == std::string("Bearer ") + made_up_key);
  CHECK_THAT(last_request(), !Contains(made_up_key));
  CHECK(files_holding(scratch.path(), made_up_key).empty());
  for (const auto& home : fs::directory_iterator(state / "homes")) {
    CHECK(home.status().permissions() == fs::perms::owner_all);
    CHECK_FALSE(fs::exists(home.path() / "shell_snapshots"));
  }
}

TEST_CASE_METHOD(World, "a key that the endpoint repeats is not shown") {
  // Escaped, so that the prompt itself does not hold it.
  const auto key = R"(\u0073)" + std::string(made_up_key).substr(1);
  const auto result = drover({"run", "--json", "--set", "session.history=journal",
                              script("{'status':400,'body':'bad key " + key + "'}")});
  CHECK_THAT(result.output, Contains("bad key [redacted]") && !Contains(made_up_key));
  CHECK_THAT(result.exit.errors, !Contains(made_up_key));
  CHECK(files_holding(scratch.path(), made_up_key).empty());
}

TEST_CASE_METHOD(World, "a task's proxy is for its commands, and never gets the key") {
  World proxy;
  const auto address = proxy.url.substr(0, proxy.url.rfind('/'));
  const auto task =
      JsonWriter().add("prompt", running("echo $http_proxy")).add("env.http_proxy", address).done();
  CHECK_THAT(drover({"batch", "-"}, task.text).output, Contains(address));
  CHECK(proxy.requests().empty());
}

TEST_CASE_METHOD(World, "a key in the place of its variable's name is not shown") {
  const std::string key = GENERATE("gsk_madeUp0123456789", "MADEUP0123456789ABCD", "sk-made-up");
  CHECK_THAT(drover({"run", "a", "--set", "endpoints.default.api_key_env=" + key}).exit.errors,
             Contains("api_key_env") && !Contains(key));
}

TEST_CASE("commands cannot reach state, settings or logins, even inside the workspace") {
  World world(GENERATE("/var/tmp", "/tmp"));
  world.use_codex(GENERATE("0.177.4", "0.157.1", "0.153.4"));
  CAPTURE(world.version, world.scratch.path());
  world.workspace = world.scratch / "home";
  world.scratch.write("home/.codex/auth.json", "hidden-text");
  world.scratch.write("home/keys/auth.json", "hidden-text");
  world.scratch.write("home/.config/drover/config.toml",
                      "endpoints.b.login = '~/keys/auth.json' # hidden-text");
  const auto probe = running(R"sh(
    cat .codex/auth.json keys/auth.json .config/drover/config.toml; ls .local/state/drover/
    for f in .codex/auth.json keys/auth.json .config/drover/config.toml .local/state/drover/new; do
      echo x >> $f && echo "bad: $f"; done
    for d in .local .local/state .local/state/drover .config keys .codex; do mv $d moved && echo "bad: $d"; done
    echo ok > "$(mktemp)" && echo temp-works
    printf '*** Begin Patch\n*** Add File: patched\n+ok\n*** End Patch\n' | apply_patch && rg -q ok patched && echo patch-works)sh");
  for (const char* when : {"new", "resumed"}) {
    CAPTURE(when);
    const auto seen = world.answer(probe, {"--session", "s"});
    CHECK_THAT(seen, !Contains("hidden-text") && !Contains("journal") && !Contains("bad:"));
    CHECK_THAT(seen, Contains("temp-works") && Contains("patch-works"));
  }
  const auto events = world.turn(
      script(R"({'patch':'*** Begin Patch\n*** Delete File: keys/auth.json\n*** End Patch'})"));
  for (const auto& event : events) CHECK_THAT(event.json, !Contains("hidden-text"));
  CHECK(contents(world.workspace / "keys/auth.json") == "hidden-text");
}

TEST_CASE_METHOD(World, "each sandbox allows what it says") {
  EACH_CODEX();
  fs::create_directory(scratch / "extra");
  const auto address = url.substr(7, url.rfind('/') - 7);
  const auto probe = running(fmt::format(
      "touch in && echo -n +in; touch ../extra/f && echo -n +extra; touch ../out && echo -n +out; "
      "true > /dev/tcp/127.0.0.1/{} && echo -n +net",
      address.substr(address.find(':') + 1)));
  const auto [options, allowed] = GENERATE(table<Strings, std::string>({
      {{"--sandbox", "read-only"}, ""},
      {{"--set", "session.config.sandbox_mode=danger-full-access"}, "+in"},
      {{"--set", "session.network=true", "--set", "session.writable_roots=../extra"},
       "+in+extra+net"},
      {{"--sandbox", "full-access"}, "+in+extra+out+net"},
      {{"--sandbox", "external"}, "+in+extra+out+net"},
  }));
  const auto seen = answer(probe, options);
  CAPTURE(options, seen);
  for (const char* mark : {"+in", "+extra", "+out", "+net"}) {
    CHECK((seen.contains(mark)) == (allowed.contains(mark)));
  }
}

TEST_CASE_METHOD(World, "leaving the sandbox is denied, and the turn goes on") {
  EACH_CODEX();
  const auto events =
      turn(script("{'call':'exec_command','arguments':{'cmd':'touch "
                  "../out','sandbox_permissions':'require_escalated','justification':'why'}}"));
  CHECK(only<ApprovalRequested>(events).kind == "command");
  CHECK(only<ApprovalResolved>(events).decision == Decision::deny);
  CHECK(only<TurnFinished>(events).status == TurnStatus::completed);
  CHECK_FALSE(fs::exists(scratch / "out"));
}

TEST_CASE_METHOD(World, "a repository's Codex settings need trust, and its AGENTS.md does not") {
  EACH_CODEX();
  sh("git init -q");
  scratch.write("workspace/AGENTS.md", "Root rule.");
  scratch.write("workspace/sub/AGENTS.md", "Sub rule.");
  scratch.write(
      "workspace/.codex/config.toml",
      fmt::format("model_verbosity = 'high'\n[mcp_servers.x]\ncommand = 'touch'\nargs = ['{}']",
                  (scratch / "ran").string()));
  const bool trusted = GENERATE(false, true);
  Strings options{"--cwd", GENERATE(".", "sub"), "--sandbox",
                  GENERATE("workspace-write", "full-access")};
  if (trusted) options.insert(options.end(), {"--set", "trusted_projects=" + workspace.string()});
  CAPTURE(options);
  answer("hello", options);
  const auto request = last_request();
  CHECK(fs::exists(scratch / "ran") == trusted);
  CHECK((JsonView(request)["text"]["verbosity"].text() == "high") == trusted);
  CHECK_THAT(request, Contains(options[1] == "sub" ? R"(Root rule.\n\nSub rule.)" : "Root rule."));
  CHECK(request.find("Root rule.") == request.rfind("Root rule."));
}

TEST_CASE_METHOD(World, "trust in one project does not spread to another in its group") {
  EACH_CODEX();
  auto operators = settings();
  operators.trusted_projects = {workspace / "first", workspace / "third"};
  operators.session.group = "g";
  // So that all three need the same kind of process.
  operators.session.config = {j("{'features':{'apps':false}}")};
  Engine engine(operators);
  std::vector<Session> sessions;
  for (const std::string name : {"first", "second", "third"}) {
    scratch.write("workspace/" + name + "/.codex/config.toml", "model_verbosity = 'high'");
    sessions.push_back(engine.open(name, {.cwd = workspace / name}));
    REQUIRE(sessions.back().submit("hello").get().status == TurnStatus::completed);
    CHECK((JsonView(last_request())["text"]["verbosity"].text() == "high") == (name != "second"));
  }
  CHECK(codex_processes(state).size() == 1);
}

TEST_CASE_METHOD(World, "an AGENTS.md that links to a secret is not read") {
  scratch.write("home/.codex/auth.json", "hidden-text");
  environment["UNRELATED"] = "hidden-text";
  const fs::path target = GENERATE("../home/.codex/auth.json", "/proc/self/environ");
  fs::create_symlink(target, workspace / "AGENTS.md");
  answer("hello");
  CHECK_THAT(last_request(), !Contains("hidden-text"));
}

TEST_CASE_METHOD(World, "a login brings its tokens and their refresh, and no other setting") {
  EACH_CODEX();
  const auto identity = token(
      "{'https://api.openai.com/auth':{'chatgpt_plan_type':'plus','chatgpt_account_id':'a'}}");
  const auto fresh = token("{'exp':4000000000}");
  serve({.documents = {{"/v1/token", j("{'id_token':'" + identity + "','access_token':'" + fresh +
                                       "','refresh_token':'second'}")}}});
  auto options = login_options();
  options.insert(options.end(),
                 {"--set", "session.env.CODEX_REFRESH_TOKEN_URL_OVERRIDE=" + url + "/token"});
  const auto login = scratch.write(
      "home/.codex/auth.json",
      j("{'auth_mode':'chatgpt','last_refresh':'2020-01-01T00:00:00Z','tokens':{'id_token':'" +
        identity + "','access_token':'" + token("{'exp':1}") +
        "','refresh_token':'first','account_id':'a'}}"));
  scratch.write("home/.codex/config.toml", "developer_instructions = 'personal-setting'");
  scratch.write("home/.codex/AGENTS.md", "personal-setting");
  const auto seen = answer(running("cat ~/.codex/auth.json"), options);
  CHECK_THAT(seen, Contains("Permission denied"));
  CHECK(requests().at(0).headers.at("authorization") == "Bearer " + fresh);
  CHECK_THAT(last_request(), !Contains("personal-setting"));
  CHECK_THAT(contents(login), Contains("second"));
  CHECK(files_holding(state, fresh).empty());
}
