#include <drover/supervisors/spare_demand.hpp>

namespace drover {

void SpareDemand::note(const SpareRecipe& recipe, Time now) {
  expire(now);
  const auto same_process = [&](const Entry& entry) {
    return entry.recipe.without_thread() == recipe.without_thread();
  };
  if (std::ranges::count(seen_, recipe, &Entry::recipe) > 0) {
    earned_.push_front({recipe, now + window});
  } else if (std::ranges::any_of(seen_, same_process)) {
    earned_.push_front({recipe.without_thread(), now + window});
  }
  seen_.push_front({recipe, now + window});
  expire(now);
}

void SpareDemand::forfeit(const SpareRecipe& recipe) {
  const auto found = std::ranges::find(earned_, recipe, &Entry::recipe);
  if (found != earned_.end()) earned_.erase(found);
}

std::vector<SpareRecipe> SpareDemand::wanted(Time now) {
  expire(now);
  std::vector<SpareRecipe> recipes;
  recipes.reserve(earned_.size());
  for (const auto& entry : earned_) recipes.push_back(entry.recipe);
  return recipes;
}

std::optional<SpareDemand::Time> SpareDemand::next_change() const {
  return earned_.empty() ? std::nullopt : std::optional(earned_.back().until);
}

void SpareDemand::expire(Time now) {
  for (auto* entries : {&seen_, &earned_}) {
    while (!entries->empty() && (entries->size() > limits_.spares || entries->back().until <= now))
      entries->pop_back();
  }
}

}  // namespace drover
