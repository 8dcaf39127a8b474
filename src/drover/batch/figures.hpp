#pragma once

// Numbers as people read them.

#include <chrono>
#include <string>

namespace drover::batch {

using Seconds = std::chrono::duration<double>;

std::string short_count(std::int64_t count);
std::string short_time(Seconds time);

/// With no currency, which is that of the operator's prices.
std::string short_cost(double cost);

}  // namespace drover::batch
