#pragma once

#include <drover/io/files.hpp>

namespace drover::io {

/// A file on no disk, which no child inherits. `link` leads to it for as long as it is open.
File link_memory_file(const std::filesystem::path& link, std::string_view content);

/// False where this process has closed its memory to the programs that it starts.
bool children_read_memory_files();

}  // namespace drover::io
