#pragma once

#include <functional>

namespace drover::io {

using Job = std::function<void()>;

/// Runs a job later, somewhere. It may be called from any thread.
using Executor = std::function<void(Job)>;

}  // namespace drover::io
