#include <drover/fronts/http/metrics.hpp>

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace drover::http {

struct Metrics::State {
  prometheus::Histogram* histogram(const char* name, const char* help) {
    const prometheus::Histogram::BucketBoundaries seconds{
        0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60};
    return &prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, seconds);
  }

  prometheus::Registry registry;
  std::array<prometheus::Histogram*, 3> delays{
      histogram("drover_first_delta_seconds", "From accepting a turn to its first delta."),
      histogram("drover_loop_lag_seconds", "How late the event loop runs a timer."),
      histogram("drover_journal_lag_seconds", "From numbering an event to showing it.")};
};

Metrics::Metrics() : state_(std::make_unique<State>()) {}
Metrics::~Metrics() = default;

void Metrics::observe(Delay kind, std::chrono::duration<double> delay) {
  state_->delays.at(static_cast<std::size_t>(kind))->Observe(delay.count());
}

std::string Metrics::text(const Fleet& fleet, const std::vector<EndpointInfo>& endpoints) const {
  prometheus::Registry now;
  const auto gauge = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildGauge().Name(name).Help(help).Register(now);
  };
  const auto counter = [&](const char* name, const char* help) -> auto& {
    return prometheus::BuildCounter().Name(name).Help(help).Register(now);
  };
  const auto add = [](auto& family, const prometheus::Labels& labels, auto value) {
    family.Add(labels).Increment(static_cast<double>(value));
  };

  const auto [states, queued] = fleet.census();
  auto& sessions = gauge("drover_sessions", "Open sessions.");
  for (std::size_t i = 0; i < states.size(); ++i)
    add(sessions, {{"state", std::string(names_of(SessionState{}).at(i))}}, states.at(i));
  add(gauge("drover_queue_depth", "Turns that are accepted and have not started."), {}, queued);

  auto& turns = counter("drover_turns_total", "Finished turns.");
  auto& tokens = counter("drover_tokens_total", "Tokens that models have reported.");
  auto& restarts = counter("drover_restarts_total", "Codex processes that died under a session.");
  for (const auto& [tenant, tally] : fleet.tallies()) {
    for (std::size_t i = 0; i < tally.turns.size(); ++i)
      add(turns, {{"tenant", tenant}, {"status", std::string(names_of(TurnStatus{}).at(i))}},
          tally.turns.at(i));
    const auto& usage = *tally.usage;
    for (const auto& [kind, count] : {std::pair{"input", usage.input_tokens},
                                      {"cached_input", usage.cached_input_tokens},
                                      {"output", usage.output_tokens},
                                      {"reasoning", usage.reasoning_tokens}})
      add(tokens, {{"tenant", tenant}, {"kind", kind}}, count);
    add(restarts, {{"tenant", tenant}}, tally.restarts);
  }

  auto& state = gauge("drover_endpoint_state", "1 for the state that an endpoint is in.");
  auto& running = gauge("drover_endpoint_running", "Turns that an endpoint has been sent.");
  auto& waiting = gauge("drover_endpoint_waiting", "Turns that wait to be sent to an endpoint.");
  auto& refusals =
      counter("drover_endpoint_refusals_total", "Requests that met a rate or usage limit.");
  auto& used =
      gauge("drover_quota_used_ratio", "How much of a usage limit its provider reports as used.");
  auto& resets = gauge("drover_quota_reset_timestamp_seconds", "When a usage limit resets.");
  for (const auto& endpoint : endpoints) {
    const prometheus::Labels labels{{"endpoint", endpoint.name}};
    for (const auto name : names_of(endpoint.state))
      add(state, {{"endpoint", endpoint.name}, {"state", std::string(name)}},
          name == name_of(endpoint.state));
    add(running, labels, endpoint.running);
    add(waiting, labels, endpoint.waiting);
    add(refusals, labels, endpoint.refusals);
    for (const auto& window : endpoint.quota) {
      const prometheus::Labels which{{"endpoint", endpoint.name}, {"window", window.name}};
      add(used, which, static_cast<double>(window.used_percent) / 100);
      if (window.resets) add(resets, which, std::chrono::system_clock::to_time_t(*window.resets));
    }
  }
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(now.Collect()) + serializer.Serialize(state_->registry.Collect());
}

}  // namespace drover::http
