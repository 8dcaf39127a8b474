#include <drover/codex/requests.hpp>

namespace drover::codex {
namespace {

JsonWriter about(std::string_view thread) {
  JsonWriter params;
  params.add("threadId", thread);
  return params;
}

bool says(const Error& error, std::string_view words) {
  return error.code == ErrorCode::protocol_error && error.message.contains(words);
}

}  // namespace

Request initialize() {
  // These repeat what other notifications say. A turn's diff can also be hundreds of megabytes.
  const RawJson capabilities{R"({"experimentalApi":true,"optOutNotificationMethods":[)"
                             R"("thread/started","thread/status/changed","thread/closed",)"
                             R"("thread/readState/changed","thread/goal/cleared",)"
                             R"("turn/diff/updated","rawResponse/completed",)"
                             R"("remoteControl/status/changed",)"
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

Message untested_warning(std::string_view version) {
  const auto text = "Drover is not tested with Codex version `" + std::string(version) + "`.";
  return {.method = "warning", .body = JsonWriter().add("message", text).done()};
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

RawJson to_json(const Work& work) {
  JsonWriter out;
  out.add("input", work.input).add("output_schema", work.output_schema.value_or(RawJson{}));
  if (work.compaction) out.add("compaction", true);
  return out.done();
}

Work parse_work(const RawJson& stored) {
  const JsonView in(stored.text);
  Work work{.input = in["input"].copy(), .compaction = in["compaction"].is_true()};
  if (in["output_schema"].exists()) work.output_schema = in["output_schema"].copy();
  return work;
}

Request start_turn(std::string_view thread, const Work& work, Sandbox sandbox) {
  auto params = about(thread);
  if (work.compaction) return {"thread/compact/start", params.done()};
  params.add("input", work.input);
  if (work.output_schema) params.add("outputSchema", *work.output_schema);
  if (sandbox == Sandbox::external) {
    params.splice("sandboxPolicy", R"({"type":"externalSandbox","networkAccess":"enabled"})");
  }
  return {"turn/start", params.done()};
}

Request steer_turn(std::string_view thread, std::string_view turn, std::string_view id,
                   const RawJson& input) {
  auto params = about(thread);
  params.add("expectedTurnId", turn).add("clientUserMessageId", id).add("input", input);
  return {"turn/steer", params.done()};
}

Request read_thread(std::string_view thread, bool with_turns) {
  return {"thread/read", about(thread).add("includeTurns", with_turns).done()};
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

Request archive_thread(std::string_view thread) { return {"thread/archive", about(thread).done()}; }

Request unarchive_thread(std::string_view thread) {
  return {"thread/unarchive", about(thread).done()};
}

Request delete_thread(std::string_view thread) { return {"thread/delete", about(thread).done()}; }

bool is_refusal(const Error& error) { return says(error, "Codex refused"); }

bool takes_thread(const Request& request) {
  const auto& method = request.method;
  return method == "thread/resume" || method == "thread/archive" || method == "thread/delete";
}

/// The others are said of a file that is damaged.
bool is_thread_missing(const Error& error) {
  return says(error, "no rollout found") || says(error, "failed to read thread") ||
         says(error, "failed to load rollout") || says(error, "rollout at");
}

bool is_thread_archived(const Error& error) { return says(error, "is archived"); }

bool is_thread_held_elsewhere(const Error& error) {
  return says(error, "already has an active writer") || says(error, "is closing");
}

}  // namespace drover::codex
