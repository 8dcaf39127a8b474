// drover-warm [RUNS [LAUNCHERS]]: times a new session with a process of its own, from its opening
// to its first delta, without spares and with them. Each figure is the median of so many runs (21
// by default). LAUNCHERS is that table of the settings, as JSON.

#include <drover/engine.hpp>
#include <drover/io/files.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/scripted/model_server.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <iostream>
#include <thread>

namespace drover {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Two sessions earn a spare.
constexpr std::size_t untimed = 2;

/// For a spare to get ready. No session is timed beside the start of one.
constexpr auto pause = 700ms;

/// In milliseconds.
double first_delta(Engine& engine, const SessionSettings& settings) {
  const auto start = Clock::now();
  auto session = engine.open({}, settings);
  std::optional<Clock::time_point> first;
  const auto on_event = [&](const Event& event) {
    if (!first && event.as<TextDelta>() != nullptr) first = Clock::now();
  };
  if (session.submit("Go.", on_event).get().text != "Scripted answer 1 to: Go." || !first)
    throw std::runtime_error("a session got a wrong answer");
  return std::chrono::duration<double, std::milli>(*first - start).count();
}

double median(std::vector<double> times) {
  times.erase(times.begin(), times.begin() + untimed);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void measure(std::size_t runs, const std::string& label, History history, bool alike,
             Settings settings = {}) {
  const io::TempDir folder("/var/tmp", "drover-warm-");
  const scripted::ModelServer model;
  settings.state_dir = folder.path() / "state";
  settings.offline_url = model.url();
  const auto slowness = settings.session.launcher ? 2 : 1;
  Engine with_spares(settings);
  settings.limits.spares = 0;
  Engine without(settings);
  std::vector<double> cold;
  std::vector<double> warm;
  while (warm.size() < untimed + runs) {
    const auto cwd = folder.path() / std::to_string(alike ? 0 : warm.size());
    io::make_private_dir(cwd);
    // For a container's user.
    std::filesystem::permissions(cwd, std::filesystem::perms::all);
    cold.push_back(first_delta(without, {.cwd = cwd, .history = history}));
    std::this_thread::sleep_for(settings.session.launcher ? pause / 2 : pause / 7);
    warm.push_back(first_delta(with_spares, {.cwd = cwd, .history = history}));
    if (warm.size() >= untimed) std::this_thread::sleep_for(pause * slowness);
  }
  fmt::print("| {} | {:.0f} | {:.0f} ({:.1f}x) |", label, median(cold), median(warm),
             median(cold) / median(warm));
  if (settings.session.launcher) fmt::print(" {:.0f} | {:.0f} |", cold.front(), warm.front());
  fmt::print("\n");
}

void measure_launchers(std::size_t runs, std::string_view table) {
  Settings settings;
  read_settings({{"launchers", table}}, {}, settings);
  fmt::print(
      "| Launcher | Cold, ms | Warm, ms | The very first, ms | Another engine's first, ms |\n"
      "|---|--:|--:|--:|--:|\n");
  for (const auto& [name, given] : JsonView(table).members()) {
    settings.session.launcher = name;
    measure(runs, std::string(name), History::native, true, settings);
  }
}

}  // namespace
}  // namespace drover

int main(int count, char** values) try {
  using drover::History;
  const std::size_t runs = count > 1 ? std::max(std::stoul(values[1]), 1UL) : 21;
  if (count > 2) return drover::measure_launchers(runs, values[2]), 0;
  fmt::print("| Sessions | Cold, ms | Warm, ms |\n|---|--:|--:|\n");
  drover::measure(runs, "Default settings", History::native, true);
  drover::measure(runs, "`history = \"journal\"`", History::journal, true);
  drover::measure(runs, "Each in another folder, so only the process is ready", History::native,
                  false);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "drover-warm: " << error.what() << '\n';
  return 1;
}
