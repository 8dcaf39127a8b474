#include <drover/messages/text.hpp>
#include <drover/scripted/script.hpp>

#include <fmt/core.h>

namespace drover::scripted {
namespace {

constexpr std::string_view script_prefix = "script:";
constexpr std::string_view compaction_prefix = "You are performing a CONTEXT CHECKPOINT COMPACTION";
constexpr std::string_view results_prefix = "```tool_result";
constexpr std::string_view record_ending = "</earlier_conversation>\n\n";
constexpr std::size_t max_example_depth = 16;

bool is_codexs_own(std::string_view text) {
  return text.starts_with("<environment_context>") || text.starts_with("<turn_aborted>");
}

/// What a request's history says.
struct Conversation {
  explicit Conversation(const JsonView& request) {
    bool after_output = false;
    for (const auto& item : request["input"].items()) {
      const auto role = item["role"].text();
      const auto type = item["type"].text();
      if (role == "assistant") ++answers;
      if (role == "developer" && tool_steps > 0 && item.raw().contains("the same calls again"))
        --tool_steps;
      wants_opaque_summary = type == "compaction_trigger";
      const bool is_output = type.ends_with("_call_output");
      if (!std::exchange(after_output, is_output) && is_output) ++tool_steps;
      // A subagent's prompt is a message from its parent; a parent's from a subagent is none.
      if (role == "user" || (type == "agent_message" && item["recipient"].text() != "/root")) {
        const auto parts = item["content"].items();
        // Codex writes some messages of its own, between tags.
        if (parts.empty() || is_codexs_own(parts.back()["text"].text())) continue;
        take_prompt(parts.back()["text"].text() + parts.back()["encrypted_content"].text());
      } else if (is_output) {
        tool_output = item["output"].text();
        for (const auto& part : item["output"].items()) *tool_output += part["text"].text();
      }
    }
  }

  void take_prompt(std::string text) {
    if (text.starts_with(results_prefix)) {
      tool_output = std::move(text);
      ++tool_steps;
      return;
    }
    // `codex exec` is given a history before the prompt.
    if (const auto end = text.find(record_ending); end != std::string::npos) {
      constexpr std::string_view answer = "\n{\"role\":\"assistant\"";
      for (auto at = text.find(answer); at < end; at = text.find(answer, at + 1)) ++answers;
      text.erase(0, end + record_ending.size());
    }
    prompt = std::move(text);
    tool_output.reset();
    tool_steps = 0;
  }

  std::size_t answers = 0;
  std::string prompt;
  std::optional<std::string> tool_output;
  std::size_t tool_steps = 0;  ///< Since the prompt.
  bool wants_opaque_summary = false;
};

/// The least value that a plain schema allows.
RawJson example_of(const JsonView& schema, std::size_t depth = 0) {
  if (schema["const"].exists()) return schema["const"].copy();
  if (const auto choices = schema["enum"].items(); !choices.empty()) return choices.front().copy();
  const auto type = schema["type"].text();
  if (type == "string") return json_string("scripted");
  if (type == "integer" || type == "number")
    return schema["minimum"].exists() ? schema["minimum"].copy() : RawJson{"0"};
  if (type == "boolean") return {"true"};
  if (type == "array") return {"[]"};
  if (type != "object" || depth > max_example_depth) return {};
  JsonWriter object;
  const auto properties = schema["properties"];
  for (const auto& [name, part] : properties.members())
    object.add(name, example_of(JsonView(part), depth + 1));
  return object.done();
}

/// What Codex's reviewer is asked about now.
std::string reviewed_action(const JsonView& request) {
  const auto input = request["input"].raw();
  return std::string(input.substr(std::min(input.rfind("APPROVAL REQUEST START"), input.size())));
}

std::string verdict(bool allows) {
  JsonWriter out;
  out.add("outcome", allows ? "allow" : "deny").add("risk_level", allows ? "low" : "high");
  return out.add("rationale", "Scripted review.").done().text;
}

/// One response, as server-sent events.
class Response {
 public:
  explicit Response(std::size_t number) : number_(number) {}

  void message(const std::vector<std::string>& pieces, std::string_view phase = {}) {
    const auto id = next_id("msg");
    const auto item = [&](const std::vector<RawJson>& content) {
      auto out = typed("message");
      out.add("role", "assistant").add("id", id).add("content", json_array(content));
      if (!phase.empty()) out.add("phase", phase);
      return out.done();
    };
    send(typed("response.output_item.added").add("item", item({})));
    std::string text;
    for (const auto& piece : pieces) {
      send(typed("response.output_text.delta").add("item_id", id).add("delta", piece));
      text += piece;
    }
    last_item_ = body_.size();
    finish(item({typed("output_text").add("text", text).done()}));
  }

  void reasoning(const std::string& text) {
    const auto id = next_id("rs");
    const auto item = [&](const std::vector<RawJson>& summary) {
      return typed("reasoning")
          .add("id", id)
          .add("summary", json_array(summary))
          .add("encrypted_content", "private")
          .done();
    };
    send(typed("response.output_item.added").add("item", item({})));
    send(typed("response.reasoning_summary_text.delta").add("summary_index", 0).add("delta", text));
    finish(item({typed("summary_text").add("text", text).done()}));
  }

  void call(std::string_view name, const RawJson& arguments, const JsonView& space = {}) {
    auto item = typed("function_call");
    item.add("call_id", next_id("call")).add("name", name).add("arguments", arguments.text);
    if (space.exists()) item.add("namespace", space.copy());
    finish(item.done());
  }

  void custom_call(std::string_view name, std::string_view text) {
    auto item = typed("custom_tool_call");
    finish(item.add("call_id", next_id("call")).add("name", name).add("input", text).done());
  }

  void search(std::string_view query) {
    auto item = typed("web_search_call");
    item.add("id", next_id("ws")).add("status", "completed");
    const auto whole = item.add("action", typed("search").add("query", query).done()).done();
    send(typed("response.output_item.added").add("item", whole));
    finish(whole);
  }

  HttpReply complete(bool with_usage) {
    JsonWriter response;
    response.add("id", next_id("resp"));
    if (with_usage) {
      response.splice("usage",
                      R"({"input_tokens":100,"input_tokens_details":{"cached_tokens":40},)"
                      R"("output_tokens":10,"output_tokens_details":{"reasoning_tokens":3},)"
                      R"("total_tokens":110})");
    }
    send(typed("response.completed").add("response", response.done()));
    return {.body = std::move(body_)};
  }

  void opaque_summary() {
    finish(typed("compaction").add("encrypted_content", next_id("opaque")).done());
  }

  /// Breaks off before the last message is complete.
  HttpReply cut(HttpReply::Ending ending) {
    return {.body = body_.substr(0, last_item_), .ending = ending};
  }

 private:
  static JsonWriter typed(std::string_view type) {
    JsonWriter out;
    out.add("type", type);
    return out;
  }

  std::string next_id(std::string_view kind) {
    return fmt::format("{}_{}_{}", kind, number_, ++items_);
  }
  void finish(const RawJson& item) { send(typed("response.output_item.done").add("item", item)); }
  void send(JsonWriter& event) { body_.append("data: ").append(event.done().text).append("\n\n"); }

  std::size_t number_;
  std::size_t items_ = 0;
  std::size_t last_item_ = std::string::npos;
  std::string body_;
};

/// A message that calls a host tool, in deltas that split its markers.
std::vector<std::string> fenced(const JsonView& step) {
  JsonWriter call;
  call.add("name", step["fence"].text());
  if (step["arguments"].exists()) call.add("arguments", step["arguments"].copy());
  const auto text = call.done().text;
  std::vector<std::string> pieces{"Calling.\n"};
  for (auto left = step["calls"].integer().value_or(1); left > 0; --left)
    pieces.insert(pieces.end(), {"`", "``tool", "_call\n", text, "\n``", "`\n"});
  return pieces;
}

HttpReply perform(const JsonView& step, Response response, bool hangs) {
  if (const auto status = step["status"].integer()) {
    const auto body = step["body"];
    return {static_cast<int>(*status), body.is_string() ? body.text() : std::string(body.raw())};
  }
  if (hangs && !step["say"].exists()) return {.ending = HttpReply::Ending::never};
  if (step["think"].exists()) response.reasoning(step["think"].text());
  if (step["search"].exists()) response.search(step["search"].text());
  if (step["comment"].exists()) response.message({step["comment"].text()}, "commentary");
  if (step["say"].exists()) {
    const auto times = static_cast<std::size_t>(step["times"].integer().value_or(1));
    response.message(std::vector(times, step["say"].text()));
  }
  if (step["fence"].exists()) response.message(fenced(step));
  if (step["run"].exists())
    response.call("exec_command", JsonWriter().add("cmd", step["run"].text()).done());
  if (step["patch"].exists()) response.custom_call("apply_patch", step["patch"].text());
  if (step["code"].exists()) response.custom_call("exec", step["code"].text());
  for (auto left = step["call"].exists() ? step["calls"].integer().value_or(1) : 0; left > 0;
       --left)
    response.call(step["call"].text(), step["arguments"].copy(), step["namespace"]);
  if (hangs) return response.cut(HttpReply::Ending::stalled);
  return step["cut"].is_true() ? response.cut(HttpReply::Ending::cut)
                               : response.complete(step["usage"].raw() != "false");
}

}  // namespace

std::vector<std::string> answer_pieces(std::size_t number, std::string_view prompt,
                                       std::size_t deltas) {
  std::vector<std::string> pieces(std::max<std::size_t>(deltas, 1), " tok");
  pieces.front() = fmt::format("Scripted answer {} to: {}", number, prompt);
  return pieces;
}

std::vector<JsonView> steps_of(std::string_view prompt) {
  if (!prompt.starts_with(script_prefix)) return {};
  return JsonView(trim(prompt.substr(script_prefix.size()))).items();
}

HttpReply Model::answer(std::string_view request_body) {
  const JsonView request(request_body);
  const Conversation conversation(request);
  Response response(++responses_);
  if (conversation.wants_opaque_summary) {
    response.opaque_summary();
  } else if (request["client_metadata"]["x-openai-subagent"].text() == "guardian") {
    const auto action = reviewed_action(request);
    if (action.contains("puzzling")) return {.ending = HttpReply::Ending::never};
    response.message({verdict(!action.contains("risky"))});
  } else if (conversation.prompt.starts_with(compaction_prefix)) {
    response.message({fmt::format("Scripted summary of {} answers.", conversation.answers)});
  } else if (const auto steps = steps_of(conversation.prompt); !steps.empty()) {
    // A turn that goes on after a crash has a new id, and begins behind the steps in its history.
    const auto metadata = request["client_metadata"];
    const auto turn = metadata["thread_id"].text() + metadata["turn_id"].text();
    const auto index = next_step_.try_emplace(turn, conversation.tool_steps).first->second++;
    // A failure at the end of a script meets every retry.
    if (index < steps.size() || !conversation.tool_output || steps.back()["status"].exists()) {
      const auto& step = steps[std::min(index, steps.size() - 1)];
      const bool hangs = step["hang"].is_true() ||
                         (step["hang"].text() == "once" && hung_.emplace(step.raw()).second);
      return perform(step, std::move(response), hangs);
    }
    response.message({*conversation.tool_output});
  } else if (const auto schema = request["text"]["format"]["schema"]; schema.exists()) {
    response.message({example_of(schema).text});
  } else {
    response.message(answer_pieces(conversation.answers + 1, conversation.prompt, deltas_));
  }
  return response.complete(true);
}

}  // namespace drover::scripted
