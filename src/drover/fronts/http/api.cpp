#include <drover/fronts/http/api.hpp>
#include <drover/messages/text.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace drover::http {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;  ///< Below `/v1`. The first `*` is a session.
  Operation* operation;
  std::string_view parameters{};
};

constexpr auto routes = std::to_array<Route>({
    {"GET", "sessions", list_sessions, "after limit prefix state"},
    {"PUT", "sessions/*", put_session},
    {"GET", "sessions/*", get_session},
    {"PATCH", "sessions/*", patch_session},
    {"DELETE", "sessions/*", delete_session},
    {"POST", "sessions/*/fork", fork_session},
    {"POST", "sessions/*/compact", compact_session},
    {"POST", "sessions/*/stop", stop_session},
    {"POST", "sessions/*/wake", wake_session},
    {"GET", "sessions/*/messages", get_messages, "after limit"},
    {"GET", "sessions/*/events", get_events, "after follow"},
    {"GET", "sessions/*/patch", get_patch},
    {"GET", "sessions/*/tree", get_session_tree},
    {"GET", "sessions/*/turns", list_turns, "after limit"},
    {"PUT", "sessions/*/turns/*", put_turn},
    {"GET", "sessions/*/turns/*", get_turn, "wait"},
    {"POST", "sessions/*/turns/*/cancel", cancel_turn},
    {"PUT", "sessions/*/turns/*/inputs/*", put_input},
    {"PUT", "sessions/*/tool-results/*", put_tool_result},
    {"PUT", "sessions/*/approvals/*", put_approval},
    {"GET", "approvals", list_approvals, "after limit"},
    {"GET", "tool-calls", list_tool_calls, "after limit"},
    {"GET", "fleet", get_fleet},
    {"GET", "tree", get_tree, "limit"},
    {"GET", "endpoints", list_endpoints},
    {"GET", "workers", list_workers},
    {"GET", "models", list_models},
});

/// The path's parameters, if it has the route's shape.
std::optional<std::vector<std::string>> match(std::string_view shape,
                                              const std::vector<std::string>& path) {
  if (path.empty() || path.front() != "v1") return std::nullopt;
  std::vector<std::string> found;
  for (const auto& step : path | std::views::drop(1)) {
    const auto wanted = shape.substr(0, shape.find('/'));
    if (step.empty() || (wanted != "*" && wanted != step)) return std::nullopt;
    if (wanted == "*") found.push_back(step);
    shape.remove_prefix(std::min(wanted.size() + 1, shape.size()));
  }
  return shape.empty() ? std::optional(found) : std::nullopt;
}

void start(Call& call, const Route& route, std::vector<std::string> ids, std::string_view body) {
  for (const auto& [name, value] : call.target.query) {
    if (!fmt::format(" {} ", route.parameters).contains(' ' + name + ' '))
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("unknown parameter `{}`; known here: {}", name,
                                route.parameters.empty() ? "none" : route.parameters));
  }
  if (!ids.empty()) {
    call.session = call.caller.session(checked_name(ids.front(), "a session"));
    call.ids.assign(ids.begin() + 1, ids.end());
  }
  if (body = trim(without_bom(body)); !body.empty()) call.body = compact_json(body, "the body");
  if (!call.body.text.starts_with('{'))
    throw Failure(ErrorCode::invalid_input, "the body must be a JSON object");
  route.operation(call);
}

}  // namespace

void dispatch(const std::shared_ptr<Call>& call, std::string_view method, std::string_view body) {
  call->guard([&] {
    std::vector<std::string_view> allowed;
    for (const auto& route : routes) {
      auto ids = match(route.path, call->target.path);
      if (ids && route.method == method) return start(*call, route, std::move(*ids), body);
      if (ids) allowed.push_back(route.method);
    }
    if (allowed.empty())
      throw Failure(ErrorCode::not_found, "there is no such route; /openapi.json lists them");
    throw Failure({ErrorCode::invalid_input,
                   fmt::format("this route takes {}", fmt::join(allowed, ", ")), 405});
  });
}

void Call::fail(Error error) const {
  const auto prefix = '`' + caller.session({}).value;
  if (const auto at = error.message.find(prefix); at != std::string::npos)
    error.message.erase(at + 1, prefix.size() - 1);
  reply(std::move(error));
}

JsonView Call::fields(std::initializer_list<std::string_view> known) const {
  JsonView view(body.text);
  for (const auto& [key, value] : view.members()) {
    if (std::ranges::count(known, key) == 0)
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("unknown key `{}`; known here: {}", key, fmt::join(known, ", ")));
  }
  return view;
}

std::string_view Call::parameter(std::string_view name) const {
  const auto found = target.query.find(name);
  return found == target.query.end() ? std::string_view() : found->second;
}

std::uint64_t Call::number(std::string_view name, std::uint64_t usual, std::uint64_t least,
                           std::uint64_t most) const {
  const auto text = parameter(name);
  if (text.empty()) return usual;
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc{} && end == text.end() && value >= least && value <= most) return value;
  throw Failure(ErrorCode::invalid_input,
                fmt::format("`{}` must be a whole number from {} to {}", name, least, most));
}

unsigned status_of(const Error& error) {
  switch (error.code) {
    case ErrorCode::invalid_input:
    case ErrorCode::unsupported:
      return static_cast<unsigned>(error.http_status.value_or(400));
    case ErrorCode::unauthorized:
      return 401;
    case ErrorCode::forbidden:
      return 403;
    case ErrorCode::not_found:
      return 404;
    case ErrorCode::conflict:
    case ErrorCode::session_busy:
    case ErrorCode::history_lost:
    case ErrorCode::workspace_lost:
      return 409;
    case ErrorCode::limit_exceeded:
      return 413;
    case ErrorCode::overloaded:
      return 429;
    case ErrorCode::closed:
    case ErrorCode::storage_error:
      return 503;
    default:
      return 500;
  }
}

RawJson problem(const Error& error, unsigned status) {
  JsonWriter out;
  out.add("title", error.code)
      .add("status", status)
      .add("detail", error.message)
      .add("code", error.code);
  return out.add("retryable", error.retryable() || status == 503).done();
}

std::string checked_name(std::string id, std::string_view whose) {
  check_id(id, whose);
  // No client could spell these two in a path.
  if (id == "." || id == "..")
    throw Failure(ErrorCode::invalid_input, fmt::format("{}'s id cannot be `{}`", whose, id));
  return id;
}

std::string text_in(const JsonView& body, std::string_view key) {
  const auto value = body[key];
  if (value.exists() && !value.is_string())
    throw Failure(ErrorCode::invalid_input, fmt::format("`{}` must be text", key));
  return value.text();
}

RawJson page(std::string_view key, const std::vector<RawJson>& items, std::string_view next) {
  return JsonWriter()
      .add(key, json_array(items))
      .add("next", next.empty() ? RawJson{} : json_string(next))
      .done();
}

RawJson event_for(const Caller& caller, std::string_view json) {
  RawJson event{{}};
  append_event(event.text, json, caller.tenant);
  return event;
}

}  // namespace drover::http
