#pragma once

#include <drover/messages/event.hpp>
#include <drover/messages/settings.hpp>

namespace drover::fleet {

Spend sum_of(const Spend& first, const Spend& second);

/// The greater of each amount.
Spend most_of(const Spend& first, const Spend& second);

/// Null if the operator has given none.
const Price* price_of(const Settings& settings, std::string_view model);

/// One step. Without a price, it has no cost.
Spend step_spend(const std::optional<Usage>& usage, const Price* price);

double cost_of(const Spend& spend);

/// `budget_exceeded`, if `spent` has reached one of `caps`.
std::optional<Error> exceeded(const Caps& caps, const Spend& spent, std::string_view whose);

}  // namespace drover::fleet
