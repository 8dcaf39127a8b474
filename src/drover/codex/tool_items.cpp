#include <drover/codex/tool_items.hpp>

#include <fmt/core.h>

namespace drover::codex {
namespace {

/// Output past this is still passed on as it comes, but not kept for the result.
constexpr std::size_t max_kept_output = 16U << 20U;

ToolCall describe_call(const JsonView& item) {
  ToolCall call{.id = item["id"].text()};
  const auto input = [&](std::initializer_list<std::string_view> keys) {
    JsonWriter out;
    for (const auto key : keys) out.add(key, item[key].copy());
    return out.done();
  };
  const auto type = item["type"].text();
  if (type == "commandExecution") {
    call.name = "shell";
    call.input = input({"command", "cwd"});
  } else if (type == "fileChange") {
    call.name = "apply_patch";
    call.input = input({"changes"});
  } else if (type == "webSearch") {
    call.name = "web_search";
    call.input = input({"query", "action"});
  } else if (type == "todoList") {
    call.name = "update_plan";
    call.input = input({"items"});
  } else if (type == "imageView") {
    call.name = "view_image";
    call.input = input({"path"});
  } else {
    call.name = fmt::format("mcp.{}.{}", item["server"].text(), item["tool"].text());
    call.input = item["arguments"].copy();
  }
  return call;
}

std::string final_output(const JsonView& item) {
  if (item["aggregatedOutput"].exists()) return item["aggregatedOutput"].text();
  if (item["error"].exists()) return item["error"]["message"].text();
  if (item["results"].exists()) return std::string(item["results"].raw());
  const auto result = item["result"];
  std::string output;
  for (const auto& part : result["content"].items()) {
    if (!output.empty()) output += '\n';
    output += part["text"].is_string() ? part["text"].text() : std::string(part.raw());
  }
  if (output.empty() && result["structuredContent"].exists()) {
    output = result["structuredContent"].raw();
  }
  return output;
}

void add_file_changes(const JsonView& item, ToolItems::Bodies& out) {
  for (const auto& change : item["changes"].items()) {
    auto path = change["path"].text();
    const auto kind = change["kind"];
    const auto type = kind["type"].text();
    if (kind["move_path"].exists()) {
      out.emplace_back(FileChanged{std::move(path), Change::remove});
      out.emplace_back(FileChanged{kind["move_path"].text(), Change::create});
    } else if (type == "add") {
      out.emplace_back(FileChanged{std::move(path), Change::create});
    } else {
      out.emplace_back(
          FileChanged{std::move(path), type == "delete" ? Change::remove : Change::modify});
    }
  }
}

}  // namespace

bool ToolItems::is_tool(std::string_view item_type) {
  return item_type == "commandExecution" || item_type == "fileChange" ||
         item_type == "mcpToolCall" || item_type == "webSearch" || item_type == "imageView" ||
         item_type == "todoList";
}

ToolItems::Bodies ToolItems::started(const JsonView& item) {
  const auto [call, is_new] = calls_.try_emplace(item["id"].text());
  if (!is_new && call->second.state != State::finished) return {};
  call->second = {};
  ++running_;
  return {describe_call(item)};
}

ToolItems::Bodies ToolItems::output(const std::string& id, const std::string& text) {
  if (const auto found = calls_.find(id); found != calls_.end()) {
    auto& [state, kept] = found->second;
    if (state != State::finished) {
      if (kept.size() < max_kept_output) kept += text;
    } else if (const auto at = kept.find(text); at != std::string::npos) {
      kept.erase(0, at + text.size());
      return {};
    }
  }
  return {ToolOutput{id, text}};
}

ToolItems::Bodies ToolItems::completed(const JsonView& item) {
  const auto id = item["id"].text();
  Bodies out = knows(id) ? Bodies{} : started(item);
  auto& call = calls_.at(id);
  if (call.state == State::finished) return out;
  if (call.state == State::running) --running_;

  const auto streamed = std::exchange(call, {State::finished, {}}).text;
  auto output = final_output(item);
  if (output.empty()) {
    output = streamed;
  } else if (const auto at = output.find(streamed); at != std::string::npos) {
    call.text = output.substr(at + streamed.size());
  }
  const bool ok = (!item["status"].exists() || item["status"].text() == "completed") &&
                  item["exitCode"].integer().value_or(0) == 0;
  out.emplace_back(ToolResult{id, ok, std::move(output)});
  if (ok) add_file_changes(item, out);
  return out;
}

std::vector<std::pair<ToolResult, bool>> ToolItems::cut_off(std::string_view output) {
  std::vector<std::pair<ToolResult, bool>> results;
  for (const auto& [id, call] : std::exchange(calls_, {})) {
    if (call.state == State::finished) continue;
    results.emplace_back(ToolResult{id, false, std::string(output)}, call.state == State::running);
  }
  running_ = 0;
  return results;
}

void ToolItems::begin_turn() {
  std::erase_if(calls_, [](const auto& entry) { return entry.second.state == State::finished; });
  for (auto& entry : calls_) entry.second.state = State::background;
  running_ = 0;
}

}  // namespace drover::codex
