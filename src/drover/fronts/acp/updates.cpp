#include <drover/codex/server_requests.hpp>
#include <drover/fronts/acp/updates.hpp>

#include <fmt/core.h>

namespace drover::acp {
namespace {

RawJson chunk(std::string_view kind, const std::string& message, const RawJson& content) {
  return update_of(kind).add("messageId", message).add("content", content).done();
}

RawJson image_block(std::string_view data_url) {
  const auto type = data_url.substr(data_url.find(':') + 1);
  JsonWriter out;
  out.add("type", "image").add("mimeType", type.substr(0, type.find(';')));
  return out.add("data", data_url.substr(data_url.find(',') + 1)).done();
}

RawJson plan_update(const JsonView& plan) {
  std::vector<RawJson> entries;
  for (const auto& step : plan.items()) {
    auto status = step["status"].text();
    if (status != "completed") status = status == "inProgress" ? "in_progress" : "pending";
    JsonWriter entry;
    entry.add("content", step["step"].text()).add("priority", "medium");
    entries.push_back(entry.add("status", status).done());
  }
  return update_of("plan").add("entries", json_array(entries)).done();
}

}  // namespace

std::optional<RawJson> update_for(const Event& event, ToolCalls& tools,
                                  std::int64_t context_window) {
  const auto* native = event.as<Native>();
  // A subagent's too: no call of the reviewer model is hidden.
  if (native != nullptr &&
      (native->method == codex::review_started || native->method == codex::review_completed))
    return review_update(native->params, native->method == codex::review_started);
  if (!event.agent.empty()) return std::nullopt;
  // The id of a text is unique only within its turn.
  const auto delta = [&](std::string_view kind, const auto& piece) {
    return chunk(kind, fmt::format("{}:{}", event.turn.value, piece.id), text_block(piece.text));
  };
  if (const auto* text = event.as<TextDelta>()) return delta("agent_message_chunk", *text);
  if (const auto* text = event.as<ReasoningDelta>()) return delta("agent_thought_chunk", *text);
  if (const auto* call = event.as<ToolCall>()) return tools.begin(*call);
  if (const auto* output = event.as<ToolOutput>()) return tools.add(*output);
  if (const auto* result = event.as<ToolResult>()) return tools.end(*result);
  if (native != nullptr && native->method == "turn/plan/updated")
    return plan_update(JsonView(native->params.text)["plan"]);
  if (const auto* step = event.as<StepFinished>();
      step != nullptr && step->usage && context_window > 0) {
    const auto used = step->usage->input_tokens + step->usage->output_tokens;
    return update_of("usage_update").add("used", used).add("size", context_window).done();
  }
  return std::nullopt;
}

std::vector<RawJson> updates_for(const ChatMessage& message, std::size_t index, ToolCalls& tools) {
  std::vector<RawJson> updates;
  if (message.role == Role::system) return updates;
  const auto* kind = message.role == Role::user ? "user_message_chunk" : "agent_message_chunk";
  const auto id = fmt::format("history:{}", index);
  for (const auto& part : message.content) {
    if (const auto* text = std::get_if<TextPart>(&part)) {
      updates.push_back(chunk(kind, id, text_block(text->text)));
    } else if (const auto* image = std::get_if<ImagePart>(&part)) {
      updates.push_back(chunk(kind, id, image_block(image->url)));
    } else if (const auto* call = std::get_if<ToolCall>(&part)) {
      updates.push_back(tools.begin(*call));
    } else if (auto ended = tools.end(std::get<ToolResult>(part))) {
      updates.push_back(std::move(*ended));
    }
  }
  return updates;
}

RawJson notice_update(const Notice& notice) {
  const bool is_trouble = notice.kind == "warning" || notice.kind == "retry" ||
                          notice.kind == "recovered" || notice.kind == "rebuilt";
  auto out = update_of("notice");
  out.add("severity", is_trouble ? "warning" : "info").add("title", notice.message);
  return out.add("_meta", JsonWriter().add("kind", notice.kind).done()).done();
}

RawJson prompt_result(std::string_view stop_reason, const std::optional<Usage>& usage) {
  JsonWriter out;
  out.add("stopReason", stop_reason);
  if (!usage) return out.done();
  JsonWriter tokens;
  tokens.add("totalTokens", usage->input_tokens + usage->output_tokens)
      .add("inputTokens", usage->input_tokens - usage->cached_input_tokens)
      .add("cachedReadTokens", usage->cached_input_tokens)
      .add("outputTokens", usage->output_tokens)
      .add("thoughtTokens", usage->reasoning_tokens);
  return out.add("usage", tokens.done()).done();
}

}  // namespace drover::acp
