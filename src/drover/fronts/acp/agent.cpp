#include <drover/fronts/acp/agent.hpp>
#include <drover/fronts/acp/listing.hpp>

#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace drover::acp {
namespace {

constexpr std::size_t max_waiting_requests = 1024;

constexpr auto introduction =
    R"({"protocolVersion":1,)"
    R"("agentInfo":{"name":"drover","title":"Drover","version":")" DROVER_VERSION R"("},)"
    R"("agentCapabilities":{"loadSession":true,)"
    R"("promptCapabilities":{"image":true,"embeddedContext":true},)"
    R"("mcpCapabilities":{"http":true},)"
    R"("sessionCapabilities":{"list":{},"resume":{},"fork":{},"close":{},"delete":{},"title":{},)"
    R"("additionalDirectories":{},"systemPrompt":{}}},)"
    R"("authMethods":[{"id":"api-key","name":"API key",)"
    R"("description":"Set OPENAI_API_KEY for Drover, or run `codex login`"}],)"
    R"("_meta":{"steering":{"supported":true}}})";

SessionId new_session_id() { return {std::string(session_prefix) + random_name()}; }

SessionId session_in(const Request& request) {
  SessionId id{text_of(request.params(), "sessionId")};
  if (!id.value.starts_with(session_prefix) || !tenant_of(id).empty())
    throw Failure(ErrorCode::not_found, fmt::format("there is no ACP session `{}`", id.value));
  return id;
}

}  // namespace

Agent::Agent(io::Loop& loop, Wire& wire, Presets presets, std::function<void(std::string)> on_key)
    : link_{loop, wire}, presets_(std::move(presets)), on_key_(std::move(on_key)) {}

void Agent::attach(Port* port) {
  link_.port = port;
  if (port == nullptr || !authenticating_) return;
  std::exchange(authenticating_, nullptr)->reply();
  for (const auto& request : std::exchange(behind_authentication_, {})) route(request);
}

void Agent::receive(LineFramer::Piece piece, std::string_view line) {
  if (const auto request = link_.rpc.receive(piece, line)) route(request);
}

void Agent::route(const RequestHandle& request) {
  if (authenticating_) return behind_authentication_.push_back(request);
  const auto lane = lane_of(*request);
  if (lane.empty()) return dispatch(request);
  auto& waiting = lanes_[lane];
  if (waiting.size() >= max_waiting_requests && !request->id().empty())
    return request->fail({ErrorCode::overloaded, "too many requests wait for this session"});
  waiting.push_back(request);
  if (waiting.size() == 1) run_next(lane);
}

/// A `$/cancel_request` must not overtake a prompt that has no turn yet.
std::string Agent::lane_of(const Request& request) const {
  if (request.method() != "$/cancel_request") return request.params()["sessionId"].text();
  const std::string id(request.params()["requestId"].raw());
  for (const auto& [lane, waiting] : lanes_) {
    if (std::ranges::count(waiting, id, &Request::id) > 0) return lane;
  }
  return {};
}

void Agent::run_next(const std::string& lane) {
  const auto request = lanes_.at(lane).front();
  request->when_settled([this, lane] {
    auto& waiting = lanes_.at(lane);
    waiting.pop_front();
    if (waiting.empty()) return static_cast<void>(lanes_.erase(lane));
    link_.loop.post([this, lane] { run_next(lane); });
  });
  dispatch(request);
}

void Agent::dispatch(const RequestHandle& request) {
  static const std::map<std::string_view, void (Agent::*)(const RequestHandle&)> own{
      {"initialize", &Agent::initialize},  {"authenticate", &Agent::authenticate},
      {"session/new", &Agent::create},     {"session/load", &Agent::reopen},
      {"session/resume", &Agent::reopen},  {"session/fork", &Agent::fork},
      {"session/list", &Agent::list},      {"session/close", &Agent::close},
      {"session/delete", &Agent::destroy}, {"$/cancel_request", &Agent::cancel_request},
  };
  static const std::map<std::string_view, void (Session::*)(const RequestHandle&)> of_sessions{
      {"session/prompt", &Session::prompt},
      {"session/cancel", &Session::cancel},
      {"session/set_mode", &Session::set_mode},
      {"session/set_model", &Session::set_model},
      {"session/set_config_option", &Session::set_option},
      {"session/set_title", &Session::set_title},
      {"_session/steering", &Session::steer},
  };
  request->guard([&] {
    const auto& method = request->method();
    if (own.contains(method)) return (this->*own.at(method))(request);
    if (!of_sessions.contains(method)) {
      return request->fail(RpcCode::unknown_method,
                           {ErrorCode::unsupported, fmt::format("no method `{}`", method)});
    }
    const auto id = session_in(*request);
    const auto session = find(id);
    if (!session) {
      throw Failure(ErrorCode::not_found,
                    fmt::format("session `{}` is not open; load or resume it", id.value));
    }
    (*session.*of_sessions.at(method))(request);
  });
}

Agent::SessionHandle Agent::find(const SessionId& id) const {
  const auto found = sessions_.find(id);
  return found == sessions_.end() ? nullptr : found->second;
}

void Agent::initialize(const RequestHandle& request) {
  if (!request->params()["protocolVersion"].integer())
    refuse_params("`protocolVersion` must be a number");
  const auto client = request->params()["clientCapabilities"];
  link_.client_has_terminals = client["_meta"]["terminal_output"].is_true();
  link_.client_has_notices = client["session"]["notices"].exists();
  request->reply({introduction});
}

void Agent::authenticate(const RequestHandle& request) {
  if (text_of(request->params(), "methodId") != "api-key")
    refuse_params("the only `methodId` is `api-key`");
  const auto name = presets_.key_variable();
  if (name.empty()) return request->reply();
  std::string key(trim(request->params()["_meta"]["api-key"]["apiKey"].text()));
  if (key.empty() && name == "OPENAI_API_KEY") key = variable("CODEX_API_KEY");
  if (key.empty() && variable(name).empty()) {
    throw Failure(ErrorCode::authentication_error,
                  fmt::format("set {} in Drover's environment", name));
  }
  if (key.empty() || key == variable(name)) return request->reply();
  if (!sessions_.empty() || !opening_.empty())
    throw Failure(ErrorCode::conflict, "close every session before you change the key");
  authenticating_ = request;
  on_key_(std::move(key));
}

void Agent::with_models(const RequestHandle& request, io::Job then) {
  if (has_models_) return then();
  link_.send(ListModels{}, [this, request, then = std::move(then)](auto models) {
    // A Codex that has no catalog can still run turns.
    if (!models.ok() && models.error().code != ErrorCode::unsupported)
      return request->fail(models.error());
    if (models.ok()) presets_.models = std::move(models.value());
    has_models_ = true;
    request->guard(then);
  });
}

void Agent::create(const RequestHandle& request) {
  Choices choices(presets_);
  choices.take(request->params());
  with_models(request, [=, this] { open(request, new_session_id(), choices); });
}

void Agent::reopen(const RequestHandle& request) {
  const auto id = session_in(*request);
  if (const auto session = find(id); session && session->is_working())
    throw Failure(ErrorCode::session_busy, "the session is open and in a turn; cancel that first");
  link_.send(request, DescribeSession{id}, [=, this](const SessionInfo& stored) {
    Choices choices(presets_, stored.settings, stored.memo);
    choices.take(request->params());
    // Servers that the client no longer names can be dropped only by opening it anew.
    with_models(request, [=, this] { release(id, [=, this] { open(request, id, choices); }); });
  });
}

void Agent::fork(const RequestHandle& request) {
  const auto origin = session_in(*request);
  if (request->params()["cursorId"].exists())
    throw Failure(ErrorCode::unsupported, "a fork begins at the last finished turn, not a cursor");
  link_.send(request, DescribeSession{origin}, [=, this](const SessionInfo& stored) {
    Choices choices(presets_, stored.settings, stored.memo);
    choices.take(request->params());
    with_models(request, [=, this] {
      link_.send(request, ForkSession{origin, new_session_id()},
                 [=, this](const SessionId& id) { open(request, id, choices); });
    });
  });
}

void Agent::open(const RequestHandle& request, const SessionId& id, const Choices& choices) {
  auto settings = attempt([&] { return choices.settings(); });
  if (!settings.ok()) return refuse_open(request, id, settings.error());
  opening_[id] = 0;
  link_.send(OpenSession{id, std::move(settings.value())}, [=, this](Result<SessionOpened> opened) {
    const auto early = opening_.extract(id);
    if (!opened.ok()) return refuse_open(request, id, opened.error());
    const auto session = std::make_shared<Session>(link_, id, choices, opened.value().last_seq);
    sessions_[id] = session;
    session->stored_through(early.mapped());
    request->method() == "session/load" ? session->replay(request) : session->announce(request);
  });
}

void Agent::refuse_open(const RequestHandle& request, const SessionId& id, const Error& error) {
  const auto name = presets_.key_variable();
  const bool lacks_key = !name.empty() && error.message.contains(name) && variable(name).empty();
  const auto fail = [=](const Result<Done>&) {
    request->fail(lacks_key ? Error{ErrorCode::authentication_error, error.message} : error);
  };
  request->method() == "session/fork" ? link_.send(DestroySession{id}, fail) : fail(Done{});
}

void Agent::list(const RequestHandle& request) { list_sessions(link_, request); }

/// Calls `then` once the session is not open, and its prompts have their answers.
void Agent::release(const SessionId& id, io::Job then) {
  const auto session = find(id);
  if (!session) return then();
  link_.send(CloseSession{id},
             [session, then = std::move(then)](const auto&) { session->when_caught_up(then); });
}

void Agent::close(const RequestHandle& request) {
  const auto id = session_in(*request);
  link_.send(request, DescribeSession{id},
             [=, this](const auto&) { release(id, [request] { request->reply(); }); });
}

void Agent::destroy(const RequestHandle& request) {
  // There need not be such a session.
  auto id = attempt([&] { return session_in(*request); });
  if (!id.ok())
    return id.error().code == ErrorCode::not_found ? request->reply() : request->fail(id.error());
  release(id.value(), [this, request, id = id.value()] {
    link_.send(request, DestroySession{id}, [request](Done) { request->reply(); });
  });
}

void Agent::cancel_request(const RequestHandle& request) {
  const auto id = request->params()["requestId"].raw();
  for (const auto& entry : sessions_) entry.second->cancel_request(id);
  request->reply();
}

void Agent::stored(const SessionId& session, const std::vector<Event>& events) {
  if (const auto open = find(session)) return open->stored(events);
  if (opening_.contains(session)) opening_[session] = events.back().seq;
}

void Agent::broken(const SessionId& session, const Error& error) {
  if (const auto open = find(session)) open->end(error);
}

void Agent::closed(const SessionId& session) {
  broken(session, {ErrorCode::closed, "the session was closed before the turn ended"});
  sessions_.erase(session);
}

}  // namespace drover::acp
