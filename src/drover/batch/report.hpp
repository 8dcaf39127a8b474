#pragma once

#include <drover/batch/task_queue.hpp>

#include <filesystem>

namespace drover::batch {

/// Writes one HTML page that needs nothing else, on all of `tasks` and the results kept with them.
void write_report(const std::filesystem::path& file, std::string_view title, TaskQueue& tasks);

}  // namespace drover::batch
