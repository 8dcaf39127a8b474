#include <drover/codex/limits.hpp>
#include <drover/fleet/scheduler.hpp>
#include <drover/io/free_memory.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::fleet;
using namespace drover::test;

namespace {

constexpr std::size_t mib = 1U << 20U;
const Refusal exhausted{{ErrorCode::usage_limit_exceeded, "no more"}};

struct Fleet {
  /// A turn whose thread is open on `endpoint`.
  void ask(int ticket, const std::string& tenant = {}, std::int64_t priority = 0,
           const std::string& endpoint = "a") {
    scheduler.ask(Ticket{ticket}, {tenant, {endpoint}, endpoint}, priority);
  }

  void ask_pool(int ticket, const std::string& favourite = {}, std::size_t memory = mib) {
    scheduler.ask(Ticket{ticket}, {{}, {"a", "b"}, favourite, memory}, 0);
  }

  /// Such as `1:send 2:open-a`.
  std::string decide() {
    last = scheduler.decide(now);
    Strings words;
    for (const auto& [ticket, order] : last.orders) {
      const auto* place = std::get_if<MayOpen>(&order);
      words.push_back(fmt::format("{}:{}{}", static_cast<int>(ticket),
                                  std::array{"open-", "send", "wait", "fail"}.at(order.index()),
                                  place != nullptr ? place->endpoint : ""));
    }
    return fmt::format("{}", fmt::join(words, " "));
  }

  std::string end(int ticket) {
    scheduler.leave(Ticket{ticket});
    return decide();
  }

  Refusal exhausted_for(Duration time) const {
    return {exhausted.error, Reset{Event::Time(time), now + time}};
  }

  Settings settings;
  std::size_t free_bytes = 4096 * mib;
  Scheduler scheduler{settings, [this] { return free_bytes; }};
  Scheduler::Orders last;
  Time now{1h};
};

}  // namespace

TEST_CASE_METHOD(Fleet, "turns wait by priority, and then by arrival") {
  settings.limits.running_turns = 1;
  ask(1, {}, -1);
  ask(2);
  ask(3, {}, 5);
  ask(4);
  CHECK(decide() == "3:send");
  CHECK(end(3) == "2:send");
  CHECK(end(2) == "4:send");
  CHECK(end(4) == "1:send");
}

TEST_CASE_METHOD(Fleet, "tenants take turns, whatever priorities they choose") {
  settings.limits.running_turns = 2;
  for (int ticket = 1; ticket <= 4; ++ticket) ask(ticket, "loud", 100);
  CHECK(decide() == "1:send 2:send");
  ask(11, "quiet");
  ask(12, "quiet");
  CHECK(end(1) == "11:send");
  CHECK(end(2) == "3:send");
  CHECK(end(11) == "12:send");
}

TEST_CASE_METHOD(Fleet, "a full tenant or endpoint holds up no other") {
  settings.limits.running_turns_per_tenant = 1;
  settings.server.tenants["wide"].running_turns = 2;
  settings.endpoints["b"].running_turns = 1;
  for (const int ticket : {1, 2}) ask(ticket, "narrow");
  for (const int ticket : {11, 12, 13}) ask(ticket, "wide");
  for (const int ticket : {21, 22}) ask(ticket, {}, 0, "b");
  ask(23);
  CHECK(decide() == "1:send 11:send 21:send 12:send 23:send");
  CHECK(end(21) == "22:send");
  CHECK(end(1) == "2:send");
}

TEST_CASE_METHOD(Fleet, "threads open only as far as memory goes, but one always does") {
  free_bytes = (settings.limits.free_memory_mib + 130) * mib;
  for (const int ticket : {1, 2, 3}) ask_pool(ticket, "a", 64 * mib);
  ask(4);
  CHECK(decide() == "1:open-a 2:open-a 4:send");
  CHECK(last.memory_wanted == 62 * mib);

  free_bytes = 0;
  now = last.again;
  CHECK((end(1) + end(2)).empty());
  CHECK(end(4) == "3:open-a");
}

TEST_CASE_METHOD(Fleet,
                 "a pool spreads sessions, and keeps each unless its endpoint is paused or down") {
  settings.endpoints["a"].running_turns = 2;
  for (const int ticket : {1, 2, 3}) ask_pool(ticket);
  CHECK(decide() == "1:open-a 2:open-b 3:open-a");
  ask_pool(1, "a", 0);
  ask_pool(4, "a", 0);
  CHECK(decide() == "1:send");

  SECTION("paused") { scheduler.refused(Ticket{1}, exhausted_for(1h), now); }
  SECTION("down") { scheduler.failed(Ticket{1}, {ErrorCode::server_error, "oh"}, now); }
  ask_pool(1, "a", 0);
  CHECK(decide() == "1:open-b 4:open-b");

  // It gets one turn to show that it is back.
  now += 1h;
  scheduler.leave(Ticket{3});
  for (const int ticket : {5, 6}) ask_pool(ticket, "a", 0);
  CHECK(decide() == "5:send 6:open-b");
  scheduler.accepted(Ticket{5});
  CHECK(scheduler.endpoints().at(0).reason == std::nullopt);
}

TEST_CASE_METHOD(Fleet, "a pool comes back to a member whose pause is over") {
  ask_pool(1, "a", 0);
  CHECK(decide() == "1:send");
  scheduler.refused(Ticket{1}, exhausted_for(1h), now);
  ask_pool(1, "a", 0);
  CHECK(decide() == "1:open-b");
  now += 1h;
  for (const int ticket : {2, 3}) ask_pool(ticket);
  CHECK(decide() == "2:open-a 3:open-b");
}

TEST_CASE_METHOD(Fleet, "a pause is told once, and fails the turns that cannot wait for it") {
  ask(1);
  decide();
  SECTION("a reset that is near enough") {
    scheduler.refused(Ticket{1}, exhausted_for(settings.timeouts.reset), now);
    for (const int ticket : {1, 2}) ask(ticket);
    CHECK(decide() == "2:wait");
    CHECK(decide().empty());
    CHECK(last.again == now + settings.timeouts.reset);
    now = last.again;
    CHECK(decide() == "1:send");
  }
  SECTION("one that is not") {
    scheduler.refused(Ticket{1}, exhausted_for(settings.timeouts.reset + 1ms), now);
    for (const int ticket : {1, 2}) ask(ticket);
    CHECK(decide() == "1:fail 2:fail");
  }
  SECTION("one that the quota gives afterwards") {
    scheduler.refused(Ticket{1}, exhausted, now);
    for (const int ticket : {1, 2}) ask(ticket);
    CHECK(decide() == "2:wait");
    scheduler.report_quota("a", {}, exhausted_for(1h).reset);
    CHECK(decide() == "1:wait 2:wait");
    CHECK(last.again == now + 1h);
  }
  SECTION("none, for a turn that does not wait for that") {
    scheduler.refused(Ticket{1}, exhausted, now);
    scheduler.ask(Ticket{2}, {.endpoints = {"a"}, .memory = mib, .waits_for_quota = false}, 0);
    CHECK(decide() == "2:fail");
  }
}

TEST_CASE_METHOD(Fleet, "whatever happens, no cap is passed and every turn gets to its end") {
  Dice dice(GENERATE(range(0U, 100U)));
  settings.limits.running_turns = 6;
  settings.limits.running_turns_per_tenant = 3;
  settings.endpoints["a"].running_turns = 2;
  enum State : std::uint8_t { waiting, opening, sent };
  std::map<Ticket, std::pair<State, Needs>> turns;
  const auto again = [&](Ticket ticket) {
    turns.at(ticket).first = waiting;
    scheduler.ask(ticket, turns.at(ticket).second, static_cast<std::int64_t>(dice.below(3)));
  };
  for (int round = 0; round < 100 || !turns.empty(); ++round) {
    REQUIRE(round < 20'000);
    if (round < 100) {
      const auto endpoints = std::vector<Strings>{{"a"}, {"b"}, {"a", "b"}}.at(dice.below(3));
      turns[Ticket{round}].second = {std::string(1, "xyz"[dice.below(3)]), endpoints, {}, mib};
      again(Ticket{round});
    }
    now += Duration(dice.below(200));
    for (const auto& [ticket, order] : scheduler.decide(now).orders) {
      auto& [state, needs] = turns.at(ticket);
      REQUIRE((state == waiting && !std::holds_alternative<MustFail>(order)));
      if (std::holds_alternative<MaySend>(order)) state = sent;
      if (const auto* place = std::get_if<MayOpen>(&order)) {
        state = opening;
        needs = {needs.tenant, needs.endpoints, place->endpoint};
      }
    }
    std::vector<Ticket> placed;
    std::map<std::string, std::size_t> counts;
    for (const auto& [ticket, turn] : turns) {
      if (turn.first == waiting) continue;
      placed.push_back(ticket);
      ++counts[turn.second.tenant];
      ++counts[turn.second.favourite];
    }
    REQUIRE((placed.size() <= 6 && counts["a"] <= 2 &&
             std::max({counts["x"], counts["y"], counts["z"]}) <= 3));
    if (placed.empty()) continue;
    const auto ticket = placed[dice.below(placed.size())];
    const auto fate = dice.below(20);
    if (turns.at(ticket).first == sent && fate > 3) {
      if (fate > 4) scheduler.accepted(ticket);
      scheduler.leave(ticket);
      turns.erase(ticket);
      continue;
    }
    if (fate == 0) scheduler.refused(ticket, exhausted, now);
    if (fate == 1) scheduler.refused(ticket, {{ErrorCode::rate_limit_exceeded, "slow"}}, now);
    if (fate == 2) scheduler.failed(ticket, {ErrorCode::server_error, "oh"}, now);
    again(ticket);
  }
  for (const auto& endpoint : scheduler.endpoints())
    CHECK(endpoint.running + endpoint.waiting == 0);
}

TEST_CASE("a reset time is read from Codex's words, in local time") {
  const auto local = [](int month, int day, int hour, int minute) {
    std::tm time{.tm_min = minute,
                 .tm_hour = hour,
                 .tm_mday = day,
                 .tm_mon = month - 1,
                 .tm_year = 127,
                 .tm_isdst = -1};
    return Event::Time(std::chrono::seconds(mktime(&time)));
  };
  const auto read = [&](const std::string& words) {
    return codex::reset_time(words, local(1, 4, 9, 30) + 17s);
  };
  CHECK(read("You've hit your usage limit. Try again at 6:20 PM.") == local(1, 4, 18, 20));
  CHECK(read("buy credits, or try again at 12:05 PM.") == local(1, 4, 12, 5));
  CHECK(read("or try again at Jan 8th, 2027 5:38 AM.") == local(1, 8, 5, 38));
  CHECK(read("or try again at Jul 31st, 2027 12:00 AM.") == local(7, 31, 0, 0));
  for (const char* words : {"", "or try again later.", "try again at ,",
                            "try again at noon, please", "try again at Jan 1st, 9999 1:00 AM."})
    CHECK_FALSE(read(words));
}

TEST_CASE("free memory is the least that the machine and the cgroups leave") {
  const Scratch root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    4000 kB\n");
  CHECK(io::free_memory(root.path()) == 4'096'000);
  root.write("proc/self/cgroup", "1:cpu:/other\n0::/outer/inner\n");
  root.write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  root.write("sys/fs/cgroup/outer/memory.max", "1000\n");
  root.write("sys/fs/cgroup/outer/memory.current", "900\n");
  root.write("sys/fs/cgroup/outer/memory.stat", "anon 500\ninactive_file 30\nactive_file 20\n");
  CHECK(io::free_memory(root.path()) == 150);
}
