#include <drover/codex/classify.hpp>
#include <drover/codex/limits.hpp>

#include <clocale>
#include <ctime>

namespace drover::codex {

std::vector<QuotaWindow> quota_windows(const JsonView& params) {
  const auto limits = params["rateLimits"];
  std::vector<QuotaWindow> windows;
  for (const char* name : {"primary", "secondary"}) {
    const auto window = limits[name];
    if (!window.exists()) continue;
    const auto limit = limits["limitId"].text();
    auto& added = windows.emplace_back(QuotaWindow{
        limit.empty() || limit == "codex" ? name : limit + "." + name,
        window["usedPercent"].integer().value_or(0), window["windowDurationMins"].integer()});
    // Any later time would overflow a clock.
    constexpr std::int64_t year_2200 = 7'258'118'400;
    if (const auto resets = window["resetsAt"].integer(); resets > 0 && resets < year_2200)
      added.resets = Event::Time(std::chrono::seconds(resets.value_or(0)));
  }
  return windows;
}

std::optional<Event::Time> exhausted_until(const std::vector<QuotaWindow>& windows) {
  std::optional<Event::Time> latest;
  for (const auto& window : windows) {
    if (window.used_percent >= 100) latest = std::max(latest, window.resets);
  }
  return latest;
}

std::optional<Event::Time> reset_time(std::string_view message, Event::Time now) {
  constexpr std::string_view lead = "ry again at ";
  const auto start = message.rfind(lead);
  if (start == std::string_view::npos) return std::nullopt;
  // Such as `6:20 PM.` or `Jan 8th, 2027 5:38 AM.`
  std::string words(message.substr(start + lead.size()));
  const auto comma = words.find(',');
  const bool has_date = comma >= 2 && comma < sizeof("Jan 31st");
  if (has_date) words.erase(comma - 2, 2);

  const auto seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  static const locale_t english = newlocale(LC_ALL_MASK, "C", nullptr);
  const char* format = has_date ? "%b %d, %Y %I:%M %p" : "%I:%M %p";
  if (strptime_l(words.c_str(), format, &local, english) == nullptr || local.tm_year >= 300)
    return std::nullopt;
  local.tm_sec = 0;
  local.tm_isdst = -1;
  return Event::Time(std::chrono::seconds(mktime(&local)));
}

std::optional<Error> retried_refusal(const Message& message) {
  if (message.method != "error") return std::nullopt;
  const JsonView params(message.body.text);
  const auto error = classify(params["error"]);
  const bool is_limit = error.http_status == 429 || error.code == ErrorCode::rate_limit_exceeded;
  if (!params["willRetry"].is_true() || !is_limit) return std::nullopt;
  const auto details = params["error"]["additionalDetails"].text();
  return Error{ErrorCode::rate_limit_exceeded, details.empty() ? error.message : details,
               error.http_status};
}

}  // namespace drover::codex
