#pragma once

#include <drover/codex/thread_config.hpp>
#include <drover/messages/policy.hpp>

#include <list>

namespace drover::codex {

inline constexpr std::string_view tool_call_method = "item/tool/call";

/// These notifications surround each call of Codex's reviewer model.
inline constexpr std::string_view review_started = "item/autoApprovalReview/started";
inline constexpr std::string_view review_completed = "item/autoApprovalReview/completed";

/// Works out what Codex asks leave for. A request for a patch or an MCP call leaves that to the
/// item before it, so this follows the items of a thread and its subagents.
class RequestReader {
 public:
  void observe(const Message& notification);

  /// Nothing unless the request is for the gate. A patch's parts are its paths.
  std::optional<Subject> read(const Message& request, const Choices& choices);

 private:
  struct Item {
    std::string agent;
    RawJson json;
  };

  std::optional<RawJson> take(const std::string& agent,
                              const std::function<bool(const JsonView&)>& fits);
  std::optional<Subject> read_mcp_call(const Message& request, const Choices& choices);

  std::list<Item> open_;
};

/// The request and the decision in the params of `review_completed`.
std::vector<Event::Body> review_events(const JsonView& review);

/// A well-formed answer to any request, known or not. `content` answers a form.
Response answer(std::string_view method, Decision decision = Decision::deny,
                const RawJson& content = {"{}"});

Response tool_response(const ToolAnswer& answer);

/// Whether an item is the call of a host tool, on either transport.
bool is_host_call(const JsonView& item);

}  // namespace drover::codex
