#include <drover/launch/spares.hpp>

#include <support/world.hpp>

#include <csignal>

using namespace drover;
using namespace drover::test;

namespace {

struct Warm : World {
  Strings names_in(const char* folder) const {
    Strings names;
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(state / folder, absent))
      names.push_back(entry.path().filename());
    return names;
  }

  Settings one_spare() const {
    auto chosen = settings();
    chosen.limits.spares = 1;
    return chosen;
  }

  /// The home of a spare that has stored its thread.
  fs::path await_spare() const {
    fs::path home;
    REQUIRE(eventually([&] {
      const auto names = names_in("spares");
      if (names.size() == 1) home = state / "homes" / names[0];
      return names.size() == 1 && fs::exists(home / "sessions");
    }));
    return home;
  }
};

}  // namespace

TEST_CASE_METHOD(Warm,
                 "a spare sends the same request, and leaves its session a home like any other") {
  EACH_CODEX();
  fs::path home;
  {
    Engine engine(one_spare());
    for (const char* id : {"a", "b"}) engine.open(id).submit("one").get();
    home = await_spare();
    auto session = engine.open("warm");
    CHECK(session.submit("one").get().text == "Scripted answer 1 to: one");
    REQUIRE(requests().size() == 3);
    CHECK_THAT(first_difference(requests()[2].body, requests()[1].body), Catch::Equals(""));
    CHECK_THAT(session.submit(running("echo $((6 * 7))")).get().text, Contains("42"));
  }
  CHECK_FALSE(files_holding(home, "Scripted answer 1 to: one").empty());
  CHECK(names_in("spares").empty());
  CHECK(names_in("homes").size() == 4);
  CHECK(codex_processes(state).empty());

  fs::rename(state, scratch / "moved");
  state = scratch / "moved";
  Engine engine(settings());
  CHECK_THAT(engine.open("warm", {.resume = Resume::strict}).submit("two").get().text,
             Contains("answer 3"));
  CHECK(notices(engine.events("warm", 0), "rebuilt").empty());
  CHECK(engine.prune(0s) == 3);
  CHECK(names_in("homes").empty());
}

TEST_CASE_METHOD(Warm,
                 "a spare is not used once the workspace's instructions or skills have changed") {
  const auto [file, text] = GENERATE(table<std::string, std::string>(
      {{"AGENTS.md", "fresh-text"},
       {".agents/skills/own/SKILL.md", "---\nname: fresh-text\ndescription: Helps.\n---\n"}}));
  Engine engine(one_spare());
  for (const char* id : {"a", "b"}) engine.open(id).submit("one").get();
  const auto stale = await_spare();
  scratch.write(workspace / file, text);
  engine.open("c").submit("one").get();
  CHECK_THAT(last_request(), Contains("fresh-text"));
  CHECK(eventually([&] { return !fs::exists(stale); }));
}

TEST_CASE_METHOD(Warm,
                 "spares die with a Drover that is killed, and the next one removes their homes") {
  Background batch(command(
      {"batch", scratch.write("tasks.jsonl", j("{'prompt':'a','group':'a'}\n{'prompt':'script: "
                                               "[{\\'hang\\':true}]','group':'b'}"))}));
  REQUIRE(eventually([&] { return !names_in("spares").empty(); }));
  const auto spare = state / "homes" / names_in("spares").at(0);
  REQUIRE(eventually([&] { return !codex_processes(spare).empty(); }));
  answer("while its owner lives");
  CHECK(fs::exists(spare));
  batch.process().signal(SIGKILL);
  REQUIRE(eventually(
      [&] { return processes_with("CODEX_HOME=" + state.string(), "environ").empty(); }));
  answer("afterwards");
  CHECK_FALSE(fs::exists(spare));
  CHECK(names_in("spares").empty());
}

TEST_CASE_METHOD(Warm, "no thread is started ahead on a login, where the model would hear of it") {
  codex::Choices choices;
  choices.cwd = workspace;
  CHECK(launch::spare_inputs(settings(), environment, choices, false).thread.has_value());
  choices.provider.endpoint.login = scratch / "auth.json";
  CHECK_FALSE(launch::spare_inputs(settings(), environment, choices, false).thread.has_value());
}
