#include <drover/batch/batch.hpp>
#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/io/process.hpp>
#include <drover/measure/process_tree.hpp>
#include <drover/messages/text.hpp>
#include <drover/scripted/script.hpp>

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

namespace drover::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

fs::path own_program() { return fs::read_symlink("/proc/self/exe"); }

/// The scripted model in a process of its own, so that its cost can be left out.
class ModelProcess {
 public:
  explicit ModelProcess(std::size_t deltas) {
    process_ = io::local_launcher(loop_)(
        {{own_program(), "mock-model", "--deltas", std::to_string(deltas)}},
        {[this](const std::string& line) { greeting_.set_value(line); },
         [this] { greeting_.set_value({}); }, [](const io::Exit&) {}});
    process_->read();
    const auto line = greeting_.get_future().get();
    if (line.empty()) throw Failure(ErrorCode::process_exited, "the scripted model did not start");
    url_ = trim(std::string_view(line).substr(line.rfind(' ')));
  }

  const std::string& url() const { return url_; }
  int id() const { return process_->id(); }

 private:
  std::promise<std::string> greeting_;
  io::Loop loop_;
  std::unique_ptr<io::Process> process_;
  std::string url_;
};

/// Runs conversations, checks every answer, and times each turn's first delta.
class Load {
 public:
  explicit Load(const BenchOptions& options) : options_(options) {}

  void run(const Settings& settings, std::size_t sessions) {
    first_deltas_.clear();
    Engine engine(settings);
    std::atomic<std::size_t> next = 0;
    batch::in_parallel(std::min(options_.concurrency, sessions), [&] {
      try {
        for (auto number = next++; number < sessions && !cancelled_; number = next++)
          converse(engine, number);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!cancelled_.exchange(true)) failure_ = current_error();
      }
    });
    if (cancelled_) throw Failure(failure_);
    std::ranges::sort(first_deltas_);
  }

  void cancel() { cancelled_ = true; }

  /// In milliseconds, by nearest rank.
  double first_delta(std::size_t percent) const {
    return first_deltas_.at((first_deltas_.size() * percent + 99) / 100 - 1);
  }

 private:
  void converse(Engine& engine, std::size_t number) {
    auto session = engine.open();
    for (std::size_t turn = 1; turn <= options_.turns && !cancelled_; ++turn) {
      const auto prompt = fmt::format("session {} turn {}", number, turn);
      const auto start = Clock::now();
      std::optional<Clock::time_point> first;
      std::string streamed;
      const auto outcome = session
                               .submit(prompt,
                                       [&](const Event& event) {
                                         const auto* delta = event.as<TextDelta>();
                                         if (delta == nullptr) return;
                                         if (!first) first = Clock::now();
                                         streamed += delta->text;
                                       })
                               .get();
      if (outcome.error) throw Failure(*outcome.error);
      const auto expected =
          fmt::format("{}", fmt::join(scripted::answer_pieces(turn, prompt, options_.deltas), ""));
      if (!first || outcome.text != expected || streamed != expected) {
        throw Failure(ErrorCode::invalid_output, fmt::format("wrong answer in {}", prompt));
      }
      const std::lock_guard lock(mutex_);
      first_deltas_.push_back(std::chrono::duration<double, std::milli>(*first - start).count());
    }
  }

  const BenchOptions& options_;
  std::mutex mutex_;
  std::vector<double> first_deltas_;
  std::atomic<bool> cancelled_ = false;
  Error failure_{ErrorCode::closed, "the benchmark was interrupted"};
};

struct Figure {
  std::string_view key;
  std::string_view label;
  double value;
};

void show(const BenchOptions& options, const std::vector<Figure>& figures) {
  const std::string_view codex = options.scripted_codex ? "scripted" : "real";
  JsonWriter json;
  json.add("codex", codex).add("sessions", options.sessions).add("turns", options.turns);
  json.add("deltas", options.deltas).add("concurrency", options.concurrency);
  auto table =
      fmt::format("{} sessions x {} turns of {} deltas, {} at once, on {} Codex\n\n",
                  options.sessions, options.turns, options.deltas, options.concurrency, codex);
  for (const auto& [key, label, value] : figures) {
    json.splice(key, fmt::format("{:.3f}", value));
    table += fmt::format("{:<32}{:>12.2f}\n", label, value);
  }
  print(options.json ? json.done().text + '\n' : table);
}

}  // namespace

int bench(const CommonOptions& common, const BenchOptions& options) {
  auto settings = Setup(common).settings();
  const io::TempDir scratch(fs::temp_directory_path(), "drover-bench-");
  if (!common.values.contains("state_dir")) settings.state_dir = scratch.path();
  if (!options.dedicated) settings = batch::with_batch_defaults(std::move(settings));
  if (options.scripted_codex) {
    settings.codex.path = own_program().parent_path() / "drover-scripted-codex";
    settings.session.env["SCRIPTED_CODEX_DELTAS"] = std::to_string(options.deltas);
  }
  const ModelProcess model(options.deltas);
  settings.offline_url = model.url();

  Load load(options);
  const Interrupts interrupts([&] { load.cancel(); });
  const auto measured = attempt([&] {
    // Installing Codex and making its template home happen once, and are not measured.
    load.run(settings, 1);
    const auto own_before = measure::cpu_seconds(RUSAGE_SELF);
    const auto children_before = measure::cpu_seconds(RUSAGE_CHILDREN);
    measure::MemorySampler sampler(getpid(), model.id());
    const auto start = Clock::now();
    load.run(settings, options.sessions);
    const auto wall = std::chrono::duration<double>(Clock::now() - start).count();
    const auto memory = sampler.stop();
    const auto engine = measure::cpu_seconds(RUSAGE_SELF) - own_before - sampler.cpu_seconds();
    const auto tree = engine + measure::cpu_seconds(RUSAGE_CHILDREN) - children_before;
    show(options, {{"wall_s", "Wall time, s", wall},
                   {"turns_per_s", "Turns per second",
                    static_cast<double>(options.sessions * options.turns) / wall},
                   {"first_delta_p50_ms", "First delta p50, ms", load.first_delta(50)},
                   {"first_delta_p90_ms", "First delta p90, ms", load.first_delta(90)},
                   {"first_delta_p99_ms", "First delta p99, ms", load.first_delta(99)},
                   {"engine_cpu_s", "CPU of the engine, s", engine},
                   {"tree_cpu_s", "CPU of the tree, s", tree},
                   {"engine_cpu_percent", "The engine's share of it, %", 100 * engine / tree},
                   {"engine_pss_mib", "Peak PSS of the engine, MiB", memory.root},
                   {"tree_pss_mib", "Peak PSS of the tree, MiB", memory.tree}});
    return Done{};
  });
  if (!measured.ok()) report("error: " + measured.error().message, Tone::error);
  return interrupts.status_or(measured.ok() ? exit_ok : exit_failed);
}

}  // namespace drover::cli
