#include <drover/codex/multiplexer.hpp>
#include <drover/codex/requests.hpp>
#include <drover/codex/server_requests.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover::codex {
namespace {

constexpr std::string_view initialize_id = "0";
constexpr std::size_t max_early_bytes = 1U << 20U;
constexpr std::size_t max_remembered_warnings = 256;

bool opens_thread(std::string_view method) {
  return method == "thread/start" || method == "thread/resume";
}

std::string thread_of(const JsonView& params) {
  if (const auto id = params["threadId"]; id.exists()) return id.text();
  if (const auto id = params["conversationId"]; id.exists()) return id.text();
  return params["thread"]["id"].text();
}

/// The scalar behind `key` in a piece of JSON that cannot be parsed as a whole.
std::string_view scalar_after(std::string_view text, std::size_t key) {
  if (key == std::string_view::npos) return {};
  text.remove_prefix(text.find(':', key) + 1);
  return trim(text.substr(0, text.find_first_of(",}")));
}

}  // namespace

Multiplexer::Multiplexer(std::size_t max_line_bytes)
    : max_line_bytes_(max_line_bytes), framer_(max_line_bytes) {
  effects_.output = encode(0, initialize());
}

void Multiplexer::open() {
  open_ = true;
  effects_.output += "{\"method\":\"initialized\",\"params\":{}}\n";
}

void Multiplexer::attach(Lease lease) { tenants_.try_emplace(lease); }

void Multiplexer::detach(Lease lease) {
  auto tenant = tenants_.extract(lease);
  if (tenant.empty()) return;
  std::erase_if(waiting_, [&](const Call& call) { return call.lease == lease; });
  std::erase_if(in_flight_, [&](const auto& entry) {
    const auto& [id, call] = entry;
    if (call.lease == lease && opens_thread(call.request.method)) abandoned_opens_.insert(id);
    return call.lease == lease;
  });
  for (const auto& [id, method] : tenant.mapped().open_requests) {
    effects_.output += encode(id, answer(method));
  }
  for (const auto& thread : tenant.mapped().threads) {
    const auto route = routes_.extract(thread).mapped();
    if (route.running_turn) call(Lease::none, {}, interrupt_turn(thread, *route.running_turn));
    if (route.ran_commands) call(Lease::none, {}, end_commands(thread));
    call(Lease::none, {}, release_thread(thread));
  }
}

void Multiplexer::call(Lease lease, std::string id, Request request) {
  if (lease != Lease::none && !tenants_.contains(lease)) return;
  waiting_.push_back({lease, std::move(id), std::move(request)});
}

void Multiplexer::respond(Lease lease, const std::string& id, const Response& response) {
  const auto tenant = tenants_.find(lease);
  if (tenant != tenants_.end() && tenant->second.open_requests.erase(id) > 0) {
    effects_.output += encode(id, response);
  }
}

void Multiplexer::receive(std::string_view bytes) {
  framer_.feed(bytes, [&](LineFramer::Piece piece, std::string_view text) {
    if (effects_.fatal) return;
    if (piece == LineFramer::Piece::line) return on_line(trim(text));
    on_oversized(text, piece == LineFramer::Piece::oversized_head);
  });
}

Multiplexer::Effects Multiplexer::take_effects() {
  send_waiting();
  return std::exchange(effects_, {});
}

void Multiplexer::send_waiting() {
  for (; open_ && !waiting_.empty() && in_flight_.size() < max_in_flight; waiting_.pop_front()) {
    auto& call = waiting_.front();
    effects_.output += encode(++last_id_, call.request);
    if (call.request.method == "turn/start") {
      const auto route = routes_.find(thread_of(JsonView(call.request.params.text)));
      if (route != routes_.end()) route->second.running_turn.emplace();
    }
    // Codex may never answer an interrupt of a turn that has ended, so ours hold no place.
    if (call.lease == Lease::none && call.request.method == "turn/interrupt") continue;
    call.request.params = {};
    in_flight_.emplace(std::to_string(last_id_), std::move(call));
  }
}

void Multiplexer::on_line(std::string_view line) {
  if (line.empty()) return;
  auto message = parse_message(line);
  if (!message) {
    // The line is not quoted: on a shared host it may be another session's.
    effects_.fatal = {ErrorCode::protocol_error,
                      fmt::format("Codex wrote a line of {} bytes that is not JSON", line.size())};
  } else if (message->is_reply()) {
    on_reply(std::move(*message));
  } else {
    route(std::move(*message));
  }
}

void Multiplexer::on_reply(Message reply) {
  if (reply.id == initialize_id && !open_) {
    effects_.initialized = reply_value(std::move(reply), "initialize");
    return;
  }
  const auto opened = [&] { return JsonView(reply.body.text)["thread"]["id"].text(); };
  if (abandoned_opens_.erase(reply.id) > 0) {
    if (const auto thread = opened(); !thread.empty() && !routes_.contains(thread)) {
      call(Lease::none, {}, release_thread(thread));
    }
    return;
  }
  auto entry = in_flight_.extract(reply.id);
  if (entry.empty() || entry.mapped().lease == Lease::none) return;
  auto& call = entry.mapped();
  if (opens_thread(call.request.method)) add_route(opened(), call.lease, false);
  reply.id = std::move(call.id);
  effects_.deliveries[call.lease].push_back(std::move(reply));
}

void Multiplexer::route(Message message) {
  const JsonView params(message.body.text);
  const auto thread = thread_of(params);
  const auto found = routes_.find(thread);
  if (found == routes_.end()) return route_nowhere(thread, std::move(message));

  const auto lease = found->second.lease;
  std::vector<std::string> subagents;
  observe(found->second, message.method, params, subagents);
  if (found->second.subagent) message.agent = thread;
  if (message.kind == Message::Kind::request) {
    tenants_.at(lease).open_requests[message.id] = message.method;
  }
  if (message.method != "turn/diff/updated")
    effects_.deliveries[lease].push_back(std::move(message));
  for (const auto& subagent : subagents) add_route(subagent, lease, true);
}

void Multiplexer::route_nowhere(const std::string& thread, Message message) {
  if (message.kind == Message::Kind::request) {
    effects_.output += encode(message.id, answer(message.method));
  } else if (thread.empty()) {
    // Codex repeats a warning about its settings for each new thread.
    if (warned_.size() >= max_remembered_warnings) warned_.clear();
    const bool warning = message.method == "configWarning" || message.method == "deprecationNotice";
    if (warning && !warned_.insert(message.body.text).second) return;
    for (const auto& tenant : tenants_) effects_.deliveries[tenant.first].push_back(message);
  } else {
    early_bytes_ += message.body.text.size();
    early_.emplace_back(thread, std::move(message));
    for (; early_bytes_ > max_early_bytes; early_.pop_front()) {
      early_bytes_ -= early_.front().second.body.text.size();
    }
  }
}

void Multiplexer::observe(Route& route, const std::string& method, const JsonView& params,
                          std::vector<std::string>& subagents) {
  if (method == "turn/started") {
    route.running_turn = params["turn"]["id"].text();
  } else if (method == "turn/completed") {
    route.running_turn.reset();
  } else if (method == "item/started" || method == "item/completed") {
    const auto item = params["item"];
    const auto type = item["type"].text();
    if (type == "commandExecution") route.ran_commands = true;
    if (type == "subAgentActivity") subagents.push_back(item["agentThreadId"].text());
    if (type == "collabAgentToolCall") {
      for (const auto& id : item["receiverThreadIds"].items()) subagents.push_back(id.text());
    }
  }
}

void Multiplexer::add_route(const std::string& thread, Lease lease, bool subagent) {
  if (thread.empty() || !routes_.try_emplace(thread, Route{lease, subagent}).second) return;
  tenants_.at(lease).threads.push_back(thread);
  std::vector<Message> waiting;
  std::erase_if(early_, [&](auto& entry) {
    if (entry.first != thread) return false;
    early_bytes_ -= entry.second.body.text.size();
    waiting.push_back(std::move(entry.second));
    return true;
  });
  for (auto& message : waiting) route(std::move(message));
}

void Multiplexer::on_oversized(std::string_view excerpt, bool is_head) {
  if (is_head) oversized_settled_ = excerpt.find(R"("turn/diff/updated")") != std::string::npos;
  if (oversized_settled_) return;
  const Error error{ErrorCode::limit_exceeded,
                    fmt::format("Codex wrote a message longer than limits.line_bytes ({} bytes)",
                                max_line_bytes_)};
  const auto lease = owner_of_oversized(excerpt, is_head);
  if (lease != Lease::none) {
    oversized_settled_ = true;
    effects_.broken.emplace(lease, error);
    detach(lease);
  } else if (!is_head) {
    effects_.fatal = error;
  }
}

Lease Multiplexer::owner_of_oversized(std::string_view excerpt, bool is_head) {
  if (is_head) {
    const auto envelope = excerpt.substr(0, excerpt.find('{', 1));
    const std::string id(scalar_after(envelope, envelope.find(R"("id")")));
    const auto method = JsonView(scalar_after(envelope, envelope.find(R"("method")"))).text();
    if (!id.empty() && !method.empty()) effects_.output += encode(id, answer(method));
    const auto call = in_flight_.find(id);
    if (method.empty() && call != in_flight_.end()) return call->second.lease;
  }
  // Codex names the thread before a large value or behind it.
  constexpr std::string_view key = R"("threadId")";
  const JsonView thread(scalar_after(excerpt, is_head ? excerpt.find(key) : excerpt.rfind(key)));
  if (const auto route = routes_.find(thread.text()); route != routes_.end()) {
    return route->second.lease;
  }
  return tenants_.size() == 1 ? tenants_.begin()->first : Lease::none;
}

}  // namespace drover::codex
