#pragma once

#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>

namespace drover::codex {

/// One line from the app-server.
struct Message {
  enum class Kind : std::uint8_t { notification, request, result, error };

  Kind kind = Kind::notification;
  std::string id{};  ///< As written: a number, or a string with its quotes.
  std::string method{};
  RawJson body{};       ///< The params, the result or the error.
  std::string agent{};  ///< The thread, if it is a subagent's.

  bool is_reply() const { return kind == Kind::result || kind == Kind::error; }
};

/// Nothing if the line is not JSON-RPC.
std::optional<Message> parse_message(std::string_view line);

struct Request {
  std::string method;
  RawJson params;
};

/// Our answer to a request of the app-server.
struct Response {
  RawJson body;
  bool is_error = false;
};

std::string encode(std::uint64_t id, const Request& request);
std::string encode(std::string_view id, const Response& response);

/// The result of a reply, or its error as `protocol_error`.
Result<RawJson> reply_value(Message reply, std::string_view method);

}  // namespace drover::codex
