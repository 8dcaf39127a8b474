#pragma once

#include <compare>
#include <string>

namespace drover {

/// A name that cannot be mistaken for one of another kind. Empty means none.
template <class Kind>
struct Id {
  std::string value;

  bool empty() const { return value.empty(); }
  friend auto operator<=>(const Id&, const Id&) = default;
};

using SessionId = Id<struct SessionKind>;

/// Unique within its session.
using TurnId = Id<struct TurnKind>;

}  // namespace drover
