#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace drover {

/// An enum whose `names_of` overload lists its public names in declaration order.
template <class E>
concept Named = requires(E value) { names_of(value); };

template <Named E>
constexpr std::string_view name_of(E value) {
  return names_of(value).at(static_cast<std::size_t>(value));
}

template <Named E>
constexpr std::optional<E> from_name(std::string_view name) {
  const auto names = names_of(E{});
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names.at(i) == name) return static_cast<E>(i);
  }
  return std::nullopt;
}

}  // namespace drover
