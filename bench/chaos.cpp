// drover-chaos FOLDER TURNS SEED: see `bench/chaos`, which gives it a disk to fill.

#include <drover/io/process.hpp>
#include <drover/io/store.hpp>
#include <drover/messages/text.hpp>
#include <drover/scripted/model_server.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <random>
#include <thread>

namespace drover {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Counts = std::map<std::string, std::size_t>;

constexpr std::size_t turns_per_task = 4;
constexpr auto containment_limit = 2s;
constexpr auto hang_limit = 60s;

std::vector<std::string> lines_of(const fs::path& file, char end = '\n') {
  std::ifstream in(file);
  std::vector<std::string> lines;
  for (std::string line; std::getline(in, line, end);) lines.push_back(line);
  return lines;
}

std::vector<std::string> arguments_of(int process) {
  return lines_of(fmt::format("/proc/{}/cmdline", process), '\0');
}

std::vector<int> descendants(int process) {
  auto all = io::children_of(process);
  for (std::size_t i = 0; i < all.size(); ++i)
    std::ranges::copy(io::children_of(all[i]), std::back_inserter(all));
  return all;
}

std::string turn_name(std::size_t number) { return fmt::format("turn-{}", number); }

/// Each turn runs a command that notes its name and leaves a process behind, and then answers.
std::string task(std::size_t number) {
  std::vector<std::string> prompts;
  prompts.reserve(turns_per_task);
  for (std::size_t i = 0; i < turns_per_task; ++i) {
    prompts.push_back(fmt::format(
        R"(script: [{{"run": "echo {0} >> log; (setsid sleep 600 &); sleep 0.1"}}, {{"say": "{0}"}}])",
        turn_name(number * turns_per_task + i)));
  }
  JsonWriter out;
  out.add("prompts", json_strings(prompts))
      .add("history", number % 2 == 0 ? History::native : History::journal);
  out.add("sandbox", number % 3 == 0 ? Sandbox::workspace_write : Sandbox::full_access);
  return out.add("group", number % 5 == 0 ? "few" : "many").done().text + '\n';
}

class Chaos {
 public:
  Chaos(const fs::path& folder, std::size_t turns, unsigned seed)
      : disk_(folder / "disk"), tasks_(turns / turns_per_task), random_(seed) {
    // Whatever is orphaned comes to this process, where it can be seen.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    fs::current_path(folder / "workspace");
    std::ofstream tasks("tasks");
    for (std::size_t i = 0; i < tasks_; ++i) tasks << task(i);
  }

  void run() {
    auto last_progress = Clock::now();
    for (std::size_t done = 0, round = 0;; ++round) {
      if (drover_ == 0) start();
      if (ends_within(Duration(200 + random_() % 1200)) == 0) break;
      if (const auto now_done = lines_of(disk_ / "results").size();
          std::exchange(done, now_done) < now_done)
        last_progress = Clock::now();
      if (Clock::now() - last_progress > hang_limit) return ++faults_["Hung turns"], kill_drover();
      if (drover_ == 0) continue;
      round % 5 == 2 ? fill_disk() : round % 5 % 3 == 1 ? kill_drover() : kill_codex();
    }
  }

  /// Prints what it finds, and tells whether all is well.
  bool check() {
    Counts answers;
    for (const auto& line : lines_of(disk_ / "results")) {
      for (const auto& answer : JsonView(line)["answers"].items()) ++answers[answer.text()];
    }
    Counts completions;
    Counts calls;
    io::Store store(disk_ / "state");
    for (const auto& session : store.list({.limit = 1U << 30U})) {
      faults_["Hung turns"] += session.unfinished_turns;
      store.scan(store.key_of(session.id), 0,
                 [&](const Event& event) { return count(event, completions, calls), true; });
    }
    Counts runs;
    for (const auto& line : lines_of("log")) ++runs[line];
    for (std::size_t i = 0; i < tasks_ * turns_per_task; ++i) {
      const auto name = turn_name(i);
      faults_["Lost turns"] += answers[name] == 0 || completions[name] == 0 ? 1 : 0;
      faults_["Duplicated turns"] += answers[name] > 1 || completions[name] > 1 ? 1 : 0;
      faults_["Recorded commands run again"] += calls[name] > 1 ? 1 : 0;
      facts_["Unrecorded commands run again"] += calls[name] <= 1 && runs[name] > 1 ? 1 : 0;
    }
    facts_["Turns"] = tasks_ * turns_per_task;
    for (const auto* counts : {&facts_, &faults_}) {
      for (const auto& [what, number] : *counts) fmt::print("{:<36}{:>6}\n", what, number);
    }
    return std::ranges::all_of(faults_, [](const auto& fault) { return fault.second == 0; });
  }

 private:
  void count(const Event& event, Counts& completions, Counts& calls) {
    if (const auto* outcome = event.as<TurnFinished>()) {
      ++completions[outcome->text];
      faults_["Failed turns"] += outcome->status == TurnStatus::completed ? 0 : 1;
      if (outcome->status != TurnStatus::completed) std::cerr << event.json << '\n';
    } else if (const auto* call = event.as<ToolCall>()) {
      const auto text = call->input.text.substr(call->input.text.find("turn-"));
      ++calls[text.substr(0, text.find(' '))];
    } else if (const auto* notice = event.as<Notice>()) {
      facts_["Recoveries"] += notice->kind == "recovered" ? 1 : 0;
      facts_["Calls with an unknown outcome"] += notice->calls.size();
    }
  }

  void start() {
    const auto line = fmt::format(
        "exec env -u OPENAI_API_KEY '{}' batch tasks --config /dev/null --concurrency 8 --base-url "
        "{} --state-dir ../disk/state --out ../disk/results",
        (fs::read_symlink("/proc/self/exe").parent_path() / "drover").string(), model_.url());
    const std::array<const char*, 4> arguments{"sh", "-c", line.c_str(), nullptr};
    if (posix_spawnp(&drover_, "sh", nullptr, nullptr, const_cast<char* const*>(arguments.data()),
                     environ) != 0)
      io::throw_errno("sh");
  }

  /// Drover's wait status, if it ends in this time.
  std::optional<int> ends_within(Duration time) {
    int status = 0;
    for (const auto end = Clock::now() + time; waitpid(drover_, &status, WNOHANG) == 0;
         std::this_thread::sleep_for(5ms)) {
      if (Clock::now() > end) return std::nullopt;
    }
    drover_ = 0;
    expect_gone([] { return descendants(getpid()); });
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    return status;
  }

  void expect_gone(const std::function<std::vector<int>()>& processes) {
    const auto start = Clock::now();
    const auto alive = [&] {
      return static_cast<std::size_t>(
          std::ranges::count_if(processes(), [](int id) { return !arguments_of(id).empty(); }));
    };
    while (alive() > 0 && Clock::now() - start < containment_limit)
      std::this_thread::sleep_for(2ms);
    faults_["Stray processes"] += alive();
    auto& longest = facts_["Longest clean-up, ms"];
    longest = std::max(longest, static_cast<std::size_t>((Clock::now() - start) / 1ms));
  }

  void kill_drover() {
    if (drover_ == 0) return;
    ++facts_["Kills of Drover"];
    kill(drover_, SIGKILL);
    ends_within(hang_limit);
  }

  void kill_codex() {
    const auto keepers = io::children_of(drover_);
    auto below = descendants(keepers.empty() ? drover_ : keepers[random_() % keepers.size()]);
    const auto codex = std::ranges::find_if(
        below, [](int id) { return std::ranges::count(arguments_of(id), "app-server") > 0; });
    if (codex == below.end()) return;
    ++facts_["Kills of Codex"];
    kill(*codex, SIGKILL);
    expect_gone([&] { return below; });
  }

  void fill_disk() {
    ++facts_["Full disks"];
    attempt([&] {
      const io::File filler(disk_ / "filler", O_WRONLY | O_CREAT);
      for (const std::string block(1U << 20U, 'x');;) filler.write(block);
      return Done{};
    });
    if (ends_within(3s)) ++facts_["Batches stopped by one"];
    fs::remove(disk_ / "filler");
  }

  fs::path disk_;
  std::size_t tasks_;
  std::mt19937 random_;
  scripted::ModelServer model_;
  pid_t drover_ = 0;
  Counts facts_;
  Counts faults_;
};

}  // namespace
}  // namespace drover

int main(int count, char** values) try {
  if (count != 4) throw std::runtime_error("use bench/chaos");
  drover::Chaos chaos(values[1], std::stoul(values[2]),
                      static_cast<unsigned>(std::stoul(values[3])));
  chaos.run();
  return chaos.check() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "drover-chaos: " << error.what() << '\n';
  return 2;
}
