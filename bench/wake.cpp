// drover-wake [TURNS]: times the waking of a session with so many turns (50 by default) and with
// ten times as many, against the same `thread/resume` sent straight to the same Codex.

#include <drover/codex/requests.hpp>
#include <drover/engine.hpp>
#include <drover/io/store.hpp>
#include <drover/launch/choices.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/provisioner.hpp>
#include <drover/scripted/model_server.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <iostream>
#include <thread>

namespace drover {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t runs = 21;

/// In milliseconds. `undo` is not timed.
double median(const io::Job& work, const io::Job& undo) {
  std::vector<double> times;
  while (times.size() < runs) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
    undo();
    std::this_thread::sleep_for(30ms);
  }
  std::ranges::sort(times);
  return times[runs / 2];
}

class BareCodex {
 public:
  explicit BareCodex(io::Command command) {
    command.keeper.clear();
    const auto on_output = [this](const std::string& bytes) {
      const std::lock_guard lock(mutex_);
      output_ += bytes;
      process_->read();
      changed_.notify_all();
    };
    process_ = io::local_launcher(loop_)(
        command, {on_output, [] {}, [this](const io::Exit&) { exited_.set_value(); }});
    process_->read();
    call(codex::initialize());
  }
  BareCodex(const BareCodex&) = delete;
  BareCodex& operator=(const BareCodex&) = delete;

  ~BareCodex() {
    process_->close_input();
    exited_.get_future().wait();
  }

  void call(const codex::Request& request) {
    std::unique_lock lock(mutex_);
    output_.clear();
    process_->write(codex::encode(++id_, request));
    const auto answered = [&] {
      return output_.contains(fmt::format(R"({{"id":{},"result")", id_));
    };
    if (!changed_.wait_for(lock, 30s, answered))
      throw std::runtime_error(request.method + " failed: " + output_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string output_;
  std::promise<void> exited_;
  std::uint64_t id_ = 0;
  io::Loop loop_;
  std::unique_ptr<io::Process> process_;
};

double bare_resume(const Settings& given) {
  const auto environment = io::current_environment();
  const auto settings = launch::with_folders(given, environment);
  const auto provisioner = launch::local_provisioner(settings, environment);
  const auto choices = launch::choose(settings, environment, settings.session);
  const auto plan = provisioner->plan({"s"}, choices);
  const auto command = provisioner->prepare(plan.host);
  io::Store store(settings.state_dir);
  const auto thread = store.threads(store.key_of({"s"})).at(0).id;

  std::optional<BareCodex> codex;
  const auto resume = [&] {
    if (!codex) {
      codex.emplace(command);
      provisioner->adopt(plan.host);
    }
    codex->call(codex::resume_thread(choices, plan.surroundings, thread));
  };
  return median(resume, [&] {
    plan.host.shared ? codex->call(codex::release_thread(thread)) : codex.reset();
  });
}

void measure(std::size_t turns, const std::string& label, SessionSettings chosen) {
  const io::TempDir folder("/var/tmp", "drover-wake-");
  const scripted::ModelServer model({.deltas = 250});
  chosen.cwd = folder.path();
  const Settings settings{
      .state_dir = folder.path() / "state", .session = chosen, .offline_url = model.url()};
  double waking = 0;
  {
    auto session = Engine(settings).open("s");
    for (std::size_t i = 0; i < turns; ++i) session.submit("Go on.").get();
    session.stop().get();
    waking = median([&] { session.wake().get(); }, [&] { session.stop().get(); });
    if (!session.submit("Last.").get().text.starts_with(
            fmt::format("Scripted answer {} ", turns + 1))) {
      throw std::runtime_error("the session woke without its whole history");
    }
  }
  const auto bare = chosen.history == History::journal ? 0 : bare_resume(settings);
  fmt::print("| {} | {} | {:.1f} | {} |\n", label, turns, waking,
             bare > 0 ? fmt::format("{:.1f} ({:.2f}x)", bare, waking / bare) : "");
}

}  // namespace
}  // namespace drover

int main(int count, char** values) try {
  const std::size_t turns = count > 1 ? std::stoul(values[1]) : 50;
  fmt::print("| Session | Turns | Wake, ms | Bare resume, ms |\n|---|--:|--:|--:|\n");
  for (const auto length : {turns, 10 * turns}) {
    drover::measure(length, "Its own process", {});
    drover::measure(length, "A group's running process", {.group = "g"});
    drover::measure(length, "The same, `history = \"journal\"`",
                    {.group = "g", .history = drover::History::journal});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "drover-wake: " << error.what() << '\n';
  return 1;
}
