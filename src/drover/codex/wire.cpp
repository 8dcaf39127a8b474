#include <drover/codex/wire.hpp>

#include <fmt/core.h>

namespace drover::codex {

std::optional<Message> parse_message(std::string_view line) {
  const JsonView json(line);
  if (json.members().empty()) return std::nullopt;
  Message message;
  const auto id = json["id"];
  if (id.exists()) message.id = id.raw();
  // The server counts its own ids from 0, so only the method tells a request from a reply.
  if (const auto method = json["method"]; method.is_string()) {
    message.kind = id.exists() ? Message::Kind::request : Message::Kind::notification;
    message.method = method.text();
    message.body = json["params"].copy();
  } else if (const auto error = json["error"]; error.exists()) {
    message.kind = Message::Kind::error;
    message.body = error.copy();
  } else if (id.exists()) {
    message.kind = Message::Kind::result;
    message.body = json["result"].copy();
  } else {
    message.body = json.copy();
  }
  return message;
}

std::string encode(std::uint64_t id, const Request& request) {
  JsonWriter out;
  out.add("id", id).add("method", request.method).add("params", request.params);
  return to_utf8(out.done().text) + '\n';
}

std::string encode(std::string_view id, const Response& response) {
  JsonWriter out;
  out.splice("id", id).add(response.is_error ? "error" : "result", response.body);
  return to_utf8(out.done().text) + '\n';
}

Result<RawJson> reply_value(Message reply, std::string_view method) {
  if (reply.kind == Message::Kind::result) return std::move(reply.body);
  return Error{ErrorCode::protocol_error, fmt::format("Codex refused {}: {}", method,
                                                      JsonView(reply.body.text)["message"].text())};
}

}  // namespace drover::codex
