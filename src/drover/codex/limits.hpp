#pragma once

// What Codex says of an account's rate and usage limits.

#include <drover/codex/wire.hpp>
#include <drover/messages/endpoint_info.hpp>

namespace drover::codex {

/// It names no thread, and comes with every response.
inline constexpr std::string_view quota_method = "account/rateLimits/updated";

/// Empty unless the provider reports a quota.
std::vector<QuotaWindow> quota_windows(const JsonView& params);

/// When the last of those ends that are used up.
std::optional<Event::Time> exhausted_until(const std::vector<QuotaWindow>& windows);

/// The minute in which a usage limit ends. Codex gives it only in the error's words, in local time,
/// and leaves out a date that is that of `now`.
std::optional<Event::Time> reset_time(std::string_view message, Event::Time now);

/// The refusal, if `message` says that Codex will itself repeat a request that met a rate limit.
std::optional<Error> retried_refusal(const Message& message);

}  // namespace drover::codex
