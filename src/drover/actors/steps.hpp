#pragma once

#include <drover/messages/error.hpp>

namespace drover {

/// For an actor whose work is a chain of steps, any of which may fail. `Derived` has
/// `give_up(const Error&)`.
template <class Derived>
class Steps {
 protected:
  /// A handler for a `Result` that goes on to `step` with its value, or gives up with its error.
  template <class Step>
  struct Next {
    Derived* owner;
    Step step;

    template <class T>
    void operator()(Result<T> result) const {
      result.ok() ? step(result.value()) : owner->give_up(result.error());
    }
  };

  template <class Step>
  Next<Step> next(Step step) {
    return {static_cast<Derived*>(this), std::move(step)};
  }

 private:
  Steps() = default;
  friend Derived;
};

}  // namespace drover
