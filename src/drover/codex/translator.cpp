#include <drover/codex/classify.hpp>
#include <drover/codex/server_requests.hpp>
#include <drover/codex/translator.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::codex {
namespace {

std::string joined(const JsonView& parts) {
  std::string text;
  for (const auto& part : parts.items()) {
    if (!text.empty()) text += "\n\n";
    text += part.text();
  }
  return text;
}

std::string with_details(const JsonView& summary, const JsonView& details) {
  return details.exists() ? fmt::format("{} ({})", summary.text(), details.text()) : summary.text();
}

std::string type_of(const JsonView& item) {
  return is_host_call(item) ? "dynamicToolCall" : item["type"].text();
}

/// Items that take as long as they like, and have no tool events from this class.
bool is_opaque_tool(std::string_view type) {
  return type == "dynamicToolCall" || type == "collabAgentToolCall" || type == "sleep" ||
         type == "imageGeneration";
}

}  // namespace

void Translator::begin(TurnId turn, std::string codex_turn,
                       const std::vector<std::string>& text_ids) {
  turn_ = {.id = std::move(turn), .codex_id = std::move(codex_turn)};
  turn_.is_compaction = turn_.codex_id.empty();
  for (const auto& id : text_ids) {
    turn_.messages.reserve(id);
    turn_.reasoning.reserve(id);
  }
  tools_.begin_turn();
}

TurnFinished Translator::end() {
  close_step();
  auto ended = std::exchange(turn_, {});
  auto& outcome = ended.outcome;
  if (outcome.status == TurnStatus::interrupted) turn_.id = ended.id;
  if (outcome.status != TurnStatus::completed) outcome.text.clear();
  return std::move(outcome);
}

std::vector<std::string> Translator::text_ids() const {
  auto ids = turn_.messages.used_ids();
  ids.insert(turn_.reasoning.used_ids().begin(), turn_.reasoning.used_ids().end());
  return {ids.begin(), ids.end()};
}

void Translator::cut_off() {
  // A step without its usage is not known to be over.
  if (turn_.step.usage && !tool_running()) close_step();
  turn_.step.open = turn_.step.usage.has_value();
  for (auto& [result, in_turn] : tools_.cut_off(unknown_outcome))
    emit_all({std::move(result)}, in_turn);
}

Message Translator::lost_ending(const JsonView& thread) const {
  // An ephemeral thread lists no turns, so its answer is all that there is to go by.
  const bool answered =
      thread["status"]["type"].text() != "systemError" && !turn_.outcome.text.empty();
  RawJson ending{
      answered
          ? R"({"status":"completed"})"
          : R"({"status":"failed","error":{"message":"Codex ended the turn and did not say how"}})"};
  for (const auto& turn : thread["turns"].items()) {
    if (turn["id"].text() == turn_.codex_id && turn["status"].text() != "inProgress")
      ending = turn.copy();
  }
  return {.method = "turn/completed",
          .body = JsonWriter().add("turnId", turn_.codex_id).add("turn", ending).done()};
}

bool Translator::is_current(const Message& message) const {
  return message.agent.empty() && is_current(JsonView(message.body.text));
}

bool Translator::is_current(const JsonView& params) const {
  const auto id = params["turnId"];
  return !turn_.codex_id.empty() &&
         (id.exists() ? id : params["turn"]["id"]).text() == turn_.codex_id;
}

Translator::Signal Translator::translate(const Message& message) {
  const auto& method = message.method;
  const JsonView params(message.body.text);
  const bool root = message.agent.empty();
  if (root && turn_.is_compaction && turn_.codex_id.empty() && method == "turn/started") {
    turn_.codex_id = params["turn"]["id"].text();
  }
  const bool current = root && is_current(params);
  if (current) {
    if (const auto signal = translate_in_turn(method, params)) return *signal;
  } else if (method == "rawResponseItem/completed") {
    return Signal::none;
  }
  if (root && translate_any_time(method, params)) return Signal::none;

  if (!root && method.starts_with("item/") && is_host_call(params["item"]) &&
      params["item"]["server"].exists()) {
    return method == "item/started" ? Signal::relay_call_began : Signal::host_tool_ended;
  }
  output_.events.push_back({Native{method, message.body}, turn_.id, message.agent});
  if (method == review_completed) {
    for (auto& body : review_events(params))
      output_.events.push_back({std::move(body), turn_.id, message.agent});
  }
  if (root && !current) return method == "turn/started" ? Signal::foreign_turn : Signal::none;
  return method.starts_with("item/") ? Signal::progress : Signal::none;
}

std::optional<Translator::Signal> Translator::translate_in_turn(const std::string& method,
                                                                const JsonView& params) {
  if (method == "item/agentMessage/delta") {
    const auto id = params["itemId"].text();
    auto text = params["delta"].text();
    if (turn_.reads_fences) text = turn_.parsers[id].feed(text);
    emit_text<TextDelta>(turn_.messages.append(id, std::move(text)));
  } else if (method == "item/reasoning/summaryTextDelta" || method == "item/reasoning/textDelta") {
    const auto summary = params["summaryIndex"].integer();
    const auto part = summary ? *summary : ~params["contentIndex"].integer().value_or(0);
    emit_text<ReasoningDelta>(
        turn_.reasoning.append(params["itemId"].text(), params["delta"].text(), part));
  } else if (method == "item/commandExecution/outputDelta") {
    emit_all(tools_.output(params["itemId"].text(), params["delta"].text()), true);
  } else if (method == "item/started") {
    return item_started(params["item"]);
  } else if (method == "item/completed") {
    return item_completed(params["item"]);
  } else if (method == "rawResponseItem/completed") {
    record_history(params["item"]);
    return Signal::none;
  } else if (method == "thread/tokenUsage/updated") {
    turn_.tools_returned = true;
    const auto usage = meter_.read(params["tokenUsage"]);
    if (!usage) return Signal::none;
    if (turn_.step.usage) close_step();
    turn_.step.open = true;
    turn_.step.usage = usage;
    if (!tool_running()) close_step();
  } else if (method == "error") {
    // The turn's own end says whether and why it failed.
    if (!params["willRetry"].is_true()) return Signal::none;
    const auto error = params["error"];
    emit(Notice{
        "retry", with_details(error["message"], error["additionalDetails"]), {}, abandon_texts()});
    return classify(error).http_status ? Signal::none : Signal::connection_lost;
  } else if (method == "turn/started") {
    return Signal::started;
  } else if (method == "turn/completed") {
    turn_completed(params["turn"]);
    return Signal::ended;
  } else {
    return std::nullopt;
  }
  return Signal::progress;
}

bool Translator::translate_any_time(const std::string& method, const JsonView& params) {
  if (method == "thread/tokenUsage/updated") {
    meter_.read(params["tokenUsage"]);
  } else if (method == "warning") {
    emit(Notice{"warning", params["message"].text()});
  } else if (method == "configWarning" || method == "deprecationNotice") {
    auto text = with_details(params["summary"], params["details"]);
    // Codex brings its own bubblewrap, so nothing is wrong.
    if (!text.contains("bundled bubblewrap")) emit(Notice{"warning", std::move(text)});
  } else if (method == "item/commandExecution/outputDelta" &&
             tools_.knows(params["itemId"].text())) {
    const auto id = params["itemId"].text();
    emit_all(tools_.output(id, params["delta"].text()), tools_.runs(id));
  } else if (method == "item/completed" && tools_.knows(params["item"]["id"].text())) {
    const bool in_turn = tools_.runs(params["item"]["id"].text());
    emit_all(tools_.completed(params["item"]), in_turn);
  } else {
    return false;
  }
  return true;
}

std::optional<Translator::Signal> Translator::item_started(const JsonView& item) {
  const auto type = type_of(item);
  if (type == "userMessage") {
    if (auto ids = abandon_texts(); !ids.empty()) {
      emit(Notice{"steered", "An input cut the model's response short.", {}, std::move(ids)});
    }
    if (item["clientId"].exists()) return Signal::input_applied;
    return turn_.reads_fences ? Signal::prompt_taken : Signal::none;
  }
  if (type == "agentMessage") {
    begin_model_output(item["phase"].text() != "commentary");
    turn_.messages.start(item["id"].text());
    turn_.parsers.erase(item["id"].text());
  } else if (type == "reasoning") {
    begin_model_output(false);
    turn_.reasoning.start(item["id"].text());
  } else if (type == "contextCompaction") {
    turn_.summary.emplace();
  } else if (ToolItems::is_tool(type)) {
    begin_tool_work();
    emit_all(tools_.started(item), true);
  } else if (is_opaque_tool(type)) {
    begin_tool_work();
    ++turn_.opaque_tools;
    if (type != "dynamicToolCall") return std::nullopt;
    if (item["server"].exists()) return Signal::relay_call_began;
  } else {
    return std::nullopt;
  }
  return Signal::progress;
}

std::optional<Translator::Signal> Translator::item_completed(const JsonView& item) {
  const auto type = type_of(item);
  if (type == "userMessage") return Signal::none;
  if (type == "agentMessage") {
    message_completed(item);
  } else if (type == "reasoning") {
    auto text = joined(item["summary"]);
    if (text.empty()) text = joined(item["content"]);
    emit_text<ReasoningDelta>(turn_.reasoning.complete(item["id"].text(), text));
  } else if (type == "contextCompaction") {
    if (const auto summary = std::exchange(turn_.summary, {}).value_or(""); !summary.empty()) {
      output_.history.push_back(compaction_mark(summary));
      if (turn_.is_compaction) turn_.outcome.text = summary;
    }
    turn_.conversation = {};
    emit(Notice{"compacted", "Codex compacted the conversation."});
  } else if (ToolItems::is_tool(type)) {
    if (!tools_.knows(item["id"].text())) begin_tool_work();
    emit_all(tools_.completed(item), true);
  } else {
    if (is_opaque_tool(type) && turn_.opaque_tools > 0) --turn_.opaque_tools;
    if (type == "dynamicToolCall") return Signal::host_tool_ended;
    return std::nullopt;
  }
  return Signal::progress;
}

void Translator::message_completed(const JsonView& item) {
  const auto id = item["id"].text();
  const auto phase = item["phase"].text();
  if (!turn_.messages.knows(id)) begin_model_output(phase != "commentary");
  auto text = item["text"].text();
  if (turn_.reads_fences) text = take_fences(id, text);
  emit_text<TextDelta>(turn_.messages.complete(id, text));
  if (phase == "commentary") {
    turn_.step.has_commentary = true;
  } else if (!text.empty()) {
    turn_.outcome.text = std::move(text);
    turn_.answer_is_final = phase == "final_answer";
  }
}

/// Gives what is shown of the message. With an empty `whole`, its deltas are all there is.
std::string Translator::take_fences(const std::string& id, const std::string& whole) {
  auto parser = std::move(turn_.parsers[id]);
  turn_.parsers.erase(id);
  if (!whole.empty()) parser = {};
  auto shown = parser.feed(whole);
  shown += parser.finish();
  if (!turn_.messages.is_complete(id))
    std::ranges::copy(parser.fences(), std::back_inserter(turn_.fences));
  if (whole.empty()) emit_text<TextDelta>(turn_.messages.append(id, std::exchange(shown, {})));
  return shown;
}

void Translator::turn_completed(const JsonView& turn) {
  auto& outcome = turn_.outcome;
  const auto status = turn["status"].text();
  outcome.status = from_name<TurnStatus>(status).value_or(TurnStatus::failed);
  if (outcome.status == TurnStatus::failed) {
    outcome.error = classify(turn["error"]);
    if (status != "failed" && !turn["error"].exists()) {
      outcome.error->message = fmt::format("Codex ended the turn as `{}`", status);
    }
  } else if (outcome.status == TurnStatus::completed && outcome.text.empty()) {
    // The summary has the answer even when the item's own notification was lost.
    for (const auto& item : turn["items"].items()) {
      if (item["type"].text() == "agentMessage" && !turn_.messages.is_complete(item["id"].text())) {
        message_completed(item);
      }
    }
  }
}

void Translator::record_history(const JsonView& item) {
  if (!turn_.summary) {
    if (turn_.conversation.keeps(item)) output_.history.push_back(item.copy());
  } else if (item["role"].text() == "assistant") {
    turn_.summary = message_text(item);
  }
}

std::vector<std::string> Translator::abandon_texts() {
  turn_.parsers.clear();
  auto ids = turn_.reasoning.abandon();
  std::ranges::move(turn_.messages.abandon(), std::back_inserter(ids));
  return ids;
}

/// Codex marks no steps. Usage ends one; without usage, new output after tool work does.
void Translator::begin_model_output(bool is_answer) {
  const auto& step = turn_.step;
  if (step.usage || (step.has_tools && !tool_running()) || (is_answer && step.has_commentary)) {
    close_step();
  }
  turn_.step.open = true;
}

void Translator::begin_tool_work() {
  if (turn_.step.usage && !tool_running()) close_step();
  turn_.step.open = true;
  turn_.step.has_tools = true;
  turn_.tools_returned = false;
  // Text that leads up to a tool is commentary, whether or not the model says so.
  if (!turn_.answer_is_final) turn_.outcome.text.clear();
}

void Translator::close_step() {
  const auto step = std::exchange(turn_.step, {});
  if (!step.open) return;
  add_usage(turn_.outcome.usage, step.usage);
  emit(StepFinished{step.usage});
}

void Translator::emit(Event::Body body) { output_.events.push_back({std::move(body), turn_.id}); }

void Translator::emit_all(ToolItems::Bodies bodies, bool in_turn) {
  for (auto& body : bodies)
    output_.events.push_back({std::move(body), in_turn ? turn_.id : TurnId{}});
}

template <class Delta>
void Translator::emit_text(TextItems::Piece piece) {
  if (piece.text.empty()) return;
  turn_.step.open = true;
  emit(Delta{std::move(piece.id), std::move(piece.text)});
}

}  // namespace drover::codex
