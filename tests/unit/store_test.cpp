#include <drover/io/database.hpp>
#include <drover/io/journal.hpp>

#include <support/world.hpp>

#include <span>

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

TEST_CASE("every format opens whole") {
  const int format = GENERATE(range(1, io::state_format + 1));
  const Scratch state;
  io::Database(state / "journal.sqlite")
      .connection()
      .exec(contents(fmt::format(DROVER_SOURCE_DIR "/tests/formats/{}.sql", format)));
  io::Store store(state.path());
  const auto claim = store.claim({"kept"}, store.settings(store.key_of({"kept"})));
  CHECK(claim.turns.size() == 1);
  CHECK(store.history(claim.key, {"t1"}).size() == 2);
  CHECK(store.add_spending(claim.key, "session", {}).tokens == (format < 3 ? 0 : 110));
  const auto events = store.events({"kept"}, 0, 1U << 20U);
  require_gapless(events);
  CHECK(joined<TextDelta>(events) == only<TurnFinished>(events).text);
  CHECK(only<TurnFinished>(events).text == "Scripted answer 1 to: hello");
}

TEST_CASE(
    "sessions that are written side by side read back from any cursor, and go without a trace") {
  Dice dice(GENERATE(range(0U, 5U)));
  const Scratch state;
  io::Store store(state.path());
  std::map<std::string, Strings> written;
  store.transact([&] {
    for (const char* id : {"a", "b", "c"}) store.create({id}, {"{}"});
    for (int count = 0; count < 600; ++count) {
      const SessionId id{std::string(1, static_cast<char>('a' + dice.below(3)))};
      Event event{dice.below(40) == 0 ? Event::Body(StepFinished{})
                                      : TextDelta{"m", "said by " + id.value}};
      stamp(event, id, store.last_seq(store.key_of(id)) + 1);
      store.add_event(store.key_of(id), event);
      written[id.value].push_back(event.json);
    }
    store.erase(store.key_of({"b"}));
  });
  store.wipe_traces();
  CHECK(files_holding(state.path(), "said by b").empty());
  for (const char* id : {"a", "c"}) {
    for (std::size_t after = 0; after <= written[id].size(); ++after) {
      const auto events = store.events({id}, after, 1 + dice.below(30'000), dice.below(2) == 0);
      REQUIRE(events.empty() == (after == written[id].size()));
      REQUIRE(std::ranges::equal(events, std::span(written[id]).subspan(after, events.size()), {},
                                 &Event::json));
      if (!events.empty()) REQUIRE(events.back().seq == after + events.size());
    }
  }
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
