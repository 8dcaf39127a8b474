#include <drover/io/database.hpp>
#include <drover/io/journal.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

TEST_CASE("a session has one owner at a time") {
  const Scratch state;
  io::Store first(state.path());
  io::Store second(state.path());
  auto claim = first.claim({"a"}, {"{}"});
  CHECK(error_of([&] { second.claim({"a"}, {"[]"}); }).code == ErrorCode::session_busy);
  CHECK(second.settings(claim.key) == RawJson{"{}"});
  CHECK_NOTHROW(second.claim({"b"}, {"{}"}));
  claim.ownership.reset();
  CHECK(second.claim({"a"}, {"{}"}).key == claim.key);
}

TEST_CASE("a newer format is refused untouched") {
  const Scratch state;
  const auto file = state / "journal.sqlite";
  {
    const io::Store created(state.path());
  }
  {
    io::Database database(file);
    CHECK(database.connection().execAndGet("PRAGMA user_version").getInt() == io::state_format);
    database.connection().exec("PRAGMA user_version = 99");
  }
  const auto before = digest(contents(file));
  CHECK_THAT(error_of([&] { io::Store(state.path()); }).message, Contains("format 99"));
  CHECK(digest(contents(file)) == before);
}

TEST_CASE("format 1 opens whole") {
  const Scratch state;
  io::Database(state / "journal.sqlite")
      .connection()
      .exec(contents(DROVER_SOURCE_DIR "/tests/formats/1.sql"));
  io::Store store(state.path());
  const auto claim = store.claim({"kept"}, store.settings(store.key_of({"kept"})));
  CHECK(claim.turns.size() == 1);
  CHECK(store.history(claim.key, {"t1"}).size() == 2);
  const auto events = store.events({"kept"}, 0, 1U << 20U);
  require_gapless(events);
  CHECK(only<TurnFinished>(events).text == "Scripted answer 1 to: hello");
}

TEST_CASE("work shares a commit, and a large backlog holds readers of Codex back") {
  const Scratch state;
  std::vector<io::Job> commits;
  io::Journal journal(state.path(), [&](io::Job job) { commits.push_back(std::move(job)); }, {});
  std::vector<bool> results;
  const auto record = [&](const auto& result) { results.push_back(result.ok()); };
  journal.submit([](io::Store& store) { return store.events({"none"}, 0, 1); }, record);
  journal.submit([](io::Store& store) { return store.claim({"a"}, {"{}"}); }, record,
                 {io::Journal::max_backlog_bytes + 1});
  bool released = false;
  journal.when_ready([&] { released = true; });
  CHECK_FALSE(released);
  REQUIRE(commits.size() == 1);
  commits.front()();
  CHECK(results == std::vector{false, true});
  CHECK(released);
}
