#pragma once

#include <drover/launch/provisioner.hpp>

#include <stop_token>

namespace drover::launch {

/// One whose calls fail instead of waiting for a launcher, once `closing` is requested.
std::unique_ptr<Provisioner> local_provisioner(Settings settings, Environment environment,
                                               std::stop_token closing);

}  // namespace drover::launch
