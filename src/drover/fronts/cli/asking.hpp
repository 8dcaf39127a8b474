#pragma once

#include <drover/messages/event.hpp>

#include <atomic>

namespace drover::cli {

/// Whether a person can be asked.
bool is_attended();

/// Shows what is asked for, and reads a yes or no from the terminal. No, once `give_up` is set.
Decision ask(const ApprovalRequested& request, const std::atomic<bool>& give_up);

}  // namespace drover::cli
