#pragma once

namespace drover::codex {

/// With hidden paths, Codex widens only the files of an escalated command's sandbox. If this is in
/// the command's environment, the sandbox shim adds the network.
inline constexpr const char* escalated_network_variable = "DROVER_ESCALATED_NETWORK";

}  // namespace drover::codex
