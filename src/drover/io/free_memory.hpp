#pragma once

#include <filesystem>

namespace drover::io {

/// The bytes that this process and its children could still take without swapping: what the machine
/// has available, or what the limits of its cgroups (version 2) leave, if that is less.
std::size_t free_memory(const std::filesystem::path& root = "/");

}  // namespace drover::io
