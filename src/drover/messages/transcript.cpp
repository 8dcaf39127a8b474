#include <drover/messages/text.hpp>
#include <drover/messages/transcript.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace drover {
namespace {

[[noreturn]] void refuse(const std::string& reason, ErrorCode code = ErrorCode::invalid_input) {
  throw Failure(code, reason);
}

/// Runs `work`, and says in its error which message it was about.
template <class Work>
void at(std::string_view unit, std::size_t number, const Work& work) {
  try {
    work();
  } catch (const Failure& failure) {
    refuse(fmt::format("{} {}: {}", unit, number, failure.what()), failure.error().code);
  }
}

RawJson part_json(const ChatMessage::Part& part) {
  JsonWriter out;
  if (const auto* text = std::get_if<TextPart>(&part)) {
    out.add("type", "text").add("text", text->text);
  } else if (const auto* image = std::get_if<ImagePart>(&part)) {
    out.add("type", "image").add("url", image->url);
  } else if (const auto* call = std::get_if<ToolCall>(&part)) {
    out.add("type", "tool_call")
        .add("id", call->id)
        .add("name", call->name)
        .add("input", call->input);
  } else if (const auto* result = std::get_if<ToolResult>(&part)) {
    out.add("type", "tool_result").add("id", result->id).add("ok", result->ok);
    out.add("output", result->output);
  }
  return out.done();
}

void allow_keys(const JsonView& object, std::initializer_list<std::string_view> known) {
  for (const auto& member : object.members()) {
    if (std::ranges::count(known, member.first) == 0)
      refuse(fmt::format("unknown key `{}`", member.first));
  }
}

std::string text_at(const JsonView& object, std::string_view key) {
  if (!object[key].is_string()) refuse(fmt::format("`{}` must be text", key));
  return object[key].text();
}

std::optional<ChatMessage::Part> read_part(const JsonView& part) {
  const auto type = lowercase(text_at(part, "type"));
  if (type == "text") return TextPart{text_at(part, "text")};
  if (type == "image") return ImagePart{text_at(part, "url")};
  if (type == "tool_call") {
    allow_keys(part, {"type", "id", "name", "input"});
    return ToolCall{text_at(part, "id"), text_at(part, "name"),
                    part["input"].exists() ? part["input"].copy() : RawJson{"{}"}};
  }
  if (type == "tool_result") {
    allow_keys(part, {"type", "id", "ok", "output"});
    const auto ok = part["ok"];
    if (ok.exists() && !ok.is_true() && ok.raw() != "false") refuse("`ok` must be true or false");
    const auto output = part["output"];
    return ToolResult{text_at(part, "id"), ok.raw() != "false",
                      output.is_string() ? output.text() : std::string(output.raw())};
  }
  if (type == "reasoning" || type.contains("approval")) return std::nullopt;
  refuse(fmt::format("a part is `text`, `image`, `tool_call` or `tool_result`, not `{}`", type),
         ErrorCode::unsupported);
}

ChatMessage read_message(const JsonView& given) {
  if (!given.is_object())
    refuse(R"(a message is an object, such as {"role": "user", "content": "..."})");
  allow_keys(given, {"role", "content"});
  const auto name = lowercase(trim(text_at(given, "role")));
  const auto role = name == "developer" ? Role::system : from_name<Role>(name);
  if (!role) refuse(fmt::format("`role` must be system, user, assistant or tool, not `{}`", name));
  const auto content = given["content"];
  if (content.is_string()) return {*role, {TextPart{content.text()}}};
  if (!content.raw().starts_with('[')) refuse("`content` must be text or a list of parts");
  ChatMessage message{*role};
  for (const auto& item : content.items()) {
    if (auto part = read_part(item)) message.content.push_back(std::move(*part));
  }
  return message;
}

void check_part(Role role, const ChatMessage::Part& part, std::set<std::string>& open_calls) {
  if (const auto* image = std::get_if<ImagePart>(&part)) {
    if (role != Role::user)
      refuse("only a user's message can have attachments", ErrorCode::unsupported);
    if (!image->url.starts_with("data:image/")) {
      refuse("an attachment must be an image, as a data: URL", ErrorCode::unsupported);
    }
  } else if (const auto* call = std::get_if<ToolCall>(&part)) {
    if (role != Role::assistant) refuse("only an assistant's message can have a tool call");
    if (call->id.empty() || call->name.empty()) refuse("a tool call needs an id and a name");
    if (!open_calls.insert(call->id).second)
      refuse(fmt::format("two calls have the id `{}`", call->id));
    compact_json(call->input.text, "a call's input");
  } else if (const auto* result = std::get_if<ToolResult>(&part)) {
    if (role != Role::tool) refuse("only a tool message can have a result");
    if (open_calls.erase(result->id) == 0)
      refuse(fmt::format("the result `{}` follows no call", result->id));
  } else if (role == Role::tool) {
    refuse("a tool message has only `tool_result` parts");
  }
}

}  // namespace

RawJson to_json(const ChatMessage& message) {
  std::vector<RawJson> parts;
  std::ranges::transform(message.content, std::back_inserter(parts), part_json);
  return JsonWriter().add("role", message.role).add("content", json_array(parts)).done();
}

Transcript parse_transcript(std::string_view text) {
  text = without_bom(text);
  if (!is_utf8(text)) refuse("the messages are not UTF-8");
  Transcript transcript;
  auto whole = attempt([&] { return compact_json(text, "the file"); });
  if (whole.ok() || trim(text).starts_with('[')) {
    const JsonView value(whole.value().text);
    const auto list = value["messages"].exists() ? value["messages"] : value;
    for (const auto& item : list.raw().starts_with('[') ? list.items() : std::vector{list}) {
      at("message", transcript.size() + 1, [&] { transcript.push_back(read_message(item)); });
    }
    return transcript;
  }
  for (std::size_t number = 1; !text.empty(); ++number) {
    const auto line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(std::min<std::size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    if (trim(line).empty()) continue;
    at("line", number,
       [&] { transcript.push_back(read_message(JsonView(compact_json(line, "it").text))); });
  }
  return transcript;
}

void check_transcript(const Transcript& transcript) {
  std::set<std::string> open_calls;
  std::size_t number = 0;
  for (const auto& message : transcript) {
    at("message", ++number, [&] {
      for (const auto& part : message.content) check_part(message.role, part, open_calls);
    });
  }
}

}  // namespace drover
