#include <drover/codex/exec_reader.hpp>
#include <drover/codex/tool_items.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace drover::codex {
namespace {

constexpr std::size_t excerpt_bytes = 200;

std::string camel_case(std::string_view name) {
  std::string result;
  bool raise = false;
  for (const char c : name) {
    if (c != '_')
      result += raise ? static_cast<char>(std::toupper(static_cast<unsigned char>(c))) : c;
    raise = c == '_';
  }
  return result;
}

/// Only its own keys: what lies deeper belongs to the model or a tool.
RawJson with_camel_keys(const JsonView& object) {
  if (!object.is_object()) return object.copy();
  JsonWriter out;
  for (const auto& [key, value] : object.members()) out.splice(camel_case(key), value);
  return out.done();
}

RawJson changes_of(const JsonView& changes) {
  std::vector<RawJson> list;
  for (const auto& change : changes.items()) {
    JsonWriter kind;
    kind.add("type", change["kind"].text());
    if (change["move_path"].exists()) kind.add("move_path", change["move_path"].copy());
    list.push_back(JsonWriter().add("path", change["path"].text()).add("kind", kind.done()).done());
  }
  return json_array(list);
}

/// The output has no code for a failure, but the thread's file has.
RawJson turn_error(const std::string& message, const RawJson& stored) {
  const JsonView error(stored.text);
  const auto info = error["message"].text() == message ? error["codex_error_info"] : JsonView();
  auto code = json_string(info.is_string() ? camel_case(info.text()) : "other");
  for (const auto& [name, details] : info.members())
    code = JsonWriter().add(camel_case(name), with_camel_keys(JsonView(details))).done();
  return JsonWriter().add("message", message).add("codexErrorInfo", code).done();
}

RawJson token_counts(const Usage& usage) {
  JsonWriter out;
  out.add("inputTokens", usage.input_tokens).add("cachedInputTokens", usage.cached_input_tokens);
  out.add("outputTokens", usage.output_tokens);
  return out.add("reasoningOutputTokens", usage.reasoning_tokens).done();
}

bool is_uuid(std::string_view id) {
  return id.size() == 36 && id.front() != '-' &&
         std::ranges::all_of(id, [](unsigned char c) { return c == '-' || std::isxdigit(c) != 0; });
}

}  // namespace

ExecReader::ExecReader(Start start)
    : start_(std::move(start)),
      framer_(start_.max_line_bytes),
      legacy_(start_.before),
      reported_(start_.before) {
  send("turn/started", {});
}

void ExecReader::receive(std::string_view bytes) {
  framer_.feed(bytes, [this](LineFramer::Piece piece, std::string_view line) {
    if (failure_) return;
    if (piece == LineFramer::Piece::line) return on_line(trim(line));
    failure_ = {ErrorCode::limit_exceeded,
                fmt::format("Codex wrote a line of over {} bytes; see `limits.line_bytes`",
                            start_.max_line_bytes)};
  });
}

void ExecReader::on_line(std::string_view line) {
  if (line.empty()) return;
  const auto text = to_utf8(line);
  const JsonView event(text);
  if (!event.is_object() || !is_json(text)) {
    failure_ = {ErrorCode::protocol_error, "`codex exec` wrote what is not a JSON event: " +
                                               to_utf8(line.substr(0, excerpt_bytes))};
    return;
  }
  if (on_event(event)) return;
  if (const auto events = legacy_.rewrite(event)) {
    for (const auto& rewritten : *events) on_event(JsonView(rewritten.text));
  } else {
    messages_.push_back({.method = "exec/event", .body = event.copy()});
  }
}

/// False if it is none of the item-based events.
bool ExecReader::on_event(const JsonView& event) {
  const auto type = event["type"].text();
  if (last_error_ && type != "turn.failed") report_error(*std::exchange(last_error_, {}), false);
  if (type == "thread.started") {
    on_thread(event["thread_id"].text());
  } else if (type == "turn.started") {
    on_thread(thread_);
    if (!failure_ && !std::exchange(begun_, true)) send_item(false, {R"({"type":"userMessage"})"});
  } else if (type.starts_with("item.") && event["item"].is_object()) {
    on_item(event["item"], type == "item.completed");
  } else if (type == "usage" || type == "turn.completed") {
    on_thread(thread_);
    if (failure_) return true;
    report_usage(read_usage(event["usage"]));
    if (type != "usage" && !ending_) ending_ = Ending{};
  } else if (type == "turn.failed") {
    last_error_.reset();
    ending_ = Ending{TurnStatus::failed, event["error"]["message"].text()};
  } else if (type == "retry" || type == "error") {
    auto message = event["message"].text();
    if (type == "retry" || message.starts_with("Reconnecting")) {
      report_error(message, true);
    } else {
      last_error_ = std::move(message);
    }
  } else {
    return false;
  }
  return true;
}

/// Given a name that it does not know, `codex exec resume` starts a new thread and says nothing.
void ExecReader::on_thread(const std::string& id) {
  if (!start_.resume.empty() && id != start_.resume) {
    failure_ = {ErrorCode::history_lost,
                fmt::format("`codex exec` did not resume the thread {}", start_.resume)};
  } else if (is_uuid(id)) {
    thread_ = id;
  }
}

void ExecReader::on_item(const JsonView& item, bool completed) {
  const auto given = item["type"].text();
  if (given == "error") return report_error(item["message"].text(), false);
  on_thread(thread_);
  if (failure_) return;
  if (given == "todo_list") return on_todo_list(item["items"]);
  const auto type = given == "collab_tool_call" ? "collabAgentToolCall" : camel_case(given);
  const auto id = fmt::format("{}-{}", start_.turn, item["id"].text());
  const bool is_text = type == "agentMessage" || type == "reasoning";
  const bool is_tool = ToolItems::is_tool(type) || type == "collabAgentToolCall";
  answered_ |= completed && type == "agentMessage";
  met_unknown_item_ |= !is_text && !is_tool;
  // An update holds the whole item so far, and its completion will too.
  if (!completed && (is_text || (is_tool && !open_tools_.emplace(id, type).second))) return;

  JsonWriter out;
  out.add("id", id).add("type", type);
  if (type == "reasoning") out.add("summary", json_array({item["text"].copy()}));
  if (type == "commandExecution") out.add("cwd", start_.cwd);
  for (const auto& [key, value] : item.members()) {
    if (key == "changes") {
      out.add(key, changes_of(JsonView(value)));
    } else if (key == "result") {
      out.add(key, with_camel_keys(JsonView(value)));
    } else if (key != "id" && key != "type") {
      out.splice(camel_case(key), value);
    }
  }
  const auto translated = out.done();
  if (completed && (is_text || (is_tool && open_tools_.erase(id) == 0)))
    send_item(false, translated);
  send_item(completed, translated);
}

/// Codex keeps one item open for the whole turn. Each new state of it is a call here.
void ExecReader::on_todo_list(const JsonView& items) {
  if (std::exchange(todo_list_, items.raw()) == items.raw()) return;
  JsonWriter item;
  item.add("id", fmt::format("{}-plan_{}", start_.turn, todo_lists_++)).add("type", "todoList");
  send_item(true, item.add("items", items.copy()).done());
}

std::optional<ExecReader::Ending> ExecReader::ending_at(const End& end) {
  if (ending_ && ending_->status == TurnStatus::failed) return ending_;
  if (!ending_ && end.interrupted) return Ending{TurnStatus::interrupted};
  const bool succeeded = !end.killed && end.status == 0;
  if (!ending_ && last_error_ && !end.killed) return Ending{TurnStatus::failed, *last_error_};
  if (ending_ ? answered_ || !met_unknown_item_ : succeeded && legacy_.has_answered())
    return Ending{};
  if (ending_ || succeeded) {
    failure_ = {ErrorCode::protocol_error,
                "`codex exec` gave no answer in a shape that Drover knows, and " + end.description};
  } else {
    // One that never began the turn has refused its settings, and would again.
    failure_ = {begun_ || end.killed ? ErrorCode::process_exited : ErrorCode::protocol_error,
                "`codex exec` " + end.description};
  }
  return std::nullopt;
}

void ExecReader::finish(const End& end) {
  if (failure_) return;
  const auto ending = ending_at(end);
  if (!ending) return;
  for (const auto& [id, type] : std::exchange(open_tools_, {})) {
    JsonWriter item;
    item.add("id", id).add("type", type).add("status", "failed");
    send_item(true, item.add("aggregatedOutput", unknown_outcome).done());
  }
  // Only a turn that completes reports its usage.
  report_usage(end.rollout.total);
  JsonWriter turn;
  turn.add("status", ending->status);
  if (ending->status == TurnStatus::failed)
    turn.add("error", turn_error(ending->message, end.rollout.error));
  send("turn/completed", JsonWriter().add("turn", turn.done()));
}

void ExecReader::report_usage(const Usage& total) {
  Usage added;
  for (const auto field : {&Usage::input_tokens, &Usage::cached_input_tokens, &Usage::output_tokens,
                           &Usage::reasoning_tokens}) {
    added.*field = std::max<std::int64_t>(total.*field - reported_.*field, 0);
    reported_.*field += added.*field;
  }
  if (added == Usage{}) return;
  JsonWriter usage;
  usage.add("total", token_counts(reported_)).add("last", token_counts(added));
  send("thread/tokenUsage/updated", JsonWriter().add("tokenUsage", usage.done()));
}

void ExecReader::report_error(std::string_view message, bool retries) {
  JsonWriter said;
  said.add("message", message);
  if (!retries) return send("warning", std::move(said));
  send("error", JsonWriter().add("willRetry", true).add("error", said.done()));
}

void ExecReader::send_item(bool completed, const RawJson& item) {
  send(completed ? "item/completed" : "item/started", JsonWriter().add("item", item));
}

void ExecReader::send(std::string method, JsonWriter params) {
  messages_.push_back(
      {.method = std::move(method), .body = params.add("turnId", start_.turn).done()});
}

}  // namespace drover::codex
