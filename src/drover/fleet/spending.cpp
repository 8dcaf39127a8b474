#include <drover/fleet/spending.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace drover::fleet {
namespace {

constexpr double nanos_in_one = 1e9;
constexpr double priced_tokens = 1e6;

/// A count that a provider has made up must not overflow a sum.
constexpr std::int64_t most_tokens = 1'000'000'000;
constexpr double most_nanos = 1e15;

}  // namespace

Spend sum_of(const Spend& first, const Spend& second) {
  return {first.tokens + second.tokens, first.steps + second.steps, first.time + second.time,
          first.nanos + second.nanos};
}

Spend most_of(const Spend& first, const Spend& second) {
  return {std::max(first.tokens, second.tokens), std::max(first.steps, second.steps),
          std::max(first.time, second.time), std::max(first.nanos, second.nanos)};
}

const Price* price_of(const Settings& settings, std::string_view model) {
  auto found = settings.prices.find(model);
  if (found == settings.prices.end()) found = settings.prices.find("*");
  return found != settings.prices.end() ? &found->second : nullptr;
}

Spend step_spend(const std::optional<Usage>& usage, const Price* price) {
  if (!usage) return {.steps = 1};
  const auto input = std::min(usage->input_tokens, most_tokens);
  const auto output = std::min(usage->output_tokens, most_tokens);
  Spend spend{.tokens = input + output, .steps = 1};
  if (price == nullptr) return spend;
  const auto cached = std::min(usage->cached_input_tokens, input);
  const auto cost = static_cast<double>(input - cached) * price->input +
                    static_cast<double>(cached) * price->cached_input.value_or(price->input) +
                    static_cast<double>(output) * price->output;
  spend.nanos = std::llround(std::min(cost * (nanos_in_one / priced_tokens), most_nanos));
  return spend;
}

double cost_of(const Spend& spend) { return static_cast<double>(spend.nanos) / nanos_in_one; }

std::optional<Error> exceeded(const Caps& caps, const Spend& spent, std::string_view whose) {
  const auto error = [&](std::string_view what, auto used, auto cap) {
    return Error{ErrorCode::budget_exceeded,
                 fmt::format("{} has reached its budget of {}: {} of {}", whose, what, used, cap)};
  };
  const auto seconds = [](Duration time) { return std::chrono::duration<double>(time).count(); };
  if (caps.tokens && std::cmp_greater_equal(spent.tokens, *caps.tokens))
    return error("tokens", spent.tokens, *caps.tokens);
  if (caps.steps && std::cmp_greater_equal(spent.steps, *caps.steps))
    return error("steps", spent.steps, *caps.steps);
  if (caps.cost && cost_of(spent) >= *caps.cost) return error("cost", cost_of(spent), *caps.cost);
  if (caps.time && spent.time >= *caps.time)
    return error("seconds", seconds(spent.time), seconds(*caps.time));
  return std::nullopt;
}

}  // namespace drover::fleet
