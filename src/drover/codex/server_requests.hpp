#pragma once

#include <drover/codex/wire.hpp>
#include <drover/messages/event.hpp>
#include <drover/messages/settings.hpp>

namespace drover::codex {

inline constexpr std::string_view tool_call_method = "item/tool/call";

struct Verdict {
  Response response;
  std::vector<Event::Body> events;
};

/// Answers a request by the default policy: what the sandbox permits runs, and leaving it needs a
/// yes, which nobody is there to give.
Verdict decide(const Message& request, Sandbox sandbox);

/// A well-formed answer to any request, known or not. Only an approval can be allowed.
Response answer(std::string_view method, Decision decision = Decision::deny);

Response tool_response(const ToolAnswer& answer);

}  // namespace drover::codex
