// What real Codex cannot be made to do, over real pipes.

#include <support/world.hpp>

using namespace drover;
using namespace drover::test;

namespace {

/// A step that writes a notification for the running turn.
std::string step(const std::string& method, const std::string& members,
                 const std::string& options) {
  const auto line = j("{'method':'" + method +
                      "','params':{'threadId':'$thread','turnId':'$turn'," + members + "}}\n");
  return "{'write':" + json_string(line).text + "," + options + "}";
}

struct Scripted : World {
  Scripted() { use_scripted_codex(); }
};

}  // namespace

TEST_CASE_METHOD(Scripted, "Unicode separators do not end a line") {
  const auto events = turn(script(
      step("item/agentMessage/delta", "'itemId':'x','delta':'a\u2028b\u2029c'", "'bytewise':true") +
      ",{'say':''}"));
  CHECK(only<TextDelta>(events).text == "a\u2028b\u2029c");
}

TEST_CASE_METHOD(Scripted, "long lines arrive whole") {
  const std::size_t size = GENERATE(1U << 20U, 16U << 20U, 64U << 20U);
  Engine engine(settings());
  std::size_t seen = 0;
  const auto steps = step("item/commandExecution/outputDelta", "'itemId':'c','delta':'$pad'",
                          fmt::format("'pad':{}", size));
  const auto outcome = engine.open()
                           .submit(script(steps + ",{'say':'done'}"),
                                   [&](const Event& event) {
                                     if (const auto* output = event.as<ToolOutput>())
                                       seen += output->text.size();
                                   })
                           .get();
  CHECK(outcome.text == "done");
  CHECK(seen == size);
}

TEST_CASE_METHOD(Scripted, "a line past the limit fails its own session alone") {
  auto limited = settings();
  limited.limits.line_bytes = 1U << 20U;
  limited.session.group = "g";
  Engine engine(limited);
  auto neighbour = engine.open();
  CHECK(neighbour.submit("one").get().status == TurnStatus::completed);
  auto session = engine.open();
  CHECK(code_of(session.submit(script(step("x", "'text':'$pad'", "'pad':5000000"))).get()) ==
        ErrorCode::limit_exceeded);
  CHECK(neighbour.submit("two").get().text == "Scripted answer 2 to: two");
  CHECK(neighbour
            .submit(script(step("turn/diff/updated", "'diff':'$pad'", "'pad':5000000,'times':5") +
                           ",{'say':'ok'}"))
            .get()
            .text == "ok");
}

TEST_CASE_METHOD(Scripted, "a broken process ends the turn with a typed error") {
  const auto [steps, code] = GENERATE(table<std::string, ErrorCode>({
      {"{'exit':3}", ErrorCode::process_exited},
      {"{'leave_child':true,'exit':0}", ErrorCode::process_exited},
      {"{'close_output':true}", ErrorCode::protocol_error},
      {R"({'write':'panic\n'})", ErrorCode::protocol_error},
      {"{'write':'$pad','pad':200000}", ErrorCode::limit_exceeded},
  }));
  CAPTURE(steps);
  CHECK(code_of(only<TurnFinished>(turn(script(steps), {"--set", "limits.line_bytes=100000",
                                                        "--set", "session.recovery=fail"}))) ==
        code);
}

TEST_CASE_METHOD(Scripted, "a shared process is replaced before it has served too many threads") {
  environment["DROVER_LOG"] = "debug";
  std::string tasks;
  for (int i = 0; i < 70; ++i) tasks += j("{'prompt':'a'}\n");
  const auto [setting, hosts] = GENERATE(table<std::string, std::size_t>({
      {"limits.threads_per_host=30", 3},
      {"session.env.SCRIPTED_CODEX_VERSION=0.153.4", 2},
      {"session.env.SCRIPTED_CODEX_VERSION=0.157.1", 1},
  }));
  const auto result = drover({"batch", "-", "--concurrency", "1", "--set", setting}, tasks);
  CHECK(result.exit.code == 0);
  // The summary is the one other line.
  CHECK(lines_of(result.exit.errors).size() == hosts + 1);
}

TEST_CASE_METHOD(World, "a Codex that fails to start twice is tried again") {
  codex = scratch.write(
      "codex",
      fmt::format(R"sh(#!/bin/sh
      case $CODEX_HOME in */homes/*) echo >> {0}; [ $(wc -l < {0}) -gt 2 ] || exit 1;; esac
      exec {1})sh",
                  (scratch / "starts").string(), built("drover-scripted-codex").string()),
      0755);
  CHECK(answer("hello", {"--set", "data_dir=" + (scratch / "data").string(), "--set",
                         "session.recovery=fail"}) == "Scripted answer 1 to: hello");
  CHECK(lines_of(contents(scratch / "starts")).size() == 3);
}

TEST_CASE_METHOD(World, "a Codex that cannot start says why") {
  codex = scratch.write("codex", "#!/bin/sh\necho no such library >&2\nexit 9\n", 0755);
  const auto outcome =
      only<TurnFinished>(turn("hello", {"--set", "data_dir=" + (scratch / "data").string()}));
  CHECK(code_of(outcome) == ErrorCode::process_exited);
  CHECK_THAT(outcome.error->message, Contains("status 9: no such library"));
}
