#include <drover/cluster/calls.hpp>
#include <drover/cluster/lease.hpp>
#include <drover/cluster/ledger.hpp>
#include <drover/cluster/protocol.hpp>
#include <drover/cluster/session_log.hpp>
#include <drover/cluster/wire.hpp>
#include <drover/messages/settings_json.hpp>

#include <catch2/catch.hpp>

#include <list>
#include <random>
#include <ranges>

namespace drover::cluster {
namespace {

using namespace std::chrono_literals;

/// A stream on a virtual clock. `chance` of an append's requests are lost, as many of its replies,
/// and as many arrive only when `deliver_late` is called.
class FakeStream final : public Stream {
 public:
  explicit FakeStream(Time& clock, Duration age = 1000h) : clock_(clock), age_(age) {}

  std::vector<Receipt> append(std::span<const Append> appends) override {
    std::vector<Receipt> receipts;
    for (const auto& one : appends) {
      const auto fate = std::uniform_real_distribution()(dice) / chance;
      if (std::exchange(appends_left, appends_left - 1) <= 0 || fate < 1) {
        receipts.emplace_back();
      } else if (fate < 2) {
        late_.push_back(one);
        receipts.emplace_back();
      } else {
        const auto receipt = store(one);
        receipts.push_back(fate < 3 ? Receipt{} : receipt);
      }
      if (receipts.back().outcome == Outcome::unknown) clock_ += 100ms;
    }
    return receipts;
  }

  void deliver_late() {
    for (const auto& one : std::exchange(late_, {})) store(one);
  }

  std::optional<Message> last(const std::string& key) override {
    for (const auto& [seq, entry] : entries_ | std::views::reverse) {
      if (entry.key == key) return clock_ < entry.time + age_ ? at(seq) : std::nullopt;
    }
    return std::nullopt;
  }

  std::optional<Message> at(std::uint64_t seq) override {
    if (!entries_.contains(seq)) return std::nullopt;
    return Message{seq, entries_.at(seq).data};
  }

  std::vector<std::string> keys(const std::string& prefix) override {
    std::set<std::string> all;
    for (const auto& entry : entries_) {
      if (entry.second.key.starts_with(prefix)) all.insert(entry.second.key);
    }
    return {all.begin(), all.end()};
  }

  void erase(const std::string& key, std::uint64_t seq) override {
    std::erase_if(entries_, [&](const auto& x) { return x.second.key == key && x.first < seq; });
  }

  std::size_t max_bytes() const override { return 200; }

  std::mt19937 dice{std::random_device{}()};
  double chance = 1e-300;
  std::int64_t appends_left = std::numeric_limits<std::int64_t>::max();

 private:
  struct Entry {
    std::string key;
    std::string data;
    Time time;
  };

  Receipt store(const Append& one) {
    REQUIRE(one.data.size() <= max_bytes());
    if (one.after && *one.after != last(one.key).value_or(Message{}).seq) return {Outcome::refused};
    entries_[++seq_] = {one.key, one.data, clock_};
    return {Outcome::stored, seq_};
  }

  Time& clock_;
  Duration age_;
  std::uint64_t seq_ = 0;
  std::map<std::uint64_t, Entry> entries_;
  std::vector<Append> late_;
};

struct FakeNats {
  Time clock{1h};
  Now now = [this] { return clock; };
  FakeStream records{clock};
  FakeStream leases{clock, 15s};
  SessionLog log{records, leases, now};
  SessionId session{"team@a.b"};
};

struct FakeWorker {
  FakeWorker(FakeNats& nats, std::string given)
      : name(std::move(given)),
        lease(nats.leases, name, 15s, [this](Time time) { stops = time; }, nats.now) {}

  std::string name;
  Time stops{};
  Lease lease;
  std::optional<Head> owned;
};

io::Write write_of(std::string text) { return {io::Write::Kind::event, {std::move(text)}}; }

}  // namespace

TEST_CASE("a worker must stop before its lease expires, and cannot have it back") {
  FakeNats nats;
  FakeWorker worker(nats, "w");
  REQUIRE(worker.lease.renew({}) == Lease::State::renewed);
  CHECK(worker.stops == nats.clock + 12s);
  nats.clock += 11s;
  REQUIRE(worker.lease.renew({}) == Lease::State::renewed);
  const auto deadline = worker.stops;

  SECTION("it is frozen") {
    nats.clock += 12s;
    CHECK(holds_lease(nats.leases, "w"));
    CHECK(worker.lease.renew({}) == Lease::State::lost);
    nats.clock += 3s;
    CHECK_FALSE(holds_lease(nats.leases, "w"));
  }
  SECTION("its renewals get no answer") {
    nats.leases.appends_left = 0;
    while (worker.lease.renew({}) == Lease::State::unsure) {
    }
    CHECK(nats.clock == deadline);
  }
  SECTION("its own clock has stood still, as on a paused machine") {
    nats.leases.erase("w", 99);
    CHECK(worker.lease.renew({}) == Lease::State::lost);
    CHECK_FALSE(holds_lease(nats.leases, "w"));
  }
  CHECK(worker.stops == deadline);
}

TEST_CASE("a claim waits for the lease, and fences the earlier owner") {
  FakeNats nats;
  FakeWorker first(nats, "first");
  first.lease.renew({});
  const auto owned = nats.log.claim(nats.session, {}, {"first", "batch"}).value_or(Head{});
  CHECK(nats.log.owner(nats.log.head(nats.session)) == "first");
  nats.clock += 14999ms;
  CHECK_FALSE(nats.log.claim(nats.session, owned, {"second"}));
  nats.clock += 1ms;
  CHECK(nats.log.claim(nats.session, owned, {"second"}));
  CHECK_FALSE(nats.log.claim(nats.session, owned, {"third"}));
  CHECK_FALSE(nats.log.append({{nats.session, owned, owned.title, {write_of("late")}}}).front());
  CHECK(nats.log.read(nats.session, 0).writes.empty());
  CHECK(nats.log.sessions() == std::vector{nats.session});
}

TEST_CASE("a record that is cut off counts for nothing, and a missing one is an error") {
  FakeNats nats;
  const std::vector large{write_of(std::string(1000, 'x'))};
  const auto head = nats.log.append({{nats.session, {}, {}, large}}).front().value_or(Head{});
  nats.records.appends_left = 3;
  CHECK(attempt([&] { return nats.log.append({{nats.session, head, {}, large}}); }).error().code ==
        ErrorCode::storage_error);
  const auto first = nats.log.read(nats.session, 0);
  CHECK(first.writes == large);
  CHECK(first.through == head.seq);

  nats.records.appends_left = 99;
  REQUIRE(nats.log.append({{nats.session, first.head, {}, {write_of("next")}}}).front());
  CHECK(nats.log.read(nats.session, first.through).writes == std::vector{write_of("next")});
  nats.records.erase(key_of(nats.session), 2);
  CHECK(attempt([&] { return nats.log.read(nats.session, 0); }).error().code ==
        ErrorCode::history_lost);
}

TEST_CASE("a destroyed session leaves nothing, and its id begins anew") {
  FakeNats nats;
  REQUIRE(nats.log.append({{nats.session, {}, {}, {write_of("old")}}}).front());
  const auto old = nats.log.read(nats.session, 0);
  CHECK(nats.log.prune(wall_time() - 1h, [](const auto&) { return true; }) == 0);
  CHECK(nats.log.prune(wall_time() + 1h, [](const auto&) { return true; }) == 1);
  CHECK(nats.records.keys({}).empty());
  CHECK_FALSE(nats.log.append({{nats.session, old.head, {}, {write_of("late")}}}).front());
  REQUIRE(nats.log.append({{nats.session, {}, {}, {write_of("new")}}}).front());
  const auto next = nats.log.read(nats.session, old.through);
  CHECK(next.begun);
  CHECK(next.writes == std::vector{write_of("new")});
}

TEST_CASE("whatever is lost or late, one worker runs a session and its log has what was kept") {
  std::size_t takeovers = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    FakeNats nats;
    std::mt19937 dice(seed);
    for (auto* stream : {&nats.records, &nats.leases}) {
      stream->dice.seed(dice());
      stream->chance = 0.1;
    }
    std::list<FakeWorker> workers;
    std::vector<io::Write> kept;
    std::vector<io::Write> followed;
    std::uint64_t cursor = 0;
    for (int step = 0; step < 300; ++step) {
      nats.clock += Duration(dice() % 1500);
      if (workers.size() < 3) workers.emplace_back(nats, std::to_string(step));
      const auto worker = std::next(workers.begin(), static_cast<int>(dice() % workers.size()));
      const auto action = dice() % 8;
      if (action < 4) {
        if (worker->lease.renew({}) == Lease::State::lost) workers.erase(worker);
      } else if (action == 4) {
        (dice() % 2 == 0 ? nats.records : nats.leases).deliver_late();
      } else if (worker->owned) {
        // Also past its deadline, as if nothing had stopped it.
        const auto write = write_of(std::to_string(step) + std::string(dice() % 300, '.'));
        worker->owned =
            nats.log.append({{nats.session, *worker->owned, {worker->name}, {write}}}).front();
        if (worker->owned) kept.push_back(write);
      } else if (nats.clock < worker->stops) {
        worker->owned = nats.log.claim(nats.session, nats.log.head(nats.session), {worker->name});
        takeovers += worker->owned ? 1 : 0;
      }
      REQUIRE(std::ranges::count_if(workers, [&](const FakeWorker& one) {
                return one.owned && nats.clock < one.stops;
              }) <= 1);
      auto reading = nats.log.read(nats.session, cursor);
      followed.append_range(reading.writes);
      cursor = reading.through;
    }
    REQUIRE(followed == kept);
    REQUIRE(nats.log.read(nats.session, 0).writes == kept);
  }
  CHECK(takeovers > 120);
}

TEST_CASE("a session takes a place while it has work, or is expected to") {
  Places places;
  const Time start{1h};
  places.expect({"a"}, start + 2s);
  places.begin({"b"});
  places.begin({"b"});
  places.end({"b"}, start);
  CHECK(places.taken(start + 1s) == 2);
  CHECK(places.taken(start + 2s) == 1);
  places.end({"b"}, start + 4s);
  CHECK_FALSE(places.has_work({"b"}));
  CHECK(places.taken(start + 3s) == 1);
  CHECK(places.taken(start + 4s) == 0);
}

TEST_CASE("workers' spending adds up, once") {
  FakeNats nats;
  nats.records.chance = 0.2;
  Ledger first(nats.records, "first", nats.now);
  Ledger second(nats.records, "second", nats.now);
  CHECK(first.total("batch", {.tokens = 100}).tokens == 100);
  first.keep();
  CHECK(second.total("batch", {.tokens = 10}).tokens == 110);
  CHECK(second.total("other", {}).tokens == 0);
  second.keep();
  nats.clock += 5s;
  CHECK(first.total("batch", {.tokens = 200}).tokens == 210);
}

TEST_CASE("the stored format stays as it is") {
  FakeNats nats;
  using namespace std::string_literals;
  const auto record = "\6\0\0\1\2\1w\5batch\x80\1\7\1\2\3\1\2hi"s;
  settle(nats.records, {{key_of(nats.session), record}});
  const auto reading = nats.log.read(nats.session, 0);
  CHECK(reading.head.title == Title{"w", "batch"});
  CHECK(reading.head.time == Event::Time(128ms));
  CHECK(reading.writes == std::vector{write_of("hi")});
}

TEST_CASE("an order crosses whole, in frames of any order, and a damaged one is refused") {
  const auto settings = read_session_settings(
      parse_json(R"({"model":"m","priority":-3,"budget":{"turn":{"cost":0.1}},"env":{"A":"b"},)"
                 R"("mcp_servers":{"s":{"url":"http://h"}},"tools":[{"name":"t"}]})",
                 "")
          .as_object(),
      "/");
  const auto bytes = encode(Order(UpdateSession{{"s"}, settings}));
  Assembly assembly;
  CHECK_FALSE(assembly.add({"", "", 1, 2, bytes.substr(9)}));
  CHECK_FALSE(assembly.add({"", "", 1, 2, bytes.substr(9)}));
  REQUIRE(assembly.add({"", "", 0, 2, bytes.substr(0, 9)}) == bytes);
  const auto crossed = std::get<UpdateSession>(decode<Order>(bytes)).settings;
  CHECK(serialize_json(storable_settings(crossed)) == serialize_json(storable_settings(settings)));
  CHECK(crossed.env == settings.env);
  CHECK(crossed.mcp_servers.value_or(McpServers{}).at("s").url == "http://h");

  for (std::size_t size = 0; size < bytes.size(); ++size) {
    REQUIRE_THROWS_AS(decode<Order>(bytes.substr(0, size)), Failure);
    auto damaged = bytes;
    damaged[size] = '\x7f';
    const auto read = attempt([&] { return decode<Order>(damaged); });
    REQUIRE((read.ok() || read.error().code == ErrorCode::protocol_error));
  }
  CHECK_THROWS_AS(encode(Tool{.function = [](const RawJson&) { return ""; }}), Failure);
}

}  // namespace drover::cluster
