#pragma once

#include <drover/codex/wire.hpp>

namespace drover::codex {

/// Has the reviewer model decide for a thread that is open. Were this among the settings that open
/// it, Codex 0.177 would start a reviewer at once, at 0.4 MiB for each session, needed or not.
inline Request enlist_reviewer(std::string_view thread) {
  return {"thread/settings/update",
          JsonWriter().add("threadId", thread).add("approvalsReviewer", "auto_review").done()};
}

}  // namespace drover::codex
