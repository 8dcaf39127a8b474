#pragma once

// New sessions that begin with a conversation.

#include <drover/codex/history_items.hpp>
#include <drover/io/store.hpp>
#include <drover/messages/secrets.hpp>
#include <drover/messages/settings.hpp>

namespace drover::history {

struct Beginning {
  RawJson settings;
  std::vector<RawJson> messages;
  codex::Items items;
  std::string issuer{};
};

/// Throws `invalid_input` or `unsupported`.
Beginning imported(const Transcript& transcript, RawJson settings);

/// `session` through `turn`, or through its last finished one. Throws `not_found` or `conflict`.
Beginning forked(io::Store& store, const Settings& settings, const SessionId& session, TurnId turn);

void redact(Beginning& beginning, const Secrets& secrets);

/// Throws `conflict` if the session exists.
void create_session(io::Store& store, const SessionId& session, const Beginning& beginning);

}  // namespace drover::history
