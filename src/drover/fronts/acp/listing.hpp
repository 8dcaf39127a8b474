#pragma once

#include <drover/fronts/acp/link.hpp>

namespace drover::acp {

/// The ids of ACP's sessions begin so. A client reaches no others in the state folder.
inline constexpr std::string_view session_prefix = "acp-";

/// Answers `session/list` with a page of sessions, the last used first.
void list_sessions(Link& link, const RequestHandle& request);

}  // namespace drover::acp
