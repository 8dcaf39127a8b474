#pragma once

#include <drover/fronts/http/access.hpp>
#include <drover/messages/session_info.hpp>

namespace drover::http {

// The journal keeps no `tools`, `env`, `config` or `mcp_servers`, yet the server must have them
// after a restart. So they go into the session's memo, the last three sealed under the caller's
// token.

/// The same for equal JSON, whatever the order of its keys.
std::string fingerprint(const RawJson& body);

/// That of the request that created the session, if one did.
std::string creation_fingerprint(const SessionInfo& session);

/// What to give the engine for `body`, the settings of a request, laid over those of `earlier`.
/// Throws `invalid_input`, `forbidden`, or `conflict` if the memo is sealed under another token.
SessionSettings requested_settings(const Settings& settings, const Caller& caller,
                                   const SessionInfo* earlier, const RawJson& body);

}  // namespace drover::http
