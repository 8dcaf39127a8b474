#pragma once

#include <drover/messages/tools.hpp>

namespace drover {

/// What some work may use. Tokens are input and output, cached ones included. Time is that in which
/// turns run, added up. Cost is in the currency of the operator's prices.
struct Caps {
  std::optional<std::size_t> tokens{};
  std::optional<std::size_t> steps{};
  std::optional<Duration> time{};
  std::optional<double> cost{};

  bool operator==(const Caps&) const = default;
};

template <class Visit, class... AllCaps>
void cap_fields(const Visit& visit, AllCaps&... x) {
  visit("tokens", x.tokens...);
  visit("steps", x.steps...);
  visit("time", x.time...);
  visit("cost", x.cost...);
}

struct Budget {
  Caps session{};
  Caps turn{};
  Caps batch{};  ///< For all sessions with the same `SessionSettings::batch`.
};

/// What has been used, in the terms of `Caps`.
struct Spend {
  std::int64_t tokens = 0;
  std::int64_t steps = 0;
  Duration time{};
  std::int64_t nanos = 0;  ///< The cost in billionths, which add up exactly.
};

/// For a million tokens.
struct Price {
  double input = 0;
  std::optional<double> cached_input{};  ///< By default that of other input.
  double output = 0;
};

}  // namespace drover
