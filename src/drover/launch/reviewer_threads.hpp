#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace drover::launch {

/// The ids of the threads in `home` in which Codex's reviewer has judged calls of the `reviewed`
/// ones. They quote the conversation, and Codex neither deletes them with it nor lists whose they
/// are, so this reads the first line of every rollout file.
std::vector<std::string> reviewer_threads(const std::filesystem::path& home,
                                          const std::set<std::string>& reviewed);

}  // namespace drover::launch
