#pragma once

#include <string_view>

namespace drover::launch {

/// The program built from `sandbox_shim.cpp`. The library carries it, so that an embedder has
/// nothing else to ship.
std::string_view shim_program();

}  // namespace drover::launch
