#include <drover/batch/figures.hpp>

#include <fmt/core.h>

namespace drover::batch {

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

std::string short_cost(double cost) { return fmt::format("{:.{}f}", cost, cost < 1 ? 4 : 2); }

}  // namespace drover::batch
