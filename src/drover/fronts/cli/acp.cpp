#include <drover/fronts/acp/agent.hpp>
#include <drover/fronts/acp/codex_home.hpp>
#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/io/log.hpp>

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace drover::cli {
namespace {

acp::Presets presets_from(const Setup& setup, const CommonOptions& common,
                          const AcpOptions& options) {
  acp::Presets presets{setup.settings(), setup.given()};
  if (options.codex_home) {
    if (common.values.contains("endpoints.default.url") && !presets.given.endpoint)
      presets.given.endpoint = default_endpoint;
    if (const auto unused = acp::read_codex_home(*options.codex_home, presets); !unused.empty())
      io::log_info(fmt::format("--codex-home: these have no effect: {}", fmt::join(unused, ", ")));
  }
  // codex-acp's variable, which platforms set already.
  const auto initial_mode = variable("INITIAL_AGENT_MODE");
  if (options.mode) {
    presets.mode = acp::read_mode(*options.mode);
  } else if (!initial_mode.empty() && !setup.given().sandbox) {
    presets.mode = acp::read_mode(initial_mode);
  }
  if (options.approval_policy) presets.policy = acp::read_policy(*options.approval_policy);
  return presets;
}

/// Tells the main thread that its engine is to stop.
class Stops {
 public:
  void for_good() {
    const std::lock_guard lock(mutex_);
    ended_ = true;
    changed_.notify_one();
  }

  void for_key(std::string key) {
    const std::lock_guard lock(mutex_);
    key_ = std::move(key);
    changed_.notify_one();
  }

  /// Gives the key for another engine, if there is to be one.
  std::optional<std::string> wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return ended_ || key_; });
    return std::exchange(key_, std::nullopt);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<std::string> key_;
  bool ended_ = false;
};

}  // namespace

int serve_acp(const CommonOptions& common, const AcpOptions& options) {
  // Else the next file to be opened would take its number.
  if (fcntl(STDIN_FILENO, F_GETFD) < 0 || fcntl(STDOUT_FILENO, F_GETFD) < 0)
    throw Failure(ErrorCode::invalid_input, "ACP needs stdin and stdout, and one is closed");
  // A client that does not read stderr must not hold up the loop.
  io::log_for_machines();
  const Setup setup(common);
  const auto presets = presets_from(setup, common, options);

  Stops stops;
  const Interrupts interrupts([&] { stops.for_good(); });
  io::Loop loop;
  acp::Wire wire(loop);
  acp::Agent agent(loop, wire, presets, [&](std::string key) { stops.for_key(std::move(key)); });

  auto served = attempt([&] {
    for (bool first = true;; first = false) {
      Port port(loop, presets.settings, agent);
      loop.call([&] {
        agent.attach(&port);
        if (!first) return;
        wire.start([&](auto piece, auto line) { agent.receive(piece, line); },
                   [&] { stops.for_good(); });
      });
      const auto key = stops.wait();
      port.stop(Port::Unfinished::interrupt);
      loop.call([&] {
        agent.attach(nullptr);
        // An engine reads its keys when it starts. Until then only this thread reads variables.
        // NOLINTNEXTLINE(concurrency-mt-unsafe)
        if (key) setenv(presets.key_variable().c_str(), key->c_str(), 1);
      });
      if (!key) return Done{};
    }
  });
  loop.post([&] { wire.finish(); });
  loop.join();
  io::flush_log();
  served.value();
  return interrupts.status_or(exit_ok);
}

}  // namespace drover::cli
