// drover-round-trip [SESSIONS]: times host tool calls as the scripted app-server sees them, from
// its first write to the last byte of the answer. The tool itself takes no time to speak of.

#include <drover/engine.hpp>
#include <drover/io/files.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <iostream>
#include <thread>

namespace drover {
namespace {

struct Load {
  std::size_t sessions;
  std::size_t bytes;
  std::size_t calls;
  std::size_t pause_milliseconds;
};

/// In milliseconds, sorted.
std::vector<double> measure(ToolTransport transport, const Load& load) {
  const io::TempDir folder("/var/tmp", "drover-round-trip-");
  Engine engine({.state_dir = folder.path() / "state",
                 .codex = {std::filesystem::read_symlink("/proc/self/exe").parent_path() /
                           "drover-scripted-codex"},
                 .offline_url = "http://127.0.0.1:0"});
  const Tool tool{.name = "tool",
                  .function = [&](const RawJson&) { return std::string(load.bytes, 'x'); }};
  std::vector<Session> sessions;
  while (sessions.size() < load.sessions) {
    sessions.push_back(engine.open({}, {.cwd = folder.path(),
                                        .history = History::journal,
                                        .tool_transport = transport,
                                        .tools = {tool}}));
    sessions.back().wake().get();
  }

  const auto prompt =
      fmt::format(R"(script: [{{"call": "tool", "arguments": {{}}, "times": {}, "pause": {}}}])",
                  load.calls, load.pause_milliseconds);
  std::vector<std::future<TurnFinished>> turns;
  for (auto& session : sessions) {
    turns.push_back(session.submit(prompt));
    std::this_thread::sleep_for(Duration(load.pause_milliseconds / load.sessions));
  }
  std::vector<double> times;
  for (auto& turn : turns) {
    const auto outcome = turn.get();
    for (const auto& time : JsonView(outcome.text).items())
      times.push_back(static_cast<double>(time.integer().value()) / 1000);
  }

  std::size_t applied = 0;
  for (auto& session : sessions) {
    auto read = session.follow(0, [&](const Event& event) {
      const auto* receipt = event.as<ToolReceipt>();
      applied += receipt != nullptr && receipt->status == ReceiptStatus::applied ? 1 : 0;
    });
    session.close();
    read.get();
  }
  if (applied != load.sessions * load.calls || times.size() != applied)
    throw std::runtime_error("not every call was applied");
  std::ranges::sort(times);
  return times;
}

}  // namespace
}  // namespace drover

int main(int count, char** values) try {
  using drover::Load;
  using drover::ToolTransport;
  const std::size_t sessions = count > 1 ? std::stoul(values[1]) : 100;
  fmt::print(
      "| Sessions | Result, bytes | `dynamic`, ms | p99 | `mcp`, ms | p99 "
      "|\n|--:|--:|--:|--:|--:|--:|\n");
  for (const auto& load :
       {Load{1, 100, 100, 5}, Load{sessions, 100, 30, 100}, Load{sessions, 100, 30, 0},
        Load{1, 160'000, 5, 20}, Load{1, 1'600'000, 5, 50}, Load{1, 16'000'000, 5, 300}}) {
    fmt::print("| {}{} | {} |", load.sessions,
               load.pause_milliseconds == 0 ? ", with no pause" : "", load.bytes);
    for (const auto transport : {ToolTransport::dynamic, ToolTransport::mcp}) {
      const auto times = drover::measure(transport, load);
      fmt::print(" {:.2f} | {:.2f} |", times[times.size() / 2], times[times.size() * 99 / 100]);
    }
    fmt::print("\n");
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "drover-round-trip: " << error.what() << '\n';
  return 1;
}
