#pragma once

#include <drover/messages/settings.hpp>

#include <functional>

namespace drover {

enum class Health : std::uint8_t { ok, warning, failed, unchecked };
constexpr auto names_of(Health /*tag*/) {
  return std::to_array<std::string_view>({"ok", "warning", "failed", "unchecked"});
}

struct Finding {
  Health health = Health::ok;
  std::string message;
  std::string fix{};  ///< Empty unless something is wrong.
};

using FindingCallback = std::function<void(std::string_view check, const Finding&)>;

/// Checks what a session with the default settings needs, and reports each check as it ends:
/// `state`, `codex`, `launchers`, `credentials`, `endpoint`, `sandbox` and `limits`. It downloads
/// nothing, and sends no key anywhere unless `calls_model` adds `model`, which runs one short turn.
void diagnose(const Settings& settings, bool calls_model, const FindingCallback& report);

}  // namespace drover
