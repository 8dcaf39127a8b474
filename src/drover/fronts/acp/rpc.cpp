#include <drover/fronts/acp/rpc.hpp>
#include <drover/io/log.hpp>
#include <drover/messages/event.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <utility>

namespace drover::acp {
namespace {

JsonWriter envelope() {
  JsonWriter out;
  out.add("jsonrpc", "2.0");
  return out;
}

RpcCode code_of(ErrorCode code, std::string_view method) {
  if (code == ErrorCode::not_found) return RpcCode::not_found;
  if (code == ErrorCode::authentication_error) return RpcCode::auth_required;
  if (code == ErrorCode::usage_limit_exceeded) return RpcCode::usage_limit;
  // acpx takes "invalid params" from these two for a session that is gone, and starts an empty one.
  if (method == "session/load" || method == "session/resume") return RpcCode::internal;
  return code == ErrorCode::invalid_input || code == ErrorCode::unsupported
             ? RpcCode::invalid_params
             : RpcCode::internal;
}

bool is_id(const JsonView& id) { return id.is_string() || id.integer(); }

}  // namespace

void Request::reply(const RawJson& result) { answer("result", result); }

void Request::fail(const Error& error) { fail(code_of(error.code, method_), error); }

void Request::fail(RpcCode code, const Error& error) {
  if (id_.empty()) io::log_debug(fmt::format("{}: {}", method_, error.message));
  JsonWriter out;
  out.add("code", std::to_underlying(code)).add("message", error.message);
  answer("error", out.add("data", to_json(std::optional(error))).done());
}

void Request::guard(const io::Job& work) {
  try {
    work();
  } catch (...) {
    fail(current_error());
  }
}

void Request::answer(std::string_view key, const RawJson& value) {
  if (!std::exchange(answered_, true) && !id_.empty())
    wire_.send(envelope().splice("id", id_).add(key, value).done().text);
  settle();
}

void Request::settle() {
  if (on_settled_) std::exchange(on_settled_, nullptr)();
}

RequestHandle Rpc::receive(LineFramer::Piece piece, std::string_view line) {
  if (piece == LineFramer::Piece::oversized_head) {
    refuse(line, RpcCode::invalid_request,
           {ErrorCode::limit_exceeded,
            fmt::format("a message may take {} MiB", max_message_bytes >> 20U)});
  }
  line = trim(without_bom(line));
  if (piece != LineFramer::Piece::line || line.empty()) return nullptr;
  auto message = attempt([&] { return compact_json(line, "the message"); });
  if (!message.ok()) return refuse(line, RpcCode::parse_error, message.error()), nullptr;

  const JsonView fields(message.value().text);
  const auto id = fields["id"];
  if (fields["method"].is_string() && (!id.exists() || is_id(id)))
    return std::make_shared<Request>(wire_, std::move(message.value()));
  if (fields["result"].raw().empty() && fields["error"].raw().empty()) {
    refuse(line, RpcCode::invalid_request,
           {ErrorCode::invalid_input, "the message is not one JSON-RPC request or response"});
  } else if (const auto call = calls_.extract(id.text())) {
    call.mapped()(fields["result"]);
  }
  return nullptr;
}

/// The id mostly stands before the parameters, so a client can be told which request was at fault.
void Rpc::refuse(std::string_view line, RpcCode code, const Error& error) {
  std::string head(line.substr(0, line.find(R"("params")")));
  if (head.size() < line.size()) head += R"("params":0})";
  const auto id = is_json(head) ? JsonView(head)["id"] : JsonView();
  Request(wire_, JsonWriter().add("id", is_id(id) ? id.copy() : RawJson{}).done())
      .fail(code, error);
}

void Rpc::notify(std::string_view method, const RawJson& params) {
  wire_.send(envelope().add("method", method).add("params", params).done().text);
}

void Rpc::call(const std::string& id, std::string_view method, const RawJson& params, Then then) {
  calls_[id] = std::move(then);
  wire_.send(envelope().add("id", id).add("method", method).add("params", params).done().text);
}

void Rpc::withdraw(const std::string& id) {
  if (calls_.erase(id) > 0) notify("$/cancel_request", JsonWriter().add("requestId", id).done());
}

void refuse_params(const std::string& message) { throw Failure(ErrorCode::invalid_input, message); }

std::string text_of(const JsonView& object, std::string_view key) {
  const auto value = object[key];
  if (!value.is_string()) refuse_params(fmt::format("`{}` must be a string", key));
  return value.text();
}

std::vector<JsonView> list_of(const JsonView& object, std::string_view key) {
  const auto value = object[key];
  if (value.exists() && !value.raw().starts_with('['))
    refuse_params(fmt::format("`{}` must be a list", key));
  return value.items();
}

}  // namespace drover::acp
