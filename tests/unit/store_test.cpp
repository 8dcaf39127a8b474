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

namespace {

/// Appends a delta, and gives its JSON.
std::string say(io::Store& store, const SessionId& session, const std::string& text) {
  const auto key = store.key_of(session);
  Event event{TextDelta{"m", text}};
  stamp(event, session, store.last_seq(key) + 1);
  store.add_event(key, event);
  return event.json;
}

Strings stored_json(io::Store& store, const SessionId& session) {
  Strings all;
  for (auto& event : store.events(session, 0, 1U << 30U, true))
    all.push_back(std::move(event.json));
  return all;
}

}  // namespace

TEST_CASE("deltas of an older format keep their order") {
  const Scratch state;
  {
    io::Database old(state / "journal.sqlite");
    old.connection().exec(contents(DROVER_SOURCE_DIR "/tests/formats/2.sql"));
    old.connection().exec(R"(
      INSERT INTO pieces VALUES (2, 0, '6'), (3, 2, '7'), (4, 3, '8'), (5, 0, '10'), (6, 5, '11');
      INSERT INTO events VALUES (1, 9, '9', 4);
      INSERT INTO chains VALUES (1, 6, 11))");
  }
  io::Store store(state.path());
  const auto next = say(store, {"kept"}, std::string(5000, 'x'));
  const auto all = stored_json(store, {"kept"});
  CHECK(Strings(all.begin() + 5, all.end()) == Strings{"6", "7", "8", "9", "10", "11", next});
}

TEST_CASE("deltas are kept once in the end, whoever writes them and whatever is rolled back") {
  const Scratch state;
  io::Store first(state.path());
  io::Store second(state.path());
  std::map<std::string, Strings> written;
  const auto write = [&](io::Store& store, const std::string& id, int count) {
    store.transact([&] {
      for (int i = 0; i < count; ++i) written[id].push_back(say(store, {id}, "said by " + id));
    });
  };
  for (const char* id : {"quiet", "busy", "gone"}) first.create({id}, {"{}"});
  write(first, "quiet", 3);
  write(second, "quiet", 2);
  write(first, "quiet", 1);
  write(first, "gone", 40);
  error_of([&] {
    second.transact([&] {
      say(second, {"busy"}, "never stored");
      second.key_of({"none"});
    });
  });
  write(first, "busy", 1);
  // So many that the other two fall behind, and their chains are closed for them.
  write(second, "busy", 22'000);
  CHECK(io::Database(state / "journal.sqlite").integer("SELECT count(*) FROM pieces") < 5000);
  write(first, "quiet", 30);
  write(first, "gone", 30);
  first.transact([&] { first.erase(first.key_of({"gone"})); });
  first.wipe_traces();
  CHECK(files_holding(state.path(), "said by gone").empty());
  for (const char* id : {"quiet", "busy"})
    CHECK(std::ranges::equal(stored_json(first, {id}), written[id]));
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
