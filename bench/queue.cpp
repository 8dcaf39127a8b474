// drover-queue [TURNS]: what a turn costs with so many queued (100,000 by default), and with a
// tenth and a hundredth of that: in the scheduler alone, and in the whole engine on the scripted
// app-server.

#include <drover/engine.hpp>
#include <drover/fleet/scheduler.hpp>
#include <drover/io/files.hpp>
#include <drover/measure/process_tree.hpp>

#include <fmt/core.h>
#include <sys/resource.h>

#include <iostream>

namespace drover {
namespace {

constexpr std::size_t tenants = 10;
constexpr std::size_t priorities = 7;
constexpr std::size_t turns_of_a_session = 10;

/// The microseconds of CPU that `work` takes for each turn.
double cost(std::size_t turns, const std::function<void()>& work) {
  const auto before = measure::cpu_seconds(RUSAGE_SELF);
  work();
  return (measure::cpu_seconds(RUSAGE_SELF) - before) * 1e6 / static_cast<double>(turns);
}

/// Each turn is another session's, and one arrives for each that ends.
double in_scheduler(std::size_t queued) {
  const Settings settings{.limits = {.running_turns = 1}};
  fleet::Scheduler scheduler(settings, {});
  std::size_t arrived = 0;
  const auto arrive = [&] {
    ++arrived;
    scheduler.ask(static_cast<fleet::Ticket>(arrived),
                  {std::to_string(arrived % tenants), {"e"}, "e"},
                  static_cast<std::int64_t>(arrived % priorities));
  };
  while (arrived < queued) arrive();
  return cost(2 * queued, [&] {
    for (std::size_t i = 0; i < 2 * queued; ++i) {
      scheduler.leave(scheduler.decide({}).orders.at(0).first);
      arrive();
    }
  });
}

/// Turns that never end hold every place until all others are in the journal.
double in_engine(std::size_t queued) {
  const io::TempDir folder("/var/tmp", "drover-queue-");
  Engine engine({.state_dir = folder.path() / "state",
                 .codex = {std::filesystem::read_symlink("/proc/self/exe").parent_path() /
                           "drover-scripted-codex"},
                 .limits = {.running_turns = 16},
                 .session = {.cwd = folder.path(), .group = "g", .history = History::journal},
                 .offline_url = "http://127.0.0.1:0"});
  std::vector<Session> holders;
  std::vector<std::future<TurnFinished>> held;
  while (holders.size() < 16)
    held.push_back(holders.emplace_back(engine.open()).submit(R"(script: [{"write": ""}])"));
  std::vector<Session> sessions;
  std::vector<std::future<TurnFinished>> turns;
  return cost(queued, [&] {
    while (turns.size() < queued) {
      auto& session = sessions.emplace_back(
          engine.open(fmt::format("{}@s{}", sessions.size() % tenants, sessions.size()),
                      {.priority = sessions.size() % priorities}));
      for (std::size_t i = 0; i < turns_of_a_session; ++i) turns.push_back(session.submit("hello"));
    }
    if (engine.endpoints().at(0).waiting + 2 < sessions.size())
      throw std::runtime_error("turns did not wait");
    holders.clear();
    for (auto& turn : turns) {
      if (turn.get().status != TurnStatus::completed) throw std::runtime_error("a turn has failed");
    }
  });
}

}  // namespace
}  // namespace drover

int main(int count, char** values) try {
  const std::size_t most = count > 1 ? std::stoul(values[1]) : 100'000;
  fmt::print("| Queued turns | Scheduler, µs a turn | Whole engine, µs a turn |\n|--:|--:|--:|\n");
  for (const auto queued : {most / 100, most / 10, most})
    fmt::print("| {} | {:.2f} | {:.0f} |\n", queued, drover::in_scheduler(queued),
               drover::in_engine(queued));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "drover-queue: " << error.what() << '\n';
  return 1;
}
