#include <support/world.hpp>

#include <latch>

using namespace drover;
using namespace drover::test;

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

TEST_CASE_METHOD(World, "a destroyed session's handle has no hold on the next one of its name") {
  Engine engine(settings());
  auto old = engine.open("s");
  auto twin = std::async(std::launch::async, [&] { engine.destroy("s"); });
  engine.destroy("s");
  twin.get();
  auto next = engine.open("s");
  CHECK(code_of(old.submit("late").get()) == ErrorCode::closed);
  old.close();
  CHECK(next.submit("one").get().text == "Scripted answer 1 to: one");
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
