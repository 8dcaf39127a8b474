#include <drover/launch/embedded_shim.hpp>

asm(".pushsection .rodata\n"
    "drover_shim_begin: .incbin \"" DROVER_SHIM_FILE
    "\"\n"
    "drover_shim_end:\n"
    ".popsection");

// NOLINTBEGIN(modernize-avoid-c-arrays): labels have no size
extern "C" __attribute__((visibility("hidden"))) const char drover_shim_begin[], drover_shim_end[];
// NOLINTEND(modernize-avoid-c-arrays)

namespace drover::launch {

std::string_view shim_program() { return {drover_shim_begin, drover_shim_end}; }

}  // namespace drover::launch
