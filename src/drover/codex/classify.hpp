#pragma once

#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>

namespace drover::codex {

/// The error of a failed turn, from its `codexErrorInfo`. Where that says only `other`, a
/// provider's JSON error body may give the code; prose never does.
Error classify(const JsonView& turn_error);

}  // namespace drover::codex
