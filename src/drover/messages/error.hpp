#pragma once

#include <drover/messages/names.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>

namespace drover {

enum class ErrorCode : std::uint8_t {
  // The model's side.
  unclassified,
  authentication_error,
  usage_limit_exceeded,
  rate_limit_exceeded,
  context_length_exceeded,
  server_overloaded,
  server_error,
  invalid_request,
  resource_not_found,
  cyber_policy,
  connection_failed,
  invalid_output,
  // Codex's side.
  process_exited,
  protocol_error,
  request_timeout,
  stalled,
  delivery_unknown,
  history_lost,
  workspace_lost,
  cancel_unconfirmed,
  version_mismatch,
  install_failed,
  // The caller's side.
  invalid_input,
  unsupported,
  limit_exceeded,
  budget_exceeded,
  session_busy,
  not_found,
  conflict,
  unauthorized,
  forbidden,
  // Drover's side.
  overloaded,
  storage_error,
  closed,
  internal_error,
};

constexpr auto names_of(ErrorCode /*tag*/) {
  return std::to_array<std::string_view>({
      "unclassified",
      "authentication_error",
      "usage_limit_exceeded",
      "rate_limit_exceeded",
      "context_length_exceeded",
      "server_overloaded",
      "server_error",
      "invalid_request",
      "resource_not_found",
      "cyber_policy",
      "connection_failed",
      "invalid_output",
      "process_exited",
      "protocol_error",
      "request_timeout",
      "stalled",
      "delivery_unknown",
      "history_lost",
      "workspace_lost",
      "cancel_unconfirmed",
      "version_mismatch",
      "install_failed",
      "invalid_input",
      "unsupported",
      "limit_exceeded",
      "budget_exceeded",
      "session_busy",
      "not_found",
      "conflict",
      "unauthorized",
      "forbidden",
      "overloaded",
      "storage_error",
      "closed",
      "internal_error",
  });
}

struct Error {
  ErrorCode code = ErrorCode::unclassified;
  std::string message;
  std::optional<std::int64_t> http_status = std::nullopt;

  /// Whether the same work may succeed later with nothing changed.
  bool retryable() const;

  bool operator==(const Error&) const = default;
};

/// The one exception that Drover throws.
class Failure : public std::runtime_error {
 public:
  explicit Failure(const Error& error)
      : std::runtime_error(error.message), code_(error.code), http_status_(error.http_status) {}
  Failure(ErrorCode code, const std::string& message) : Failure(Error{code, message}) {}

  Error error() const { return {code_, what(), http_status_}; }

 private:
  ErrorCode code_;
  std::optional<std::int64_t> http_status_;
};

/// The exception being handled, as a value. Call it inside a `catch` block.
Error current_error();

/// The value of work that has none.
struct Done {};

/// A value, or the reason why there is none.
template <class T>
class Result {
 public:
  Result() : Result(Error{ErrorCode::internal_error, "no result was given"}) {}
  Result(T value) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  bool ok() const { return state_.index() == 0; }
  const Error& error() const { return std::get<Error>(state_); }

  /// Throws `Failure` unless `ok()`.
  T& value() {
    if (!ok()) throw Failure(error());
    return std::get<T>(state_);
  }

 private:
  std::variant<T, Error> state_;
};

/// Runs `work` and gives what it returns or throws.
template <class Work>
auto attempt(const Work& work) -> Result<decltype(work())> {
  try {
    return work();
  } catch (...) {
    return current_error();
  }
}

}  // namespace drover
