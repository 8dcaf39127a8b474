#pragma once

#include <drover/fronts/http/api.hpp>

namespace drover::http {

/// Answers with a session's events, as server-sent events. `head` is the response's.
void stream_events(Api& api, io::Responder& responder, io::HttpResponse head,
                   const SessionId& session, std::uint64_t after, bool follow);

/// Serves the API on a WebSocket until that closes.
void serve_socket(Api& api, io::Loop& loop, const Caller& caller,
                  const std::shared_ptr<io::Outlet>& outlet, io::Job on_request);

}  // namespace drover::http
