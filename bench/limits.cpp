// drover-limits [TASKS]: runs `drover batch` with so many tasks (500 by default), on real Codex,
// against scripted endpoints that each enforce one kind of limit.

#include <drover/io/files.hpp>
#include <drover/io/process.hpp>
#include <drover/messages/json.hpp>
#include <drover/scripted/model_server.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <iostream>
#include <set>

namespace drover {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Limit {
  std::string label;
  /// Whether a request is taken at so many seconds behind the first.
  std::function<bool(double)> takes;
  /// The soonest that it could take the last of so many.
  std::function<double(double)> soonest;
  std::chrono::milliseconds latency{};
  scripted::Interception refusal{429, R"({"error":{"code":"rate_limit_exceeded"}})"};
};

Limit bucket(double rate, double burst, std::chrono::milliseconds latency) {
  return {
      fmt::format("{} a second, in bursts of {}; answers take {} ms", rate, burst, latency.count()),
      [=, tokens = burst, last = 0.0](double now) mutable {
        tokens = std::min(burst, tokens + (now - std::exchange(last, now)) * rate);
        if (tokens < 1) return false;
        --tokens;
        return true;
      },
      [=](double count) { return (count - burst) / rate; }, latency};
}

Limit with_retry_after(Limit limit) {
  limit.label += ", with `Retry-After: 1`";
  limit.refusal.headers["retry-after"] = "1";
  return limit;
}

Limit window(double rate) {
  return {fmt::format("{} in each second", rate),
          [=, used = std::map<double, double>()](double now) mutable {
            return ++used[std::floor(now)] <= rate;
          },
          [=](double count) { return (count - rate) / rate; }};
}

Limit at_once(std::size_t most, std::chrono::milliseconds latency) {
  const auto busy = Seconds(latency).count();
  return {fmt::format("{} at once; answers take {} ms", most, latency.count()),
          [=, ends = std::multiset<double>()](double now) mutable {
            ends.erase(ends.begin(), ends.upper_bound(now));
            return ends.size() < most && (ends.insert(now + busy), true);
          },
          [=](double count) { return (count / static_cast<double>(most) - 1) * busy; }, latency};
}

Limit outage(double from, double until) {
  return {fmt::format("A quota with no reset time, exhausted from {} s to {} s", from, until),
          [=](double now) { return now < from || now >= until; },
          nullptr,
          {},
          {429, R"({"error":{"type":"usage_limit_reached"}})"}};
}

void measure(const Limit& limit, std::size_t tasks) {
  const io::TempDir folder("/var/tmp", "drover-limits-");
  std::optional<Clock::time_point> first;
  std::atomic<double> last_taken = 0;
  std::atomic<std::size_t> refused = 0;
  const scripted::ModelServer model({.intercept = [&](const auto&) {
    if (!first) first = Clock::now();
    const auto now = Seconds(Clock::now() - *first).count();
    if (!limit.takes(now)) return ++refused, limit.refusal;
    last_taken = now;
    return scripted::Interception{.delay = limit.latency};
  }});
  std::string input;
  for (std::size_t i = 0; i < tasks; ++i) input += fmt::format("{{\"prompt\":\"task {}\"}}\n", i);
  auto environment = io::current_environment();
  environment["OPENAI_API_KEY"] = "sk-made-up-0123456789";
  const auto finished = io::run_command(
      {{std::filesystem::read_symlink("/proc/self/exe").parent_path() / "drover", "batch", "-",
        "--concurrency", "64", "--config", "/dev/null", "--state-dir", folder.path() / "state",
        "--base-url", model.url(), "--sandbox", "read-only"},
       environment,
       folder.path()},
      30min, input);
  if (finished.exit.code != 0) throw std::runtime_error("the batch " + finished.exit.describe());
  const auto count = static_cast<double>(tasks);
  const auto refusals = static_cast<double>(refused);
  fmt::print("| {} | {} | {} ({:.1f}%) |\n", limit.label,
             limit.soonest ? fmt::format("{:.0f}%", 100 * limit.soonest(count) / last_taken) : "",
             refusals, 100 * refusals / (refusals + count));
  std::cout.flush();
}

}  // namespace
}  // namespace drover

int main(int count, char** values) try {
  using namespace drover;
  const std::size_t tasks = count > 1 ? std::stoul(values[1]) : 500;
  fmt::print("| The endpoint takes | Of the permitted rate | Refused requests |\n|---|--:|--:|\n");
  for (const auto& limit :
       {bucket(20, 20, 0ms), bucket(15, 5, 300ms), with_retry_after(bucket(20, 20, 0ms)),
        window(20), at_once(8, 500ms), outage(2, 12)})
    measure(limit, tasks);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "drover-limits: " << error.what() << '\n';
  return 1;
}
