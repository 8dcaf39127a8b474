#include <drover/batch/batch.hpp>
#include <drover/batch/figures.hpp>
#include <drover/batch/report.hpp>
#include <drover/engine/gateway.hpp>
#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <sstream>

namespace drover::cli {
namespace {

namespace fs = std::filesystem;
using batch::Seconds;
using batch::short_count;
using batch::short_time;

constexpr std::chrono::milliseconds redraw_interval{200};
constexpr std::size_t bar_width = 16;

std::string progress_bar(const batch::Tally& tally, Seconds elapsed) {
  const auto ended = tally.completed + tally.failed + tally.interrupted;
  const auto usage = tally.usage.value_or(Usage{});
  const auto left = ended == 0 ? "?" : short_time(elapsed * (tally.total - ended) / ended);
  return fmt::format("[{:-<{}}] {}/{} done, {} failed, {} running, {} tokens, {} left",
                     std::string(bar_width * ended / std::max<std::size_t>(tally.total, 1), '#'),
                     bar_width, ended, tally.total, tally.failed, tally.running,
                     short_count(usage.input_tokens + usage.output_tokens), left);
}

std::string summary(const batch::Tally& tally, Seconds elapsed) {
  auto text = fmt::format("{} completed, {} failed", tally.completed, tally.failed);
  const auto mention = [&](std::size_t count, std::string_view what) {
    if (count > 0) text += fmt::format(", {} {}", count, what);
  };
  mention(tally.interrupted, "interrupted");
  mention(tally.running, "not recorded");
  mention(tally.total - tally.completed - tally.failed - tally.interrupted - tally.running,
          "not started");
  mention(tally.skipped, "done before");
  text += fmt::format(" in {}", short_time(elapsed));
  if (const auto& usage = tally.usage) {
    text += fmt::format("; {} tokens in ({} cached), {} out", usage->input_tokens,
                        usage->cached_input_tokens, usage->output_tokens);
  }
  if (tally.cost) text += "; cost " + batch::short_cost(*tally.cost);
  if (tally.checked > 0)
    text += fmt::format("\n{} of {} passed their check", tally.passed, tally.checked);
  if (tally.worktrees > 0) {
    text += fmt::format(
        "\nChanges are in {} worktree{}, not in the checkout: see `branch` in the results. "
        "`drover clean` tidies up.",
        tally.worktrees, tally.worktrees == 1 ? "" : "s");
  }
  return text;
}

batch::Options batch_options(const BatchOptions& given, const Settings& settings) {
  // On a cluster, the workers set the pace.
  const std::size_t usual = settings.cluster.url.empty() ? 16 : 256;
  batch::Options options{.concurrency = given.concurrency > 0 ? given.concurrency : usual,
                         .worktrees = {given.worktree_dir, given.copy_ignored},
                         .retries_checks = given.retry_checks,
                         .keeps_results = !given.report.empty()};
  if (given.worktree)
    options.isolation = *given.worktree ? batch::Isolation::always : batch::Isolation::never;
  // Agents are not to find each other's answers in their worktrees.
  for (const auto& file : {given.out, given.report}) {
    if (!file.empty()) options.worktrees.left_out.insert(fs::weakly_canonical(fs::absolute(file)));
  }
  return options;
}

/// Before any work, so that a mistake in its name costs none. What it holds stays until the end.
void check_report_file(const BatchOptions& options) {
  const auto file = fs::weakly_canonical(fs::absolute(options.report));
  for (const auto& other : {options.out, options.tasks}) {
    if (!other.empty() && file == fs::weakly_canonical(fs::absolute(other)))
      throw Failure(ErrorCode::invalid_input, fmt::format("--report would overwrite {}", other));
  }
  const io::File writable(options.report, O_WRONLY | O_CREAT, 0666);
}

std::unique_ptr<batch::Batch> read_batch(Engine& engine, const Settings& settings,
                                         const batch::Identity& identity,
                                         const BatchOptions& options) {
  const auto& path = options.tasks;
  const auto input = path == "-" ? io::File(dup(STDIN_FILENO)) : io::File(path, O_RDONLY);
  try {
    return std::make_unique<batch::Batch>(engine, settings, identity, input,
                                          batch_options(options, settings));
  } catch (const Failure& failure) {
    std::string message = "the tasks have mistakes, so none has run";
    std::istringstream mistakes(failure.what());
    for (std::string line; std::getline(mistakes, line);) {
      message += fmt::format("\n{}, {}", path == "-" ? "stdin" : path, line);
    }
    throw Failure(ErrorCode::invalid_input, message);
  }
}

}  // namespace

int run_batch(const CommonOptions& common, const BatchOptions& options) {
  const Setup setup(common);
  auto settings = batch::with_batch_defaults(setup.settings());
  const batch::Identity identity(settings, options.out);
  settings.owner = identity.owner();
  const auto gateway = gateway_for(settings);
  Engine engine(settings, gateway);
  const auto tasks = read_batch(engine, settings, identity, options);
  if (!options.report.empty()) check_report_file(options);
  engine.prepare();
  if (!options.out.empty()) tasks->write_to(options.out);
  tasks->prepare();

  const Interrupts interrupts([&] {
    tasks->cancel();
    if (gateway) gateway->give_up_waiting();
  });
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return Seconds(std::chrono::steady_clock::now() - start); };
  auto running = std::async(
      std::launch::async, [&] { tasks->run([](const std::string& message) { report(message); }); });
  while (stderr_is_terminal() && running.wait_for(redraw_interval) == std::future_status::timeout) {
    show_status(progress_bar(tasks->tally(), elapsed()));
  }
  const auto ran = attempt([&] { return running.get(), Done{}; });
  show_status({});
  if (!ran.ok()) report("error: the batch has stopped: " + ran.error().message, Tone::error);
  const auto tally = tasks->tally();
  report(summary(tally, elapsed()));
  const auto written = attempt([&] {
    if (!options.report.empty())
      batch::write_report(options.report, options.tasks == "-" ? "stdin" : options.tasks,
                          tasks->tasks());
    return Done{};
  });
  if (!written.ok()) report("error: the report: " + written.error().message, Tone::error);
  if (!ran.ok() && ran.error().code == ErrorCode::version_mismatch) return exit_usage;
  const bool all_well = tally.completed == tally.total && tally.passed == tally.checked;
  return interrupts.status_or(ran.ok() && written.ok() && all_well ? exit_ok : exit_failed);
}

}  // namespace drover::cli
