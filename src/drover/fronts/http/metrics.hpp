#pragma once

#include <drover/fronts/http/fleet.hpp>
#include <drover/messages/endpoint_info.hpp>

#include <memory>

namespace drover::http {

/// The server's figures, for Prometheus.
class Metrics {
 public:
  enum class Delay : std::uint8_t { first_delta, loop_lag, journal_lag };

  Metrics();
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void observe(Delay kind, std::chrono::duration<double> delay);
  std::string text(const Fleet& fleet, const std::vector<EndpointInfo>& endpoints) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::http
