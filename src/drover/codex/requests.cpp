#include <drover/codex/requests.hpp>

#include <fmt/core.h>

namespace drover::codex {
namespace {

JsonWriter about(std::string_view thread) {
  JsonWriter params;
  params.add("threadId", thread);
  return params;
}

bool says(const Error& error, std::string_view words) {
  return error.code == ErrorCode::protocol_error && error.message.find(words) != std::string::npos;
}

}  // namespace

Request initialize() {
  // These repeat what other notifications say. A turn's diff can also be hundreds of megabytes.
  const RawJson capabilities{R"({"experimentalApi":true,"optOutNotificationMethods":[)"
                             R"("thread/started","thread/status/changed","thread/closed",)"
                             R"("thread/readState/changed","thread/goal/cleared",)"
                             R"("turn/diff/updated","rawResponse/completed",)"
                             R"("account/rateLimits/updated","remoteControl/status/changed",)"
                             R"("serverRequest/resolved","item/reasoning/summaryPartAdded"]})"};
  const auto client = JsonWriter().add("name", "drover").add("version", DROVER_VERSION).done();
  return {"initialize",
          JsonWriter().add("clientInfo", client).add("capabilities", capabilities).done()};
}

std::string version_of(const RawJson& initialized) {
  const auto agent = JsonView(initialized.text)["userAgent"].text();
  const auto slash = agent.find('/');
  if (slash == std::string::npos) return {};
  return agent.substr(slash + 1, agent.find(' ', slash) - slash - 1);
}

RawJson input_items(const Prompt& prompt) {
  std::vector<RawJson> items;
  items.reserve(prompt.images.size() + 1);
  for (const auto& image : prompt.images) {
    items.push_back(JsonWriter().add("type", "image").add("url", data_url(image)).done());
  }
  if (!prompt.text.empty()) {
    items.push_back(JsonWriter().add("type", "text").add("text", prompt.text).done());
  }
  return json_array(items);
}

Request start_turn(std::string_view thread, const Prompt& prompt, Sandbox sandbox) {
  auto params = about(thread);
  params.add("input", input_items(prompt));
  if (prompt.output_schema) params.add("outputSchema", *prompt.output_schema);
  if (sandbox == Sandbox::external) {
    params.splice("sandboxPolicy", R"({"type":"externalSandbox","networkAccess":"enabled"})");
  }
  return {"turn/start", params.done()};
}

Request interrupt_turn(std::string_view thread, std::string_view turn) {
  return {"turn/interrupt", about(thread).add("turnId", turn).done()};
}

Request end_commands(std::string_view thread) {
  return {"thread/backgroundTerminals/clean", about(thread).done()};
}

Request release_thread(std::string_view thread) {
  return {"thread/unsubscribe", about(thread).done()};
}

Request inject_items(std::string_view thread, const std::vector<RawJson>& items) {
  return {"thread/inject_items", about(thread).add("items", json_array(items)).done()};
}

RawJson instructions_item(std::string_view instructions) {
  const auto text = fmt::format(
      "These replace the earlier developer instructions and AGENTS.md instructions.\n\n{}",
      instructions.empty() ? "There are none now." : instructions);
  const auto part = JsonWriter().add("type", "input_text").add("text", text).done();
  JsonWriter item;
  item.add("type", "message").add("role", "developer").add("content", json_array({part}));
  return item.done();
}

bool is_thread_missing(const Error& error) { return says(error, "no rollout found"); }

bool is_thread_held_elsewhere(const Error& error) {
  return says(error, "already has an active writer") || says(error, "is closing");
}

}  // namespace drover::codex
