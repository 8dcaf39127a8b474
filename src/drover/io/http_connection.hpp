#pragma once

// What the parts of the HTTP server know of each other.

#include <drover/io/http.hpp>
#include <drover/io/sender.hpp>
#include <drover/io/transport.hpp>

#include <list>

namespace drover::io {

/// An open connection, which is in its site's lists until it closes.
class Visitor {
 public:
  virtual ~Visitor() = default;
  virtual void close() = 0;
};

/// What the connections of one server share.
struct Site {
  using List = std::list<std::shared_ptr<Visitor>>;

  Loop& loop;
  HttpOptions options;
  HttpHandlers handlers;
  List waiting{};  ///< For a request; the oldest first.
  List busy{};
  std::size_t body_bytes = 0;  ///< Announced by the requests being read.
  std::unique_ptr<Sender> sender = std::make_unique<Sender>(loop);
};

void serve_http(std::shared_ptr<Site> site, std::unique_ptr<Transport> transport);

std::shared_ptr<Outlet> serve_websocket(std::shared_ptr<Site> site,
                                        std::unique_ptr<Transport> transport,
                                        const HttpRequest& request, std::string protocol);

}  // namespace drover::io
