#pragma once

// What each backend can do. The one table both lists it and refuses the rest.

#include <drover/messages/settings.hpp>

#include <span>

namespace drover {

enum class Feature : std::uint8_t {
  deltas,
  shared_process,
  steering,
  compaction,
  command_approvals,
  mcp_approvals,
  escalations,
  questions,
  dynamic_tools,
  mcp_tools,
  fence_tools,
  no_environment,
};

struct Support {
  Feature feature;
  std::string_view name;
  std::string_view meaning;
  bool on_exec = false;  ///< The app-server has them all.

  bool on(Backend backend) const { return backend == Backend::app_server || on_exec; }
};

std::span<const Support> backend_support();

inline Backend backend_of(const SessionSettings& settings) {
  return settings.backend.value_or(Backend::app_server);
}

/// How host tools reach the model; nothing if there are none.
std::optional<ToolTransport> transport_of(const SessionSettings& settings);

/// Throws `unsupported` unless the session's backend has `feature`.
void require(const SessionSettings& settings, Feature feature);

/// Throws `unsupported` if the settings need something that their backend lacks.
void check_backend(const SessionSettings& settings);

}  // namespace drover
