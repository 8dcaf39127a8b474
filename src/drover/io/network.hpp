#pragma once

// Both probes block, and send nothing beyond the handshake.

#include <drover/io/url.hpp>
#include <drover/messages/settings.hpp>

namespace drover::io {

bool accepts_connections(const Url& url, Duration deadline);

/// The root in `bundle` that vouches for the server under its name, as PEM. Nothing if the server
/// cannot be reached or verified.
std::optional<std::string> verified_root(const Url& url, const std::filesystem::path& bundle,
                                         Duration deadline);

/// The file in which OpenSSL expects the system's roots.
std::filesystem::path system_ca_bundle();

}  // namespace drover::io
