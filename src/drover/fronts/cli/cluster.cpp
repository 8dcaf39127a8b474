// All that the program knows of the cluster, which a build may leave out.

#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>

#ifdef DROVER_CLUSTER
#include <drover/cluster/front.hpp>
#include <drover/cluster/warden.hpp>
#include <drover/cluster/worker.hpp>
#include <drover/io/log.hpp>

#include <fmt/core.h>
#endif

namespace drover::cli {

#ifdef DROVER_CLUSTER

std::shared_ptr<Gateway> gateway_for(const Settings& settings) {
  return settings.cluster.url.empty() ? nullptr : cluster::connect(settings.cluster);
}

int work(const CommonOptions& common, std::size_t concurrency) {
  return cluster::keep_running([&] {
    io::log_for_machines();
    const Setup setup(common);
    if (setup.settings().cluster.url.empty())
      throw Failure(ErrorCode::invalid_input, "a worker needs --nats URL, or `cluster.url`");
    std::promise<void> signalled;
    std::optional<cluster::Worker> worker(std::in_place, setup.settings(), concurrency);
    const Interrupts interrupts([&] { signalled.set_value(); });
    // Nobody need be reading any more by the time that a worker starts anew.
    attempt([&] { return print(fmt::format("worker {} is ready\n", worker->name())), Done{}; });
    signalled.get_future().wait();
    io::log_info("draining");
    worker->drain();
    worker.reset();
    io::flush_log();
    return interrupts.service_status();
  });
}

#else

std::shared_ptr<Gateway> gateway_for(const Settings& settings) {
  return settings.cluster.url.empty() ? nullptr : (work({}, 0), nullptr);
}

int work(const CommonOptions& /*common*/, std::size_t /*concurrency*/) {
  throw Failure(ErrorCode::unsupported,
                "this Drover was built without the cluster; it needs -DDROVER_CLUSTER=ON");
}

#endif

}  // namespace drover::cli
