#pragma once

#include <drover/batch/task_queue.hpp>
#include <drover/io/files.hpp>

namespace drover::batch {

/// Opens a results file for appending, locked against a second batch.
///
/// The lines of completed, unchanged tasks stay, and those tasks leave `queue`. The lines of tasks
/// that will run again go. Those of tasks that the batch no longer has stay too: they were paid
/// for. A file that holds anything but results is refused untouched, with `invalid_input`.
io::File open_results(const std::filesystem::path& path, TaskQueue& queue);

}  // namespace drover::batch
