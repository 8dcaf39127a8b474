#include <support/world.hpp>

#include <regex>

using namespace drover;
using namespace drover::test;

namespace {

constexpr const char* wait_for_go = "until [ -e go ]; do sleep 0.02; done";

/// Takes a session through every kind of turn. Gives the model's input behind each, without what
/// differs from run to run.
std::vector<Strings> inputs_through_everything(const std::string& version, History history) {
  World world;
  world.use_codex(version);
  Engine engine(world.settings());
  const Tool tool{
      "look", "Looks.", {j("{'type':'object'}")}, [](const RawJson&) { return "seen"; }};
  auto session = engine.open("s", {.history = history, .tools = {tool}});
  const Recorder seen(session);
  std::vector<Strings> inputs;
  const auto take_stock = [&](std::future<TurnFinished> turn,
                              TurnStatus status = TurnStatus::completed) {
    REQUIRE(turn.get().status == status);
    // The native thread is never rebuilt; the other is, each time.
    if (history == History::journal) session.stop().get();
    REQUIRE(session.submit("probe").get().status == TurnStatus::completed);
    static const std::regex accidental(
        R"((Chunk ID: |Wall time: |after )[0-9a-f.]+|drover-test-\w+)");
    for (auto& item : inputs.emplace_back(conversation_in(world.last_request())))
      item = std::regex_replace(item, accidental, "");
  };

  take_stock(session.submit("text"));
  take_stock(session.submit(script(
      R"({'comment':'Now.','run':'echo out; false'},{'call':'look','arguments':{'n':1.50}},)"
      R"({'patch':'*** Begin Patch\n*** Add File: f\n+x\n*** End Patch'},{'say':'Done.'})")));
  take_stock(session.submit({"an image", {read_image(world.write_image())}}));
  take_stock(session.submit(script("{'think':'Private.','say':'Public.'}")));

  auto steered = session.submit(running(wait_for_go));
  seen.await(ToolCall::type, 4);
  session.steer("i", {"a steer"}).get();
  world.scratch.write("workspace/go", "");
  take_stock(std::move(steered));

  const auto texts = all<TextDelta>(world.stored("s")).size();
  auto interrupted =
      session.submit(script("{'run':'echo before'},{'say':'Broken off','hang':true}"));
  seen.await(TextDelta::type, texts + 1);
  session.cancel().get();
  take_stock(std::move(interrupted), TurnStatus::interrupted);

  take_stock(session.compact());
  take_stock(session.submit("after"));
  take_stock(session.compact());
  return inputs;
}

std::string exported(const Engine& engine, const std::string& session) {
  std::string text;
  for (const auto& message : engine.export_history(session)) text += to_json(message).text + '\n';
  return text;
}

}  // namespace

TEST_CASE("a thread that the journal rebuilds gives the model what a native one does") {
  const std::string version = GENERATE("0.177.4", "0.157.1", "0.153.4");
  const auto native = inputs_through_everything(version, History::native);
  const auto rebuilt = inputs_through_everything(version, History::journal);
  for (std::size_t stage = 0; stage < native.size(); ++stage) {
    CAPTURE(version, stage);
    REQUIRE(rebuilt.at(stage) == native[stage]);
  }
  CHECK_THAT(fmt::format("{}", fmt::join(native.at(5), "")),
             Contains("input_image") && Contains("encrypted_content") && Contains("a steer") &&
                 Contains("turn_aborted") && Contains("custom_tool_call_output"));
  CHECK_THAT(fmt::format("{}", fmt::join(native.at(6), "")),
             Contains("Scripted summary") && !Contains("Public.\""));
}

TEST_CASE_METHOD(World, "an export is complete after a compaction, and imports elsewhere") {
  EACH_CODEX();
  EACH_HISTORY();
  Engine engine(settings());
  auto session = engine.open("s", {.history = history});
  session
      .submit(
          {script("{'think':'Hm.','comment':'Now.','run':'sleep 0.2; echo out'},{'say':'Done.'}"),
           {read_image(write_image())}})
      .get();
  const auto before = exported(engine, "s");
  CHECK(session.compact().get().text == "Scripted summary of 2 answers.");
  CHECK(exported(engine, "s") == before);

  const auto messages = engine.export_history("s");
  REQUIRE(messages.size() == 4);
  CHECK_THAT(std::get<ImagePart>(messages[0].content.at(0)).url,
             Catch::StartsWith("data:image/png;base64,"));
  REQUIRE(messages[1].content.size() == 2);
  CHECK(std::get<TextPart>(messages[1].content[0]).text == "Now.");
  CHECK(std::get<ToolCall>(messages[1].content[1]).name == "shell");
  CHECK(std::get<ToolResult>(messages[2].content.at(0)).output == "out\n");

  World elsewhere;
  elsewhere.use_codex(version);
  CHECK(elsewhere.drover({"sessions", "import", "-", "--session", "copy"}, before).output ==
        "copy\n");
  CHECK(elsewhere.drover({"sessions", "export", "copy"}).output == before);
  CHECK(elsewhere.answer("next", {"--session", "copy"}) == "Scripted answer 3 to: next");
  const auto input = conversation_in(elsewhere.last_request());
  REQUIRE(input.size() == 6);
  CHECK_THAT(input[0], Contains("input_image"));
  CHECK_THAT(input[3], Contains("function_call_output") && Contains("out\\n"));
  CHECK(elsewhere.answer("last", {"--session", "copy"}) == "Scripted answer 4 to: last");
}

TEST_CASE_METHOD(World, "a provider that compacts opaquely gives no summary") {
  auto options = login_options();
  options.insert(options.end(), {"--session", "s"});
  answer("one", options);
  options.insert(options.begin(), {"sessions", "compact"});
  const auto result = drover(options);
  CHECK(result.exit.code == 0);
  CHECK(result.output.empty());
  options.erase(options.begin(), options.begin() + 2);
  answer("two", options);
  CHECK_THAT(last_request(), Contains("opaque_") && !Contains("Scripted answer 1"));
  CHECK_THAT(drover({"sessions", "export", "s"}).output, Contains("Scripted answer 1 to: one"));
}

TEST_CASE_METHOD(World, "a fork begins at any turn, and outlives its origin") {
  EACH_CODEX();
  EACH_HISTORY();
  const auto group = GENERATE(std::optional<std::string>(), std::optional<std::string>("g"));
  CAPTURE(group.has_value());
  Engine engine(settings());
  auto session = engine.open("origin", {.group = group, .history = history});
  session.submit(script("{'think':'Hm.','run':'echo out'},{'say':'One.'}")).get();
  session.submit("second").get();
  const auto second = conversation_in(last_request());
  CHECK(engine.fork("origin", "early", "t1") == "early");
  const auto late = engine.fork("origin");
  session.submit("only-the-origin-has-this").get();
  CHECK(error_of([&] { engine.fork("origin", "early"); }).code == ErrorCode::conflict);
  CHECK(error_of([&] { engine.fork("origin", {}, "t9"); }).code == ErrorCode::not_found);

  engine.destroy("origin");
  engine.destroy("origin");
  CHECK(error_of([&] { engine.describe("origin"); }).code == ErrorCode::not_found);
  auto traces = files_holding(state, "only-the-origin-has-this");
  // Codex deletes its rows in a group's databases, but does not overwrite them.
  std::erase_if(traces, [&](const fs::path& file) {
    return group && file.filename().string().contains("_1.sqlite");
  });
  CAPTURE(traces);
  CHECK(traces.empty());

  engine.open("early").submit("second").get();
  CHECK(conversation_in(last_request()) == second);
  CHECK(engine.open(late).submit("third").get().text == "Scripted answer 3 to: third");
  CHECK(engine.export_history(late).size() == 8);
}

TEST_CASE_METHOD(World, "an input steers the running turn once, and a prompt waits for its own") {
  EACH_CODEX();
  Engine engine(settings());
  auto session = engine.open("s");
  CHECK(error_of([&] { session.steer("early", {"x"}).get(); }).code == ErrorCode::not_found);
  const Recorder seen(session);
  auto turn = session.submit(running(wait_for_go));
  seen.await(ToolCall::type);
  auto queued = session.submit("queued");
  for (int i = 0; i < 2; ++i)
    CHECK(session.steer("i", {"steered"}).get().status == InputStatus::accepted);
  CHECK(error_of([&] { session.steer("i", {"other"}).get(); }).code == ErrorCode::conflict);

  auto expected = InputStatus::applied;
  SECTION("and is applied") {}
  SECTION("and Codex is killed") { kill_codex(state); }
  SECTION("and the turn is cancelled") {
    session.cancel().get();
    expected = InputStatus::withdrawn;
  }
  scratch.write("workspace/go", "");
  const bool applied = expected == InputStatus::applied;
  CHECK(turn.get().text == (applied ? "Scripted answer 1 to: steered" : ""));
  CHECK(queued.get().text == (applied ? "Scripted answer 2 to: queued" : ""));
  CHECK(session.steer("i", {"steered"}).get().status == expected);
  session.submit("last").get();
  const auto has_input = [](const std::string& item) { return item.contains("\"steered\""); };
  CHECK(std::ranges::count_if(conversation_in(last_request()), has_input) == (applied ? 1 : 0));
  CHECK(std::ranges::count_if(lines_of(exported(engine, "s")), has_input) == (applied ? 1 : 0));
}
