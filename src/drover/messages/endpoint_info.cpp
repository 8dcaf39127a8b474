#include <drover/messages/endpoint_info.hpp>

namespace drover {
namespace {

template <class Number>
RawJson number_or_null(const std::optional<Number>& number) {
  return number ? json_number(static_cast<double>(*number)) : RawJson{};
}

RawJson time_or_null(const std::optional<Event::Time>& time) {
  return time ? json_string(format_time(*time)) : RawJson{};
}

}  // namespace

RawJson to_json(const EndpointInfo& endpoint) {
  std::vector<RawJson> quota;
  for (const auto& window : endpoint.quota) {
    JsonWriter out;
    out.add("name", window.name).add("used_percent", window.used_percent);
    out.add("minutes", number_or_null(window.minutes)).add("resets", time_or_null(window.resets));
    quota.push_back(out.done());
  }
  JsonWriter out;
  out.add("name", endpoint.name).add("state", endpoint.state).add("running", endpoint.running);
  out.add("waiting", endpoint.waiting).add("refusals", endpoint.refusals);
  out.add("reason", to_json(endpoint.reason)).add("resets", time_or_null(endpoint.resets));
  out.add("concurrency", number_or_null(endpoint.concurrency));
  out.add("turns_per_second", number_or_null(endpoint.turns_per_second));
  return out.add("quota", json_array(quota)).done();
}

}  // namespace drover
