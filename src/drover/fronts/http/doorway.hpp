#pragma once

#include <drover/fronts/http/api.hpp>
#include <drover/fronts/http/metrics.hpp>

namespace drover::http {

/// Takes each HTTP request to what answers it.
class Doorway {
 public:
  Doorway(Api& api, io::Loop& loop, const Access& access, const Metrics& metrics)
      : api_(api), loop_(loop), access_(access), metrics_(metrics) {}

  io::HttpHandlers handlers();

  /// When a caller last used the API. Probes and scrapes do not count.
  std::chrono::steady_clock::time_point last_use() const { return last_use_; }

 private:
  std::optional<io::HttpResponse> screen(const io::HttpRequest& head) const;
  void serve(const io::HttpRequest& request, const std::shared_ptr<io::Responder>& responder);
  std::string headers_for(const io::HttpRequest& request) const;

  Api& api_;
  io::Loop& loop_;
  const Access& access_;
  const Metrics& metrics_;
  std::chrono::steady_clock::time_point last_use_ = std::chrono::steady_clock::now();
};

}  // namespace drover::http
