#pragma once

#include <drover/io/files.hpp>

#include <functional>

namespace drover::batch {

/// One line or row.
inline constexpr std::size_t max_task_bytes = 64U << 20U;

/// Gets each task as JSON, with the line that it starts on. It may throw `Failure`.
using TaskSink = std::function<void(std::size_t line, std::string_view json)>;

/// Reads JSON Lines or CSV, whichever `input` holds, and keeps none of it. Then throws
/// `invalid_input` with a line of text for each mistake, the sink's included; it stops at ten.
void read_task_file(const io::File& input, const TaskSink& sink);

}  // namespace drover::batch
