#pragma once

#include <drover/messages/event.hpp>

namespace drover::codex {

/// Turns a thread's running totals, which repeat and return on resume, into what is new.
class UsageMeter {
 public:
  /// Nothing if the update adds no tokens.
  std::optional<Usage> read(const JsonView& token_usage);

 private:
  std::optional<Usage> total_;
};

}  // namespace drover::codex
