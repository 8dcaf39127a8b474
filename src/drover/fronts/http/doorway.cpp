#include <drover/fronts/http/assets.hpp>
#include <drover/fronts/http/channels.hpp>
#include <drover/fronts/http/doorway.hpp>

namespace drover::http {
namespace {

constexpr std::string_view usual_headers =
    "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n";

/// The dashboard can load nothing from elsewhere, and can turn no text into markup.
constexpr std::string_view page_headers =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src "
    "'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for "
    "'script'\r\nReferrer-Policy: no-referrer\r\n";

io::HttpResponse refusal(const Error& error, unsigned status, std::string headers) {
  if (status == 401) headers += "WWW-Authenticate: Bearer\r\n";
  if (status == 405)
    headers += "Allow: " + error.message.substr(error.message.find_first_of("DGP")) + "\r\n";
  if (status == 429 || status == 503) headers += "Retry-After: 1\r\n";
  return {status, problem(error, status).text, "application/problem+json", std::move(headers)};
}

io::HttpResponse response_to(Result<RawJson> result, std::string headers) {
  if (!result.ok()) return refusal(result.error(), status_of(result.error()), std::move(headers));
  return {.body = std::move(result.value().text), .headers = std::move(headers)};
}

std::string_view path_of(const io::HttpRequest& request) {
  return std::string_view(request.target).substr(0, request.target.find('?'));
}

bool reads(const io::HttpRequest& request) {
  return request.method == "GET" || request.method == "HEAD";
}

}  // namespace

io::HttpHandlers Doorway::handlers() {
  return {
      [this](const io::HttpRequest& head) { return screen(head); },
      [this](const io::HttpRequest& request, const auto& responder) { serve(request, responder); },
      [](unsigned status, const std::string& reason) {
        const auto code = status == 400   ? ErrorCode::invalid_input
                          : status == 429 ? ErrorCode::overloaded
                                          : ErrorCode::limit_exceeded;
        return refusal({code, reason}, status, std::string(usual_headers));
      }};
}

std::string Doorway::headers_for(const io::HttpRequest& request) const {
  return access_.cross_origin_headers(request).append(usual_headers);
}

/// Answers all that needs no body, and all that is refused.
std::optional<io::HttpResponse> Doorway::screen(const io::HttpRequest& head) const {
  auto answer = attempt([&]() -> std::optional<io::HttpResponse> {
    access_.check_address(head);
    const auto path = path_of(head);
    if (head.method == "OPTIONS" && head.headers.contains("access-control-request-method"))
      return io::HttpResponse{};
    if (reads(head) && path == "/healthz") {
      api_.refuse_if_draining();
      return io::HttpResponse{200, R"({"status":"ok"})"};
    }
    if (const auto file =
            reads(head) && path.starts_with('/') ? dashboard_file(path) : std::nullopt)
      return io::HttpResponse{200, std::string(file->bytes), file->type, std::string(page_headers)};

    const auto& caller = access_.identify(head);
    if (reads(head) && path == "/openapi.json")
      return io::HttpResponse{200, std::string(openapi_description())};
    if (path == "/metrics" && !caller.tenant.empty())
      throw Failure(ErrorCode::forbidden,
                    "the metrics are of all tenants, and need the operator's token");
    if (path == "/v1/ws" && !head.is_upgrade)
      throw Failure(ErrorCode::invalid_input, "this route is a WebSocket");
    return std::nullopt;
  });
  if (!answer.ok()) return response_to(answer.error(), headers_for(head));
  if (answer.value()) answer.value()->headers += headers_for(head);
  return std::move(answer.value());
}

void Doorway::serve(const io::HttpRequest& request,
                    const std::shared_ptr<io::Responder>& responder) {
  const auto note_use = [this] { last_use_ = std::chrono::steady_clock::now(); };
  // A scraper must not keep an idle server alive.
  if (path_of(request) != "/metrics") note_use();
  const auto& caller = access_.identify(request);
  if (path_of(request) == "/v1/ws") {
    const bool is_offered = request.header("sec-websocket-protocol").contains("drover");
    return serve_socket(api_, loop_, caller, responder->upgrade(is_offered ? "drover" : ""),
                        note_use);
  }
  const auto call = std::make_shared<Call>(api_, caller);
  const auto headers = headers_for(request);
  call->reply = [responder, headers](Result<RawJson> result) {
    responder->respond(response_to(std::move(result), headers));
  };
  if (reads(request) && path_of(request) == "/metrics") {
    return call->ask(ListEndpoints{}, [this, responder, headers](const auto& endpoints) {
      responder->respond(
          {200, metrics_.text(api_.fleet, endpoints), "text/plain; version=0.0.4", headers});
    });
  }
  call->is_abandoned = [responder] { return responder->is_gone(); };
  call->reply_with_events = [&api = api_, responder, headers](const SessionId& session,
                                                              std::uint64_t after, bool follow) {
    stream_events(api, *responder, {.headers = headers}, session, after, follow);
  };
  call->guard([&] {
    call->target = io::parse_target(request.target);
    if (const auto last = request.header("last-event-id");
        !last.empty() && path_of(request).ends_with("/events"))
      call->target.query["after"] = last;
    dispatch(call, request.method, request.body);
  });
}

}  // namespace drover::http
