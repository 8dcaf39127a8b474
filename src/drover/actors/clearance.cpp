#include <drover/actors/clearance.hpp>
#include <drover/codex/limits.hpp>
#include <drover/launch/homes.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

using namespace std::chrono_literals;

/// What opening a thread takes, with some room for its commands.
constexpr std::size_t own_process_bytes = 64U << 20U;
constexpr std::size_t shared_thread_bytes = 2U << 20U;

/// A request that is always refused, as one too large for a limit is, must not be every probe.
constexpr Duration own_backoff = 100ms;
constexpr Duration longest_own_backoff = 1min;

Event::Time wall_time() { return std::chrono::floor<Duration>(std::chrono::system_clock::now()); }

bool is_limit(const Error& error) {
  return error.code == ErrorCode::rate_limit_exceeded ||
         error.code == ErrorCode::usage_limit_exceeded;
}

/// Whether another endpoint could take the same request.
bool is_outage(const Error& error) {
  using enum ErrorCode;
  return error.code == connection_failed || error.code == server_error ||
         error.code == server_overloaded || error.code == authentication_error;
}

}  // namespace

Notice pause_notice(const std::string& endpoint, const fleet::Refusal& cause) {
  const auto resets = cause.reset ? std::optional(cause.reset->shown) : std::nullopt;
  return {
      .kind = "paused",
      .message = fmt::format("The endpoint `{}` is paused{}: {}", endpoint,
                             resets ? " until " + format_time(*resets) : "", cause.error.message),
      .resets = resets};
}

Clearance::~Clearance() {
  if (round_ > 0) report(TurnOver{});
}

void Clearance::report(TurnNews::Body news) {
  tell(session_->services.dispatcher,
       TurnNews{static_cast<fleet::Ticket>(session_->key), std::move(news)});
}

/// Other sessions and the API get to see it, and an endpoint may have repeated a key.
Error Clearance::shareable(Error error) const {
  session_->choices.get()->secrets.redact(error.message);
  return error;
}

std::size_t Clearance::thread_bytes() const {
  return launch::shared_group(*session_->choices.get()) ? shared_thread_bytes : own_process_bytes;
}

void Clearance::ask(bool has_thread) {
  const auto choices = session_->choices.get();
  fleet::Needs needs{.tenant = std::string(tenant_of(session_->id)),
                     .memory = has_thread ? 0 : thread_bytes(),
                     .waits_for_quota = choices->given.waits_for_quota};
  for (const auto& provider : choices->pool) needs.endpoints.push_back(provider.name);
  if (needs.endpoints.empty()) needs.endpoints = {choices->provider.name};
  if (std::ranges::count(needs.endpoints, endpoint_) > 0) {
    needs.favourite = endpoint_;
  } else if (choices->has_used_provider) {
    needs.favourite = choices->provider.name;
  }
  // In this order they are tried when all are down.
  std::ranges::sort(needs.endpoints, {}, [&](const std::string& name) {
    return std::tuple(setbacks_.failed_endpoints.contains(name), name != needs.favourite,
                      std::ranges::find(choices->pool, name, &codex::Provider::name));
  });
  AskToRun question{static_cast<fleet::Ticket>(session_->key), caf::actor(&self_), ++round_,
                    std::move(needs), choices->given.priority.value_or(0)};
  delayed_ = {};
  if (delay_ == Duration{}) return tell(session_->services.dispatcher, std::move(question));
  delayed_ = self_.after(delay_, [this, question = std::move(question)] {
    delay_ = {};
    tell(session_->services.dispatcher, question);
  });
}

std::optional<Notice> Clearance::move_to(const std::string& endpoint) {
  const auto choices = session_->choices.get();
  const auto chosen = std::ranges::find(choices->pool, endpoint, &codex::Provider::name);
  if (chosen == choices->pool.end()) return std::nullopt;
  auto earlier = std::exchange(endpoint_, endpoint);
  if (earlier.empty() && choices->has_used_provider) earlier = choices->provider.name;
  auto moved = *choices;
  moved.provider = *chosen;
  session_->choices.set(std::make_shared<const codex::Choices>(std::move(moved)));
  if (earlier.empty() || earlier == endpoint) return std::nullopt;
  return Notice{"failover", fmt::format("The session moves from the endpoint `{}` to `{}`.",
                                        earlier, endpoint)};
}

void Clearance::begin_thread() {
  endpoint_ = session_->choices.get()->provider.name;
  exhausted_until_.reset();
}

bool Clearance::observe(const codex::Message& message) {
  const std::string_view method = message.method;
  if (method == codex::quota_method) return report_quota(JsonView(message.body.text)), true;
  const bool is_delta = method.ends_with("elta");
  if (is_delta && attempt_.accepted && attempt_.text_open) return false;
  if (auto refusal = codex::retried_refusal(message)) {
    attempt_.accepted = false;
    report(fleet::Refusal{shareable(std::move(*refusal))});
  }
  if (!message.agent.empty() || !method.starts_with("item/")) return false;
  attempt_.text_open = is_delta;
  if (attempt_.accepted) return false;
  const auto type = JsonView(message.body.text)["item"]["type"].text();
  // Only a compaction comes before Codex takes the prompt.
  if (type == "contextCompaction") return false;
  attempt_.prompt_taken = true;
  if (type == "userMessage") return false;
  attempt_.accepted = true;
  setbacks_.refusals = 0;
  report(RequestAccepted{});
  return false;
}

fleet::Reset Clearance::reset_at(Event::Time time) const {
  return {time, self_.now() + (time - wall_time())};
}

void Clearance::report_quota(const JsonView& params) {
  QuotaReport quota{endpoint_, codex::quota_windows(params)};
  const auto until = codex::exhausted_until(quota.windows);
  if (until && *until > wall_time()) quota.exhausted_until = reset_at(*until);
  exhausted_until_ = quota.exhausted_until;
  report(std::move(quota));
}

std::optional<fleet::Reset> Clearance::reset_of(const Error& usage_limit) const {
  if (exhausted_until_ && exhausted_until_->at > self_.now()) return exhausted_until_;
  // With its own `TZ`, Codex has named the time in a zone that is not ours.
  if (session_->choices.get()->given.env.contains("TZ")) return std::nullopt;
  const auto minute = codex::reset_time(usage_limit.message, wall_time());
  if (!minute || *minute + 1min <= wall_time()) return std::nullopt;
  // Probes go out from the minute's beginning. Its end is what can be promised.
  return fleet::Reset{*minute + 1min, reset_at(*minute).at};
}

std::optional<Notice> Clearance::retry_after(const Error& error) {
  if (is_limit(error)) return wait_after(error);
  const auto pool_size = session_->choices.get()->pool.size();
  if (pool_size == 0 || !is_outage(error)) return std::nullopt;
  report(EndpointFailed{shareable(error)});
  // One that has failed is tried again only while the others are paused.
  setbacks_.failed_endpoints.insert(endpoint_);
  if (setbacks_.failed_endpoints.size() >= pool_size) return std::nullopt;
  return Notice{"paused", fmt::format("The endpoint `{}` is down: {}", endpoint_, error.message)};
}

std::optional<Notice> Clearance::wait_after(const Error& error) {
  const auto choices = session_->choices.get();
  const bool is_quota = error.code == ErrorCode::usage_limit_exceeded;
  const fleet::Refusal refusal{shareable(error), is_quota ? reset_of(error) : std::nullopt};
  report(refusal);
  if (is_quota && !refusal.reset && !choices->given.waits_for_quota && choices->pool.empty())
    return std::nullopt;
  if (refusal.reset) setbacks_.refusals = 0;
  if (setbacks_.refusals++ == 0)
    setbacks_.since = refusal.reset ? std::max(refusal.reset->at, self_.now()) : self_.now();
  if (!is_quota) {
    if (self_.now() - setbacks_.since >= session_->services.settings.timeouts.paused)
      return std::nullopt;
    if (setbacks_.refusals > 2) {
      delay_ = std::min<Duration>(
          own_backoff * (1U << std::min<std::size_t>(setbacks_.refusals, 16)), longest_own_backoff);
      report(StandAside{});
    }
  }
  return pause_notice(endpoint_, refusal);
}

void Clearance::stand_aside() {
  ++round_;
  delayed_ = {};
  report(StandAside{});
}

void Clearance::end_turn(bool keeps_thread) {
  ++round_;
  delayed_ = {};
  delay_ = {};
  setbacks_ = {};
  report(TurnOver{keeps_thread ? thread_bytes() : 0});
}

}  // namespace drover
