// What makes Drover fast must change nothing else.

#include <drover/codex/requests.hpp>
#include <drover/io/url.hpp>

#include <support/world.hpp>

using namespace drover;
using namespace drover::test;

namespace {

/// Two turns on a Codex with a new home and no tuning, under the settings that safety asks for.
void run_stock_codex(const World& world, const std::string& sandbox) {
  const auto confined = fmt::format(
      "default_permissions = 'drover'\npermissions.drover = {{ extends = ':workspace', "
      "filesystem.'{}' = 'deny' }}",
      world.state.string());
  const auto home = world.state / "homes/stock";
  world.scratch.write(
      home / "config.toml",
      fmt::format(R"(
      approval_policy = "on-request"
      allow_login_shell = false
      features = {{ plugins = false, apps = false, goals = false, api_key_model_discovery = false }}
      analytics.enabled = false
      model_provider = "stock"
      model_providers.stock = {{ name = "stock", base_url = "{}" }}
      {})",
                  world.url,
                  sandbox == "full-access" ? "sandbox_mode = 'danger-full-access'" : confined));
  auto environment = world.environment;
  environment["CODEX_HOME"] = home;
  Background codex({{install_codex(world.settings()), "app-server"}, environment});
  codex.process().write(codex::encode(1, codex::initialize()));
  JsonWriter params;

  params.add("cwd", world.workspace.string());
  codex.process().write(codex::encode(2, {"thread/start", params.done()}));
  const auto thread = JsonView(codex.wait_for(j("{'id':2,")))["result"]["thread"]["id"].text();
  std::uint64_t id = 2;
  for (const char* prompt : {"one", "two"}) {
    codex.process().write(codex::encode(
        ++id, codex::start_turn(thread, {codex::input_items({prompt})}, Sandbox::read_only)));
    const auto turn =
        JsonView(codex.wait_for(j(fmt::format("{{'id':{},", id))))["result"]["turn"]["id"].text();
    codex.wait_for(j(fmt::format("'turn/completed','params':{{'threadId':'{}','turn':{{'id':'{}'",
                                 thread, turn)));
  }
  codex.process().close_input();
  codex.wait();
}

struct Https : World {
  /// Serves the model with a certificate from a new authority, whose root it gives.
  std::string serve_from(const std::string& authority, const std::string& host = "127.0.0.1") {
    sh(fmt::format(R"(
        new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        [ -f {0}.pem ] || $new -subj /CN={0} -keyout {0}.key -out {0}.pem
        $new -subj /CN=leaf -CA {0}.pem -CAkey {0}.key -keyout leaf.key -out leaf.pem \
          -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{1})",
                   authority, host));
    const auto port = static_cast<unsigned short>(std::stoi(io::parse_url(url, "it").port));
    serve({.port = port,
           .tls_certificate = workspace / "leaf.pem",
           .tls_key = workspace / "leaf.key"});
    return contents(workspace / (authority + ".pem"));
  }

  void trust(const std::string& roots) {
    environment["SSL_CERT_FILE"] =
        scratch.write("bundle.pem", contents("/etc/ssl/certs/ca-certificates.crt") + roots);
  }
};

}  // namespace

TEST_CASE_METHOD(World, "the model's request is that of an untuned Codex") {
  EACH_CODEX();
  const std::string sandbox = GENERATE("workspace-write", "full-access");
  sh("git init -q");
  if (GENERATE(false, true)) {
    scratch.write("workspace/.agents/skills/own/SKILL.md",
                  "---\nname: own-skill\ndescription: Helps.\n---\n");
  }
  REQUIRE(drover({"batch", "-", "--sandbox", sandbox}, j("{'prompts':['one','two']}")).exit.code ==
          0);
  run_stock_codex(*this, sandbox);
  const auto seen = requests();
  REQUIRE(seen.size() == 4);
  for (std::size_t turn = 0; turn < 2; ++turn) {
    CHECK_THAT(first_difference(seen[turn].body, seen[turn + 2].body), Catch::Equals(""));
  }
}

TEST_CASE_METHOD(
    Https,
    "with a key, Codex contacts only the endpoint, and a plain turn starts no git or sandbox") {
  EACH_CODEX();
  sh("git init -q");
  trust(serve_from("ours"));
  auto traced = command({"run", "hello"});
  traced.arguments.insert(traced.arguments.begin(),
                          {"strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,execve",
                           "-o", scratch / "trace"});
  traced.environment["ASAN_OPTIONS"] = "detect_leaks=0";
  REQUIRE(io::run_command(traced, patience).exit.code == 0);
  std::size_t connections = 0;
  for (const auto& call : lines_of(contents(scratch / "trace"))) {
    CHECK_THAT(call, !Contains("execve(\"/usr/bin/git"));
    if (call.contains("--codex-run-as-fs-helper")) CHECK_THAT(call, Contains("/tmp/arg0"));
    if (!call.contains("sa_family=AF_INET")) continue;
    CHECK_THAT(call,
               Contains("htons(" + io::parse_url(url, "it").port + ")") && Contains("127.0.0.1"));
    ++connections;
  }
  CHECK(connections > 0);
}

TEST_CASE_METHOD(Https, "Codex gets the one root that it needs, and commands get them all") {
  EACH_CODEX();
  const auto root = serve_from("ours");
  trust(root);
  const auto probe = running(
      "echo own=$SSL_CERT_FILE; cat \"$(tr '\\0' '\\n' < /proc/$PPID/environ | sed -n "
      "s/^SSL_CERT_FILE=//p)\" | grep -c BEGIN");
  CHECK_THAT(answer(probe, {"--sandbox", "full-access"}),
             Contains("own=" + environment["SSL_CERT_FILE"] + "\n1\n"));
  CHECK(files_holding(state / "roots", root).size() == 1);
  CHECK_THAT(answer(probe, {"--sandbox", "full-access", "--set",
                            "session.config.mcp_servers.m={command='true',enabled=false}"}),
             Contains("own=") && !Contains("\n1\n"));
}

TEST_CASE_METHOD(Https, "a server that the system does not vouch for gets no request") {
  EACH_CODEX();
  trust(serve_from("ours"));
  if (GENERATE(false, true)) answer("warm");
  const auto before = requests().size();
  SECTION("from another authority") { serve_from("stranger"); }
  SECTION("for another name") { serve_from("ours", "127.0.0.2"); }
  const auto events =
      turn("hello",
           {"--set",
            "session.config.model_providers.drover={request_max_retries=0,stream_max_retries=1}"});
  CHECK(code_of(only<TurnFinished>(events)) == ErrorCode::connection_failed);
  CHECK(requests().size() == before);
}

TEST_CASE_METHOD(Https, "an endpoint may move to another trusted authority") {
  const auto next = serve_from("next");
  trust(next + serve_from("ours"));
  answer("hello");
  serve_from("next");
  CHECK(answer("again") == "Scripted answer 1 to: again");
}
