#pragma once

// Where commands may write, there are files that programs of this machine obey later.

#include <drover/launch/launcher.hpp>

namespace drover::launch {

/// Settings that do not exist yet could be planted in `roots`, so their folder is made, to be
/// hidden.
void reserve_settings_dir(const Environment& environment,
                          const std::set<std::filesystem::path>& roots);

/// Makes read-only what tells git to run a program, in each of the cell's folders.
void guard_git(Cell& cell);

/// Adds the folders above each read-only or hidden path. As mount points, they cannot be renamed.
void pin_parents(Cell& cell);

/// The file that a variable names, for the cell to show. Nothing if the name lies in the cell's
/// folders, where a command may have made it a link to any other file.
std::optional<std::filesystem::path> file_to_show(const Cell& cell, std::string_view name);

}  // namespace drover::launch
