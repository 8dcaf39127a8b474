#include <support/world.hpp>

#include <csignal>

using namespace drover;
using namespace drover::test;

namespace {

std::string task(const std::string& id, const std::string& prompt) {
  return JsonWriter().add("id", id).add("prompt", prompt).done().text + '\n';
}

/// One member of each result, by id.
std::map<std::string, std::string> column(const std::string& results, std::string_view key) {
  std::map<std::string, std::string> values;
  for (const auto& line : lines_of(results)) {
    REQUIRE(values.emplace(JsonView(line)["id"].text(), JsonView(line)[key].text()).second);
  }
  return values;
}

}  // namespace

TEST_CASE_METHOD(
    World, "tasks share one Codex, keep their conversations apart and leave no thread on disk") {
  EACH_CODEX();
  environment["DROVER_LOG"] = "debug";
  std::string tasks;
  for (int i = 0; i < 12; ++i) tasks += j(fmt::format("{{'id':{0},'prompts':['a','b{0}']}}\n", i));
  const auto result = drover({"batch", "-", "--concurrency", "5"}, tasks);
  CHECK(result.exit.code == 0);
  const auto texts = column(result.output, "text");
  CHECK(texts.size() == 12);
  for (const auto& [id, text] : texts) CHECK(text == "Scripted answer 2 to: b" + id);
  CHECK(result.exit.errors.find("Codex runs") == result.exit.errors.rfind("Codex runs"));
  CHECK_THAT(result.exit.errors,
             Contains("Codex runs") && Contains("2400 tokens in (960 cached), 240 out"));
  CHECK(files_holding(state / "homes", "Scripted answer").empty());

  const auto session = column(result.output, "session").at("3");
  CHECK(answer("c", {"--session", session}) == "Scripted answer 3 to: c");
}

TEST_CASE_METHOD(World, "no more tasks run at once than asked") {
  std::string tasks;
  for (int i = 0; i < 6; ++i)
    tasks += task(std::to_string(i), running("echo + >> log; sleep 0.2; echo - >> log"));
  REQUIRE(drover({"batch", "-", "--concurrency", "2"}, tasks).exit.code == 0);
  int active = 0;
  const auto marks = lines_of(contents(workspace / "log"));
  CHECK(marks.size() == 12);
  for (const auto& mark : marks) CHECK((active += mark == "+" ? 1 : -1) <= 2);
}

TEST_CASE_METHOD(World, "a mistake anywhere stops the batch before anything runs") {
  const auto result =
      drover({"batch", scratch.write("t.csv", "id,prompt,endpoint\na,fine,\nb,x,none\na,twice,\n"),
              "--out", "out"});
  CHECK(result.exit.code == 2);
  CHECK_THAT(result.exit.errors, Contains("t.csv, line 3: there is no endpoint `none`") &&
                                     Contains("line 4: the task on line 2"));
  CHECK(requests().empty());
  CHECK_FALSE(fs::exists(workspace / "out"));
}

TEST_CASE_METHOD(World, "a second run does what is missing, failed or changed") {
  const auto failing = task("failed", script("{'status':400,'body':'no'}"));
  const auto first = task("same", "a") + task("changed", "b") + failing;
  CHECK(drover({"batch", "-", "--out", "out", "--offline"}, first).exit.code == 1);
  CHECK(drover({"batch", "-", "--out", "out"}, first).exit.code == 1);
  CHECK(requests().size() == 3);
  const auto before = column(contents(workspace / "out"), "session");

  const auto result = drover({"batch", "-", "--out", "out"},
                             task("new", "c") + task("same", "a") + task("changed", "B") + failing);
  CHECK_THAT(result.exit.errors, Contains("2 completed, 1 failed, 1 done before"));
  CHECK(requests().size() == 6);
  const auto after = column(contents(workspace / "out"), "session");
  CHECK(after.size() == 4);
  for (const auto& [id, session] : before) CHECK((after.at(id) == session) == (id == "same"));
}

TEST_CASE_METHOD(World, "Ctrl-C keeps what has ended and starts no more") {
  const auto hang = script("{'hang':true}");
  const auto tasks =
      scratch.write("t", task("a", hang) + task("b", "quick") + task("c", hang) + task("d", hang));
  Background batch(command({"batch", tasks, "--concurrency", "2"}));
  batch.wait_for(j("'id':'b'"));
  batch.process().signal(SIGINT);
  const auto result = batch.wait();
  CHECK(result.exit.code == 130);
  const auto statuses = column(result.output, "status");
  CHECK(statuses.at("a") == "interrupted");
  CHECK(statuses.at("b") == "completed");
  CHECK_FALSE(statuses.contains("d"));
}

TEST_CASE_METHOD(World, "a batch that was killed finishes what it began, and nothing else does") {
  EACH_CODEX();
  const auto slow = [](const std::string& id) {
    const auto steps =
        script("{'run':'echo " + id + " >> log'},{'say':'Done with " + id + ".','hang':'once'}");
    return JsonWriter()
               .add("id", id)
               .add("prompts", json_strings({"first", steps, "last"}))
               .done()
               .text +
           '\n';
  };
  const Strings arguments{"batch", workspace / "t", "--out", "out", "--concurrency", "2"};
  scratch.write("workspace/t",
                task("quick", "a") + slow("b") + slow("dropped") + task("late", "d"));
  Background batch(command(arguments));
  await_requests(7);
  Strings cut_off;
  REQUIRE(eventually([&] {
    cut_off.clear();
    for (const auto& session : Engine(settings()).list()) {
      if (session.turn_count == 2 && all<TextDelta>(stored(session.id.value)).size() == 2)
        cut_off.push_back(session.id.value);
    }
    return cut_off.size() == 2;
  }));
  batch.process().signal(SIGKILL);
  batch.wait();

  const auto unrelated = drover({"run", "--session", cut_off[0], "hello"});
  CHECK(unrelated.exit.code == 2);
  CHECK_THAT(unrelated.exit.errors,
             Contains("wait for `drover batch --out " + (workspace / "out").string()));
  CHECK(drover({"batch", "-", "--out", "other"}, task("b", "x")).exit.code == 0);
  CHECK(drover({"batch", "t", "--out", "out", "--codex", "/bin/false", "--set",
                "data_dir=" + (scratch / "data").string()})
            .exit.code == 1);
  CHECK(requests().size() == 8);

  scratch.write("workspace/t", task("quick", "a") + slow("b") + task("late", "d"));
  CHECK_THAT(drover(arguments).exit.errors, Contains("2 completed, 0 failed, 1 done before"));
  CHECK(requests().size() == 11);
  CHECK(lines_of(contents(workspace / "log")).size() == 2);
  CHECK_THAT(
      contents(workspace / "out"),
      Contains(j("'Scripted answer 1 to: first','Done with b.','Scripted answer 3 to: last'")));
  CHECK_THAT(drover({"sessions", "list"}).output, !Contains("unfinished"));
  CHECK(fs::is_empty(state / "batches"));
}

TEST_CASE_METHOD(World, "results that cannot be written stop the batch") {
  const auto result = drover({"batch", "-", "--concurrency", "1", "--out", "/dev/full"},
                             task("a", "a") + task("b", "b"));
  CHECK(result.exit.code == 1);
  CHECK_THAT(result.exit.errors,
             Contains("No space left") && Contains("1 not recorded, 1 not started"));
  CHECK(requests().size() == 1);
}
