#include <drover/batch/batch.hpp>
#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <sstream>

namespace drover::cli {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr std::chrono::milliseconds redraw_interval{200};
constexpr std::size_t bar_width = 16;

std::string short_count(std::int64_t count) {
  if (count < 10'000) return std::to_string(count);
  const auto thousands = static_cast<double>(count) / 1000;
  return thousands < 1000 ? fmt::format("{:.0f}k", thousands)
                          : fmt::format("{:.1f}M", thousands / 1000);
}

std::string short_time(Seconds time) {
  const auto whole = static_cast<std::int64_t>(time.count());
  if (whole < 60) return fmt::format("{:.1f}s", time.count());
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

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
  return text;
}

std::unique_ptr<batch::Batch> read_batch(Engine& engine, const batch::Identity& identity,
                                         const std::string& path, bool scripted) {
  const auto input = path == "-" ? io::File(dup(STDIN_FILENO)) : io::File(path, O_RDONLY);
  try {
    return std::make_unique<batch::Batch>(engine, identity, input, scripted);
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
  Engine engine(std::move(settings));
  const auto tasks = read_batch(engine, identity, options.tasks, common.offline);
  engine.prepare();
  if (!options.out.empty()) tasks->write_to(options.out);

  const Interrupts interrupts([&] { tasks->cancel(); });
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] { return Seconds(std::chrono::steady_clock::now() - start); };
  auto running = std::async(std::launch::async, [&] {
    tasks->run(options.concurrency, [](const std::string& message) { report(message); });
  });
  while (stderr_is_terminal() && running.wait_for(redraw_interval) == std::future_status::timeout) {
    show_status(progress_bar(tasks->tally(), elapsed()));
  }
  const auto ran = attempt([&] { return running.get(), Done{}; });
  show_status({});
  if (!ran.ok()) report("error: the batch has stopped: " + ran.error().message, Tone::error);
  const auto tally = tasks->tally();
  report(summary(tally, elapsed()));
  if (!ran.ok() && ran.error().code == ErrorCode::version_mismatch) return exit_usage;
  return interrupts.status_or(ran.ok() && tally.completed == tally.total ? exit_ok : exit_failed);
}

}  // namespace drover::cli
