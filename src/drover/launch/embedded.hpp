#pragma once

// Programs that the library carries, so that an embedder has nothing else to ship.

#include <string_view>

namespace drover::launch {

/// Built from `sandbox_shim.cpp`.
std::string_view shim_program();

/// Built from `io/keeper.cpp`.
std::string_view keeper_program();

/// Built from `io/outpost.cpp`.
std::string_view outpost_program();

}  // namespace drover::launch
