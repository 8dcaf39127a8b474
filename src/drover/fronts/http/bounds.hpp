#pragma once

#include <drover/fronts/http/access.hpp>

namespace drover::http {

/// The operator's settings as the server's sessions get them. Throws `invalid_input` if the
/// defaults are themselves out of bounds.
Settings with_server_defaults(Settings settings);

/// Throws `forbidden` unless `caller` may have a session with `asked` laid over `stored`.
void check_bounds(const Settings& settings, const Caller& caller, const SessionSettings& stored,
                  const SessionSettings& asked);

/// The workspace of a session that names none.
std::filesystem::path default_workspace(const Settings& settings, const Caller& caller);

/// Whether a request may choose this endpoint, or a pool that has it.
bool may_use(const Settings& settings, const std::string& endpoint);

}  // namespace drover::http
