#include <support/world.hpp>

#include <latch>

using namespace drover;
using namespace drover::test;

TEST_CASE_METHOD(World, "host tools run as functions or are answered by the caller") {
  EACH_CODEX();
  const auto twice = [](const RawJson& arguments) {
    const auto n = JsonView(arguments.text)["n"].integer().value();
    if (n < 0) throw std::runtime_error("no negatives");
    return n == 0 ? std::string(100'000, 'x') : std::to_string(2 * n);
  };
  const RawJson schema{j("{'type':'object','required':['n']}")};
  Engine engine(settings());
  auto session =
      engine.open({}, {.tools = {{"twice", "Doubles n.", schema, twice}, {"ask", "Asks."}}});
  Events events;
  const auto call = [&](const std::string& name, const std::string& arguments) {
    events.clear();
    return session
        .submit(script("{'call':'" + name + "','arguments':" + arguments + "}"),
                [&](const Event& event) {
                  events.push_back(event);
                  const auto* asked = event.as<ToolCall>();
                  if (asked != nullptr && asked->host)
                    session.answer_tool(asked->id, {true, "from the caller"}).get();
                })
        .get()
        .text;
  };
  CHECK(call("twice", "{'n':21}") == "42");
  CHECK(outline(events) ==
        "turn.queued turn.started tool.call tool.result tool.receipt step.finished text.delta "
        "step.finished turn.finished");
  CHECK(only<ToolReceipt>(events).status == ReceiptStatus::applied);
  CHECK_FALSE(only<ToolReceipt>(events).truncated);
  CHECK(call("twice", "{'n':0}").size() < 100'000);
  CHECK(only<ToolReceipt>(events).truncated);
  CHECK(call("twice", "{'n':-1}") == "no negatives");
  CHECK_FALSE(only<ToolResult>(events).ok);
  CHECK_THAT(call("twice", "{}"), Contains("does not match its schema"));
  CHECK(call("ask", "{}") == "from the caller");
}

TEST_CASE_METHOD(World, "a reader that is stuck slows nobody, and later misses nothing") {
  Engine engine(settings());
  auto session = engine.open();
  std::latch gate(1);
  Events late;
  auto stuck = session.follow(0, [&](const Event& event) {
    gate.wait();
    late.push_back(event);
  });
  Events live;
  const auto flood = session
                         .submit(script("{'say':'ab','times':100000}"),
                                 [&](const Event& event) { live.push_back(event); })
                         .get();
  const auto cancelled = session
                             .submit(script("{'say':'ab','times':100000}"),
                                     [&](const Event& event) {
                                       if (event.as<TextDelta>() != nullptr) session.cancel();
                                     })
                             .get();
  gate.count_down();
  session.close();
  stuck.get();

  CHECK(flood.text.size() == 200'000);
  CHECK(joined<TextDelta>(live) == flood.text);
  CHECK(cancelled.status == TurnStatus::interrupted);
  require_gapless(late);
  CHECK(all<TurnFinished>(late).size() == 2);
  CHECK(std::ranges::all_of(
      live, [&](const Event& event) { return late.at(event.seq - 1).json == event.json; }));
}

TEST_CASE_METHOD(World, "a closed session's thread is released, and it can be opened again") {
  use_codex(GENERATE("0.177.4", "0.157.1"));
  Engine engine(settings());
  auto keeper = engine.open("keeper", {.group = "g"});
  CHECK(keeper.submit("keeps the process alive").get().status == TurnStatus::completed);
  auto session = engine.open("s", {.group = "g"});
  CHECK(error_of([&] { engine.open("s"); }).code == ErrorCode::session_busy);
  CHECK(session.submit("one").get().text == "Scripted answer 1 to: one");
  session.close();
  CHECK(code_of(session.submit("late").get()) == ErrorCode::closed);
  // Another process can resume it only once the first has unloaded it.
  CHECK(answer("two", {"--session", "s"}) == "Scripted answer 2 to: two");
  CHECK(engine.open("s").submit("three").get().text == "Scripted answer 3 to: three");
}

TEST_CASE_METHOD(World, "futures are kept when the engine goes first") {
  std::vector<std::future<TurnFinished>> turns;
  {
    auto session = Engine(settings()).open();
    CHECK(code_of(session.submit("").get()) == ErrorCode::invalid_input);
    for (int i = 0; i < 3; ++i) turns.push_back(session.submit(script("{'hang':true}")));
  }
  for (auto& turn : turns) CHECK(turn.get().status == TurnStatus::interrupted);
}

TEST_CASE_METHOD(World, "the examples run on real Codex") {
  scratch.write("home/.config/drover/config.toml",
                fmt::format("endpoints.default.url = '{}'", url));
  CHECK(sh(built("example_hello")) == "Scripted answer 1 to: What does this project do?\n");
  CHECK_THAT(sh(built("example_custom_actor")), Catch::EndsWith(" used 110 tokens\n"));
  CHECK(sh(built("example_thousand_sessions")) == "1000 of 1000 sessions completed\n");
}
