#include <drover/launch/embedded.hpp>

// clang-format off
asm(".pushsection .rodata\n"
    "drover_shim_begin: .incbin \"" DROVER_HELPER_DIR "/drover_shim\"\n"
    "drover_keeper_begin: .incbin \"" DROVER_HELPER_DIR "/drover_keeper\"\n"
    "drover_outpost_begin: .incbin \"" DROVER_HELPER_DIR "/drover_outpost\"\n"
    "drover_outpost_end:\n"
    ".popsection");
// clang-format on

// NOLINTBEGIN(modernize-avoid-c-arrays): labels have no size
extern "C" __attribute__((visibility("hidden"))) const char drover_shim_begin[],
    drover_keeper_begin[], drover_outpost_begin[], drover_outpost_end[];
// NOLINTEND(modernize-avoid-c-arrays)

namespace drover::launch {

std::string_view shim_program() { return {drover_shim_begin, drover_keeper_begin}; }
std::string_view keeper_program() { return {drover_keeper_begin, drover_outpost_begin}; }
std::string_view outpost_program() { return {drover_outpost_begin, drover_outpost_end}; }

}  // namespace drover::launch
