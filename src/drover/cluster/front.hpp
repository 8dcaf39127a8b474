#pragma once

#include <drover/engine/gateway.hpp>

namespace drover::cluster {

/// Connects to NATS, and gives the gateway through which an `Engine` or a `Port` runs its sessions
/// on the cluster's workers. Throws `Failure`.
std::shared_ptr<Gateway> connect(const ClusterSettings& settings);

}  // namespace drover::cluster
