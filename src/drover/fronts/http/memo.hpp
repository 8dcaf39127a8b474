#pragma once

#include <drover/fronts/http/access.hpp>
#include <drover/messages/session_info.hpp>

namespace drover::http {

// The journal keeps no `tools`, `env`, `config` or `mcp_servers`, yet the server must have them
// after a restart. So they go into the session's memo, the last three sealed under the caller's
// token.

/// Whether `body` is that of the request that created the session, whatever the order of its keys.
bool was_created_by(const SessionInfo& session, const RawJson& body);

/// What to give the engine for `body`, the settings of a request, laid over those of `earlier`.
/// Throws `invalid_input`, `forbidden`, or `conflict` if the memo is sealed under another token.
SessionSettings requested_settings(const Settings& settings, const Caller& caller,
                                   const SessionId& session, const SessionInfo* earlier,
                                   const RawJson& body);

}  // namespace drover::http
