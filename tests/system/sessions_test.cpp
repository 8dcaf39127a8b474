// The `drover sessions` commands.

#include <drover/io/database.hpp>

#include <support/world.hpp>

#include <csignal>

using namespace drover;
using namespace drover::test;

TEST_CASE_METHOD(World, "another process lists, follows and cancels a running session") {
  const Sleeper sleeper;
  answer("one", {"--session", "s"});
  const auto before = stored("s").size();
  Background follower(
      command({"sessions", "events", "s", "--follow", "--after", std::to_string(before)}));
  Background run(command({"run", "--json", "--session", "s", running(sleeper.command())}));
  follower.wait_for("tool.call");
  CHECK(JsonView(trim(drover({"sessions", "list", "--json"}).output))["state"].text() == "running");
  CHECK(drover({"sessions", "destroy", "s"}).exit.code == 2);

  CHECK(drover({"sessions", "cancel", "s"}).exit.code == 0);
  CHECK(sleeper.count() == 0);
  const auto ran = run.wait();
  CHECK(only<TurnFinished>(parse_events(ran.output)).status == TurnStatus::interrupted);
  follower.wait_for("turn.finished");
  follower.process().signal(SIGINT);
  CHECK(follower.wait().output == ran.output);
  CHECK_THAT(drover({"sessions", "show", "s"}).output,
             Contains("stopped") && Contains("turn t2         interrupted"));
}

TEST_CASE_METHOD(World, "another process hears that its cancel is unconfirmed") {
  const Sleeper stray;
  const Sleeper neighbour;
  const auto task = [](const std::string& line, const char* model) {
    return JsonWriter().add("prompt", running(line)).add("model", model).done().text + '\n';
  };
  const auto tasks = task(fmt::format("(env -i setsid {0} &); {0}", stray.command()), "gpt-5.5") +
                     task(neighbour.command(), "other");
  const Background batch(command({"batch", scratch.write("t", tasks), "--sandbox", "full-access"}));
  REQUIRE(eventually([&] { return stray.count() == 2 && neighbour.count() == 1; }));
  for (const auto& session : Engine(settings()).list()) {
    if (JsonView(session.settings.text)["model"].text() == "other") continue;
    const auto result = drover({"sessions", "cancel", session.id.value});
    CHECK(result.exit.code == 1);
    CHECK_THAT(result.exit.errors, Contains("may still run"));
  }
}

TEST_CASE_METHOD(World, "a cancel ends the turns of an owner that was killed") {
  Background batch(command(
      {"batch", scratch.write("t", JsonWriter().add("prompt", script("{'hang':true}")).done().text),
       "--out", "out"}));
  await_requests(1);
  batch.process().signal(SIGKILL);
  batch.wait();
  const auto listed = drover({"sessions", "list", "--json"}).output;
  CHECK(JsonView(trim(listed))["state"].text() == "unfinished");
  const auto id = JsonView(trim(listed))["id"].text();
  CHECK(drover({"sessions", "cancel", id}).exit.code == 0);
  CHECK(only<TurnFinished>(stored(id)).status == TurnStatus::interrupted);
  CHECK(answer("next", {"--session", id}) == "Scripted answer 1 to: next");
}

TEST_CASE_METHOD(World, "fork, compact and destroy work from the command line") {
  for (const char* prompt : {"one", "two"}) answer(prompt, {"--session", "s"});
  CHECK(drover({"sessions", "fork", "s", "f", "--turn", "t1"}).output == "f\n");
  CHECK(drover({"sessions", "compact", "s"}).output == "Scripted summary of 2 answers.\n");
  CHECK(answer("other", {"--session", "f"}) == "Scripted answer 2 to: other");
  for (const char* id : {"s", "s", "f"}) CHECK(drover({"sessions", "destroy", id}).exit.code == 0);
  CHECK(drover({"sessions", "list", "--json"}).output.empty());
  CHECK(fs::is_empty(state / "homes"));
  CHECK(files_holding(state, "Scripted").empty());
}

TEST_CASE_METHOD(World, "a session that is not there is named, and not created") {
  const auto result = drover(
      {"sessions", GENERATE("show", "events", "cancel", "fork", "compact", "export"), "none"});
  CHECK(result.exit.code == 2);
  CHECK_THAT(result.exit.errors, Contains("there is no session `none`"));
  CHECK(drover({"sessions", "list", "--json"}).output.empty());
}

TEST_CASE_METHOD(World, "old sessions go only when asked") {
  for (const char* id : {"old", "wanted", "recent"}) answer("one", {"--session", id});
  io::Database(state / "journal.sqlite")
      .run("UPDATE sessions SET updated = updated - 40 * 86400 WHERE id != 'recent'");
  const auto count = [&] { return lines_of(drover({"sessions", "list", "--json"}).output).size(); };
  answer("two", {"--session", "recent"});
  CHECK(count() == 3);
  CHECK(answer("two", {"--session", "wanted", "--set", "retention_days=30"}) ==
        "Scripted answer 2 to: two");
  CHECK(count() == 2);
  CHECK(drover({"sessions", "show", "old"}).exit.code == 2);
  CHECK_THAT(drover({"sessions", "prune", "--days", "0"}).exit.errors, Contains("destroyed: 2"));
  CHECK(fs::is_empty(state / "homes"));
}
