#pragma once

#include <drover/messages/event.hpp>

namespace drover {

/// One window of an account's usage limit, as its provider last reported it.
struct QuotaWindow {
  std::string name;
  std::int64_t used_percent = 0;
  std::optional<std::int64_t> minutes{};
  std::optional<Event::Time> resets{};
};

enum class EndpointState : std::uint8_t { open, limited, paused, down };
constexpr auto names_of(EndpointState /*tag*/) {
  return std::to_array<std::string_view>({"open", "limited", "paused", "down"});
}

struct EndpointInfo {
  std::string name;
  EndpointState state = EndpointState::open;
  std::size_t running = 0;
  std::size_t waiting = 0;  ///< Turns that may go to it. One that waits for a pool counts for each.
  std::size_t refusals = 0;                  ///< Since the engine started.
  std::optional<Error> reason{};             ///< Why it is paused or down.
  std::optional<Event::Time> resets{};       ///< When the provider says that the pause ends.
  std::optional<std::size_t> concurrency{};  ///< The turns at once that it has been found to take.
  std::optional<double> turns_per_second{};  ///< Likewise.
  std::vector<QuotaWindow> quota{};
};

RawJson to_json(const EndpointInfo& endpoint);

}  // namespace drover
