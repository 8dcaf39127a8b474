#pragma once

#include <drover/codex/thread_config.hpp>
#include <drover/messages/secrets.hpp>

namespace drover::launch {

/// Settles a session's settings, and refuses what cannot work before any process starts.
/// `session` is already layered over the operator's defaults.
codex::Choices choose(const Settings& settings, const Environment& environment,
                      SessionSettings session, Secrets secrets = {});

/// The keys of every endpoint, wherever they are given.
Secrets find_secrets(const Settings& settings, const Environment& environment);

}  // namespace drover::launch
