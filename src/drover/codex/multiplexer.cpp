#include <drover/codex/limits.hpp>
#include <drover/codex/multiplexer.hpp>
#include <drover/codex/requests.hpp>
#include <drover/codex/server_requests.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::codex {
namespace {

constexpr std::string_view initialize_id = "0";
constexpr std::size_t max_early_bytes = 1U << 20U;
constexpr std::size_t max_remembered_warnings = 256;

bool opens_thread(std::string_view method) {
  return method == "thread/start" || method == "thread/resume";
}

bool starts_turn(std::string_view method) {
  return method == "turn/start" || method == "thread/compact/start";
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

void Multiplexer::open(bool unloads_threads) {
  unloads_threads_ = unloads_threads;
  open_ = true;
  effects_.output += "{\"method\":\"initialized\",\"params\":{}}\n";
}

void Multiplexer::attach(Lease lease) { tenants_.try_emplace(lease); }

void Multiplexer::detach(Lease lease) {
  const auto found = tenants_.find(lease);
  if (found == tenants_.end() || found->second.stage != Stage::attached) return;
  auto& tenant = found->second;
  tenant.stage = Stage::interrupting;
  std::erase_if(waiting_, [&](const Call& call) { return call.lease == lease; });
  for (const auto& entry : in_flight_) {
    if (entry.second.lease == lease && opens_thread(entry.second.request.method)) ++tenant.awaited;
  }
  for (const auto& [id, method] : std::exchange(tenant.open_requests, {})) {
    effects_.output += encode(id, answer(method));
  }
  for (const auto& thread : tenant.threads) {
    if (const auto& turn = routes_.at(thread).running_turn)
      call_for(lease, thread, interrupt_turn(thread, *turn));
  }
  advance_release(lease);
}

void Multiplexer::abandon(Lease lease) {
  const auto tenant = tenants_.find(lease);
  if (tenant == tenants_.end()) return;
  if (tenant->second.stage != Stage::releasing) release_threads(lease, tenant->second);
  tenant->second.used_tools = true;
  finish_release(lease);
}

void Multiplexer::forget(Lease lease) {
  finish_release(lease);
  effects_.released.pop_back();
}

void Multiplexer::hand_over(Lease from, Lease to) {
  auto tenant = tenants_.extract(from);
  if (tenant.empty()) return attach(to);
  tenant.key() = to;
  tenants_.insert(std::move(tenant));
  const auto pass = [&](auto& held) { held.lease = held.lease == from ? to : held.lease; };
  for (auto& call : waiting_) pass(call);
  for (auto& entry : in_flight_) pass(entry.second);
  for (auto& entry : routes_) pass(entry.second);
}

void Multiplexer::advance_release(Lease lease) {
  auto& tenant = tenants_.at(lease);
  if (tenant.stage == Stage::attached || tenant.awaited > 0) return;
  if (tenant.stage == Stage::interrupting) {
    const auto runs = [&](const auto& thread) {
      return routes_.at(thread).running_turn.has_value();
    };
    if (std::ranges::any_of(tenant.threads, runs)) return;
    release_threads(lease, tenant);
  }
  if (tenant.awaited == 0) finish_release(lease);
}

void Multiplexer::release_threads(Lease lease, Tenant& tenant) {
  tenant.stage = Stage::releasing;
  for (const auto& thread : tenant.threads) {
    if (tenant.used_tools) call_for(lease, thread, end_commands(thread));
    if (!routes_.at(thread).on_disk) {
      call(Lease::none, {}, release_thread(thread));
    } else {
      call_for(lease, thread, unloads_threads_ ? release_thread(thread) : archive_thread(thread));
    }
  }
}

void Multiplexer::finish_release(Lease lease) {
  auto tenant = std::move(tenants_.extract(lease).mapped());
  for (const auto& thread : tenant.threads) routes_.erase(thread);
  // Codex may never answer an interrupt of a turn that has ended.
  std::erase_if(in_flight_, [&](const auto& entry) { return entry.second.lease == lease; });
  effects_.released.push_back({lease, std::move(tenant.threads), tenant.used_tools});
}

std::vector<std::string> Multiplexer::threads() const {
  std::vector<std::string> all;
  all.reserve(routes_.size());
  for (const auto& route : routes_) all.push_back(route.first);
  return all;
}

std::vector<std::string> Multiplexer::threads_with_commands(Lease lease) const {
  const auto found = tenants_.find(lease);
  if (found == tenants_.end()) return {};
  const auto& tenant = found->second;
  const bool may_run = tenant.open_commands > 0 || tenant.was_interrupted;
  return may_run && !routes_.at(tenant.threads.at(0)).running_turn ? tenant.threads
                                                                   : std::vector<std::string>{};
}

void Multiplexer::call(Lease lease, std::string id, Request request) {
  const auto tenant = tenants_.find(lease);
  if (lease != Lease::none && (tenant == tenants_.end() || tenant->second.stage != Stage::attached))
    return;
  waiting_.push_back({lease, std::move(id), std::move(request)});
}

/// An interrupt shows in the end of its turn; any other reply is waited for.
void Multiplexer::call_for(Lease lease, const std::string& thread, Request request) {
  if (request.method != "turn/interrupt") ++tenants_.at(lease).awaited;
  waiting_.push_back({lease, {}, std::move(request), thread});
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
    if (starts_turn(call.request.method)) {
      call.thread = thread_of(JsonView(call.request.params.text));
      const auto route = routes_.find(call.thread);
      if (route != routes_.end()) route->second.running_turn.emplace();
    }
    if (call.lease != Lease::none && !tenants_.contains(call.lease)) continue;
    if (!call.id.empty()) call.request.params = {};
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
  auto entry = in_flight_.extract(reply.id);
  if (entry.empty() || entry.mapped().lease == Lease::none) return;
  auto& call = entry.mapped();
  const auto& method = call.request.method;
  if (starts_turn(method) && reply.kind == Message::Kind::error && routes_.contains(call.thread)) {
    routes_.at(call.thread).running_turn.reset();
  }
  if (opens_thread(method)) {
    const auto thread = JsonView(reply.body.text)["thread"];
    add_route(thread["id"].text(),
              {.lease = call.lease, .on_disk = !thread["ephemeral"].is_true()});
  }
  if (tenants_.at(call.lease).stage != Stage::attached) return on_own_reply(call, reply);
  reply.id = std::move(call.id);
  effects_.deliveries[call.lease].push_back(std::move(reply));
}

void Multiplexer::on_own_reply(const Call& call, const Message& reply) {
  const auto& method = call.request.method;
  if (method == "turn/interrupt" && call.id.empty()) {
    // The turn has ended unseen, unless it has yet to start.
    auto& turn = routes_.at(call.thread).running_turn;
    const bool none_runs = reply.body.text.contains("no active turn");
    if (none_runs && turn && !turn->empty() &&
        *turn == JsonView(call.request.params.text)["turnId"].text())
      turn.reset();
  } else if (call.id.empty() || opens_thread(method)) {
    --tenants_.at(call.lease).awaited;
    if (method == "thread/archive" && call.id.empty())
      call_for(call.lease, call.thread, unarchive_thread(call.thread));
  }
  advance_release(call.lease);
}

void Multiplexer::route(Message message) {
  const JsonView params(message.body.text);
  const auto thread = thread_of(params);
  const auto found = routes_.find(thread);
  if (found == routes_.end()) return route_nowhere(thread, std::move(message));

  const auto lease = found->second.lease;
  std::vector<std::string> subagents;
  observe(thread, found->second, message.method, params, subagents);
  if (found->second.subagent) message.agent = thread;
  auto& tenant = tenants_.at(lease);
  const bool is_request = message.kind == Message::Kind::request;
  if (tenant.stage != Stage::attached) {
    if (is_request) effects_.output += encode(message.id, answer(message.method));
  } else if (message.method != "turn/diff/updated") {
    if (is_request) tenant.open_requests[message.id] = message.method;
    effects_.deliveries[lease].push_back(std::move(message));
  }
  for (const auto& subagent : subagents) add_route(subagent, {.lease = lease, .subagent = true});
  if (tenant.stage != Stage::attached) advance_release(lease);
}

void Multiplexer::route_nowhere(const std::string& thread, Message message) {
  if (warned_.size() >= max_remembered_warnings) warned_.clear();
  if (message.kind == Message::Kind::request) {
    effects_.output += encode(message.id, answer(message.method));
  } else if (message.method == quota_method) {
    const auto windows = quota_windows(JsonView(message.body.text));
    if (windows.empty()) return;
    // All leases have the same endpoint, so any one can pass it on. Each must know of its end.
    const bool to_all = exhausted_until(windows) && warned_.insert(message.body.text).second;
    for (const auto& [lease, tenant] : tenants_) {
      if (tenant.stage != Stage::attached) continue;
      effects_.deliveries[lease].push_back(message);
      if (!to_all) break;
    }
  } else if (thread.empty()) {
    // Codex repeats a warning about its settings for each new thread.

    const bool warning = message.method == "configWarning" || message.method == "deprecationNotice";
    if (warning && !warned_.insert(message.body.text).second) return;
    for (const auto& [lease, tenant] : tenants_) {
      if (tenant.stage == Stage::attached) effects_.deliveries[lease].push_back(message);
    }
  } else {
    early_bytes_ += message.body.text.size();
    early_.emplace_back(thread, std::move(message));
    for (; early_bytes_ > max_early_bytes; early_.pop_front()) {
      early_bytes_ -= early_.front().second.body.text.size();
    }
  }
}

void Multiplexer::observe(const std::string& thread, Route& route, const std::string& method,
                          const JsonView& params, std::vector<std::string>& subagents) {
  auto& tenant = tenants_.at(route.lease);
  if (method == "turn/started") {
    route.running_turn = params["turn"]["id"].text();
    if (tenant.stage != Stage::attached) {
      call_for(route.lease, thread, interrupt_turn(thread, *route.running_turn));
    }
  } else if (method == "turn/completed") {
    route.running_turn.reset();
    effects_.turn_ended = true;
    // A command can start just as its turn is interrupted, and never get an item.
    if (params["turn"]["status"].text() == "interrupted")
      tenant.used_tools = tenant.was_interrupted = true;
  } else if (method == "item/started" || method == "item/completed") {
    const auto item = params["item"];
    const auto type = item["type"].text();
    if (type != "userMessage" && type != "agentMessage" && type != "reasoning")
      tenant.used_tools = true;
    if (type == "commandExecution") tenant.open_commands += method == "item/started" ? 1 : -1;
    if (type == "subAgentActivity") subagents.push_back(item["agentThreadId"].text());
    if (type == "collabAgentToolCall") {
      for (const auto& id : item["receiverThreadIds"].items()) subagents.push_back(id.text());
    }
  }
}

void Multiplexer::add_route(const std::string& thread, Route added) {
  const auto lease = added.lease;
  if (thread.empty() || !routes_.try_emplace(thread, std::move(added)).second) return;
  tenants_.at(lease).threads.push_back(thread);
  std::vector<Message> waiting;
  std::erase_if(early_, [&](auto& entry) {
    if (entry.first != thread) return false;
    early_bytes_ -= entry.second.body.text.size();
    waiting.push_back(std::move(entry.second));
    return true;
  });
  // The lease must not be released under our callers.
  ++tenants_.at(lease).awaited;
  for (auto& message : waiting) route(std::move(message));
  --tenants_.at(lease).awaited;
}

void Multiplexer::on_oversized(std::string_view excerpt, bool is_head) {
  if (is_head) oversized_settled_ = excerpt.contains(R"("turn/diff/updated")");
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
    if (method.empty() && call != in_flight_.end() && call->second.lease != Lease::none) {
      const auto lease = call->second.lease;
      in_flight_.erase(call);
      return lease;
    }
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
