#pragma once

// JSON-RPC 2.0, as ACP uses it.

#include <drover/fronts/acp/wire.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>

#include <map>

namespace drover::acp {

enum class RpcCode : std::int16_t {
  parse_error = -32700,
  invalid_request = -32600,
  unknown_method = -32601,
  invalid_params = -32602,
  internal = -32603,
  auth_required = -32000,
  not_found = -32002,
  usage_limit = -32003,
};

/// A client's request or notification. Only its first answer counts.
class Request {
 public:
  Request(Wire& wire, RawJson message) : wire_(wire), message_(std::move(message)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  /// As it was written. A notification has none.
  const std::string& id() const { return id_; }
  const std::string& method() const { return method_; }
  const JsonView& params() const { return params_; }

  void reply(const RawJson& result = {"{}"});
  void fail(const Error& error);
  void fail(RpcCode code, const Error& error);

  /// Runs `work`, and fails with what it throws.
  void guard(const io::Job& work);

  /// `job` is called once the next request for the same session may begin: when this one is
  /// answered, or at `settle`.
  void when_settled(io::Job job) { on_settled_ = std::move(job); }
  void settle();

 private:
  void answer(std::string_view key, const RawJson& value);

  Wire& wire_;
  RawJson message_;
  JsonView fields_{message_.text};
  std::string id_{fields_["id"].raw()};
  std::string method_ = fields_["method"].text();
  JsonView params_ = fields_["params"];
  io::Job on_settled_;
  bool answered_ = false;
};

using RequestHandle = std::shared_ptr<Request>;

class Rpc {
 public:
  /// Gets the client's result, which is empty if it answered with an error.
  using Then = std::function<void(const JsonView&)>;

  explicit Rpc(Wire& wire) : wire_(wire) {}

  /// Takes a line from the client. Gives null unless it is a request or a notification.
  RequestHandle receive(LineFramer::Piece piece, std::string_view line);

  void notify(std::string_view method, const RawJson& params);
  void call(const std::string& id, std::string_view method, const RawJson& params, Then then);

  /// Tells the client that a call's answer no longer matters, unless it has come.
  void withdraw(const std::string& id);

 private:
  void refuse(std::string_view line, RpcCode code, const Error& error);

  Wire& wire_;
  std::map<std::string, Then> calls_;
};

/// Throws `invalid_input` with this message.
[[noreturn]] void refuse_params(const std::string& message);

/// A member that must be a string.
std::string text_of(const JsonView& object, std::string_view key);

/// A member that must be a list, if it is there.
std::vector<JsonView> list_of(const JsonView& object, std::string_view key);

}  // namespace drover::acp
