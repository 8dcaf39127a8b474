#include <drover/codex/classify.hpp>

#include <span>

namespace drover::codex {
namespace {

using enum ErrorCode;
using Entry = std::pair<std::string_view, ErrorCode>;

constexpr auto codex_variants = std::to_array<Entry>({
    {"unauthorized", authentication_error},
    {"usageLimitExceeded", usage_limit_exceeded},
    {"sessionBudgetExceeded", budget_exceeded},
    {"apiKeySpendLimitExceeded", usage_limit_exceeded},
    {"projectSpendLimitExceeded", usage_limit_exceeded},
    {"organizationSpendLimitExceeded", usage_limit_exceeded},
    {"rateLimitExceeded", rate_limit_exceeded},
    {"contextWindowExceeded", context_length_exceeded},
    {"serverOverloaded", server_overloaded},
    {"flexUnavailable", server_overloaded},
    {"policyCapacityUnavailable", server_overloaded},
    {"internalServerError", server_error},
    {"badRequest", invalid_request},
    {"modelNotFound", resource_not_found},
    {"cyberPolicy", cyber_policy},
    {"httpConnectionFailed", connection_failed},
    {"responseStreamConnectionFailed", connection_failed},
    {"responseStreamDisconnected", connection_failed},
    {"responseTooManyFailedAttempts", connection_failed},
});

constexpr auto provider_codes = std::to_array<Entry>({
    {"invalid_api_key", authentication_error},
    {"authentication_error", authentication_error},
    {"insufficient_quota", usage_limit_exceeded},
    {"usage_limit_reached", usage_limit_exceeded},
    {"rate_limit_exceeded", rate_limit_exceeded},
    {"context_length_exceeded", context_length_exceeded},
    {"server_is_overloaded", server_overloaded},
    {"server_error", server_error},
    {"model_not_found", resource_not_found},
    {"cyber_policy", cyber_policy},
});

std::optional<ErrorCode> look_up(std::span<const Entry> table, std::string_view name) {
  for (const auto& [key, code] : table) {
    if (key == name) return code;
  }
  return std::nullopt;
}

/// Codex passes a bare body on only for HTTP 400, so an unfamiliar one is an invalid request.
ErrorCode from_provider_body(std::string_view message) {
  const auto error = JsonView(message)["error"];
  if (!error.exists()) return unclassified;
  if (const auto code = look_up(provider_codes, error["code"].text())) return *code;
  return look_up(provider_codes, error["type"].text()).value_or(invalid_request);
}

}  // namespace

Error classify(const JsonView& turn_error) {
  Error error{unclassified, turn_error["message"].text()};
  if (error.message.empty()) error.message = "Codex reported a failed turn and gave no reason";

  const auto info = turn_error["codexErrorInfo"];
  auto variant = info.text();
  if (info.members().size() == 1) {
    const auto& [name, details] = info.members().front();
    variant = name;
    const auto status = JsonView(details)["httpStatusCode"].integer();
    if (status && *status >= 100 && *status <= 599) error.http_status = status;
  }

  error.code = variant == "other" ? from_provider_body(error.message)
                                  : look_up(codex_variants, variant).value_or(unclassified);
  if (error.code == connection_failed) {
    const auto status = error.http_status.value_or(0);
    if (status == 401 || status == 403) error.code = authentication_error;
    if (status == 429 && variant == "responseTooManyFailedAttempts")
      error.code = rate_limit_exceeded;
  }
  return error;
}

}  // namespace drover::codex
