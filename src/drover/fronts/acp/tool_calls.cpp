#include <drover/codex/shell.hpp>
#include <drover/fronts/acp/tool_calls.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace drover::acp {
namespace {

constexpr std::size_t max_remembered_output = 64U << 10U;

struct Appearance {
  std::string title;
  std::string_view kind = "other";
  RawJson input;
  std::vector<RawJson> content{};
  std::vector<RawJson> locations{};
};

/// Clients read text as Markdown, so what is not goes in a fence that it cannot close.
RawJson verbatim(std::string_view text) {
  std::size_t longest = 2;
  std::size_t run = 0;
  for (const char c : text) longest = std::max(longest, run = c == '`' ? run + 1 : 0);
  const auto fenced = fmt::format("{0}\n{1}{2}{0}", std::string(longest + 1, '`'), text,
                                  text.ends_with('\n') ? "" : "\n");
  return JsonWriter().add("type", "content").add("content", text_block(fenced)).done();
}

RawJson diff(const std::string& path, const RawJson& before, std::string_view after) {
  JsonWriter out;
  out.add("type", "diff").add("path", path).add("oldText", before);
  return out.add("newText", after).done();
}

struct Hunk {
  std::uint32_t line = 0;  ///< In the new file.
  std::string before{};
  std::string after{};
};

std::vector<Hunk> read_hunks(std::string_view unified) {
  std::vector<Hunk> hunks;
  char previous = 0;
  while (!unified.empty()) {
    const auto line = unified.substr(0, std::min(unified.find('\n'), unified.size() - 1) + 1);
    unified.remove_prefix(line.size());
    const char mark = line.front();
    if (mark == '@') {
      const auto number = line.substr(line.find('+') + 1);
      std::from_chars(number.begin(), number.end(), hunks.emplace_back().line);
    } else if (!hunks.empty()) {
      for (const auto& [side, sign] :
           {std::pair(&hunks.back().before, '-'), std::pair(&hunks.back().after, '+')}) {
        if (mark == ' ' || mark == sign) *side += line.substr(1);
        // "\ No newline at end of file"
        if (mark == '\\' && (previous == ' ' || previous == sign) && side->ends_with('\n'))
          side->pop_back();
      }
    }
    previous = mark;
  }
  return hunks;
}

/// Diffs come from the patch alone: the file may have changed since, or be hidden from commands.
void show_patch(const JsonView& input, Appearance& shown) {
  std::vector<std::string> names;
  for (const auto& change : input["changes"].items()) {
    const auto kind = change["kind"];
    const auto text = change["diff"].text();
    auto path = change["path"].text();
    names.push_back(path);
    if (kind["move_path"].exists()) names.back() += " → " + (path = kind["move_path"].text());
    JsonWriter location;
    location.add("path", path);
    if (const auto type = kind["type"].text(); type == "add") {
      shown.content.push_back(diff(path, {}, text));
    } else if (type == "delete") {
      shown.content.push_back(diff(path, json_string(text), ""));
      names.back() += " (delete)";
    } else {
      const auto hunks = read_hunks(text);
      for (const auto& hunk : hunks)
        shown.content.push_back(diff(path, json_string(hunk.before), hunk.after));
      if (!hunks.empty()) location.add("line", hunks.front().line);
    }
    shown.locations.push_back(location.done());
  }
  shown.title = fmt::format("Edit {}", fmt::join(names, ", "));
}

/// Without the shell around it, if that is the system's.
std::string command_title(const std::string& command) {
  const auto words = codex::split_command(command);
  const auto is_shell = [](std::string_view path) {
    if (path.starts_with("/usr")) path.remove_prefix(4);
    return path == "/bin/bash" || path == "/bin/sh" || path == "/bin/zsh";
  };
  return words.size() == 3 && is_shell(words[0]) && words[1] == "-c" ? words[2] : command;
}

bool is_mcp(std::string_view name) { return name.starts_with("mcp."); }

Appearance appearance_of(const std::string& name, const RawJson& arguments) {
  const JsonView input(arguments.text);
  Appearance shown{.title = name, .input = arguments};
  if (name == "shell") {
    shown.kind = "execute";
    shown.title = command_title(input["command"].text());
  } else if (name == "apply_patch") {
    shown.kind = "edit";
    show_patch(input, shown);
  } else if (name == "web_search") {
    shown.kind = "search";
    shown.title = "Search the web: " + input["query"].text();
  } else if (name == "view_image") {
    shown.kind = "read";
    shown.title = "View " + input["path"].text();
    shown.locations.push_back(JsonWriter().add("path", input["path"].text()).done());
  } else if (is_mcp(name)) {
    const auto server = name.find('.') + 1;
    const auto tool = name.find('.', server) + 1;
    shown.kind = "execute";
    JsonWriter wrapped;
    wrapped.add("server", name.substr(server, tool - server - 1)).add("tool", name.substr(tool));
    shown.input = wrapped.add("arguments", arguments).done();
  }
  return shown;
}

void add_fields(JsonWriter& out, const std::string& name, const Appearance& shown) {
  out.add("name", name).add("title", shown.title).add("kind", shown.kind);
  out.add("rawInput", shown.input);
  if (!shown.content.empty()) out.add("content", json_array(shown.content));
  if (!shown.locations.empty()) out.add("locations", json_array(shown.locations));
}

RawJson terminal(const std::string& id) {
  return JsonWriter().add("type", "terminal").add("terminalId", id).done();
}

/// One of the `_meta` members about a terminal.
RawJson terminal_fact(const std::string& id, std::string_view key, const RawJson& value) {
  return JsonWriter().add("terminal_id", id).add(key, value).done();
}

JsonWriter update_for(const std::string& id) {
  auto out = update_of("tool_call_update");
  out.add("toolCallId", id);
  return out;
}

}  // namespace

JsonWriter update_of(std::string_view kind) {
  JsonWriter out;
  out.add("sessionUpdate", kind);
  return out;
}

RawJson text_block(std::string_view text) {
  return JsonWriter().add("type", "text").add("text", text).done();
}

RawJson review_update(const RawJson& params, bool begins) {
  const JsonView all(params.text);
  const auto review = all["review"];
  std::string text;
  for (const auto& [label, value] : {std::pair("Status", review["status"]),
                                     {"Command", all["action"]["command"]},
                                     {"Risk", review["riskLevel"]},
                                     {"Authorization", review["userAuthorization"]},
                                     {"Rationale", review["rationale"]}}) {
    if (value.is_string()) text += fmt::format("{}: {}\n", label, value.text());
  }
  auto out = update_of(begins ? "tool_call" : "tool_call_update");
  out.add("toolCallId", "guardian_assessment:" + all["reviewId"].text());
  out.add("content", json_array({verbatim(text)})).add(begins ? "rawInput" : "rawOutput", params);
  if (!begins)
    return out.add("status", review["status"].text() == "approved" ? "completed" : "failed").done();
  return out.add("title", "Guardian Review")
      .add("kind", "think")
      .add("status", "in_progress")
      .done();
}

RawJson ToolCalls::begin(const ToolCall& call) {
  open_[call.id] = {call.name};
  auto shown = appearance_of(call.name, call.input);
  auto out = update_of("tool_call");
  out.add("toolCallId", call.id).add("status", "in_progress");
  if (has_terminal(call.name)) {
    shown.content.push_back(terminal(call.id));
    const auto info = terminal_fact(call.id, "cwd", JsonView(call.input.text)["cwd"].copy());
    out.add("_meta", JsonWriter().add("terminal_info", info).done());
  } else if (is_mcp(call.name)) {
    out.splice("_meta", R"({"is_mcp_tool_call":true})");
  }
  add_fields(out, call.name, shown);
  return out.done();
}

std::optional<RawJson> ToolCalls::add(const ToolOutput& output) {
  const auto found = open_.find(output.id);
  if (found == open_.end()) return std::nullopt;
  auto& call = found->second;
  call.streamed.append(output.text, 0, max_remembered_output - call.streamed.size());
  call.streamed_bytes += output.text.size();
  JsonWriter meta;
  meta.add(has_terminal(call.name) ? "terminal_output" : "terminal_output_delta",
           terminal_fact(output.id, "data", json_string(output.text)));
  return update_for(output.id).add("_meta", meta.done()).done();
}

std::optional<RawJson> ToolCalls::end(const ToolResult& result) {
  const auto entry = open_.extract(result.id);
  if (!entry) return std::nullopt;
  const auto& call = entry.mapped();
  auto out = update_for(result.id);
  out.add("status", result.ok ? "completed" : "failed");
  out.add("rawOutput", JsonWriter().add("output", result.output).done());
  // A patch keeps its diffs.
  bool shows_output = !result.output.empty() && !(call.name == "apply_patch" && result.ok);
  if (has_terminal(call.name)) {
    JsonWriter meta;
    // Where Codex has not streamed the output's beginning, the whole replaces the terminal.
    shows_output &=
        !result.output.starts_with(call.streamed) || result.output.size() < call.streamed_bytes;
    if (!shows_output && result.output.size() > call.streamed_bytes) {
      const auto rest = json_string(std::string_view(result.output).substr(call.streamed_bytes));
      meta.add("terminal_output", terminal_fact(result.id, "data", rest));
    }
    meta.add("terminal_exit", terminal_fact(result.id, "exit_code", {result.ok ? "0" : "null"}));
    out.add("_meta", meta.done());
  }
  if (shows_output) out.add("content", json_array({verbatim(result.output)}));
  return out.done();
}

std::optional<RawJson> ToolCalls::allow(const std::string& id) const {
  if (!open_.contains(id)) return std::nullopt;
  return update_for(id).add("status", "in_progress").done();
}

RawJson ToolCalls::describe(const ApprovalRequested& request) const {
  auto shown = appearance_of(request.name, request.input);
  if (request.escalation)
    shown.content.push_back(verbatim("This goes beyond the sandbox. " + request.reason));
  // This content replaces the call's.
  if (has_terminal(request.name) && open_.contains(request.call))
    shown.content.push_back(terminal(request.call));
  JsonWriter out;
  out.add("toolCallId", request.call.empty() ? request.id : request.call).add("status", "pending");
  add_fields(out, request.name, shown);
  return out.done();
}

}  // namespace drover::acp
