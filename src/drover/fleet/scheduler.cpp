#include <drover/fleet/scheduler.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace drover::fleet {
namespace {

using namespace std::chrono_literals;

constexpr auto unlimited = std::numeric_limits<std::size_t>::max();

/// So many threads are opened ahead of a limited endpoint, which then never waits for one.
constexpr std::size_t lookahead = 8;

constexpr Duration memory_interval = 100ms;

/// An endpoint that has failed gets one turn after this long, doubling.
constexpr Duration first_rest = 30s;
constexpr Duration longest_rest = 10min;

std::optional<Event::Time> shown(const std::optional<Reset>& reset) {
  return reset ? std::optional(reset->shown) : std::nullopt;
}

std::optional<Reset> reset_of(const Throttle& throttle) {
  return throttle.pause() != nullptr ? throttle.pause()->reset : std::nullopt;
}

}  // namespace

Scheduler::Scheduler(const Settings& settings, std::function<std::size_t()> free_memory)
    : settings_(settings), free_memory_(std::move(free_memory)) {}

Scheduler::Endpoint& Scheduler::endpoint_named(const std::string& name) {
  if (const auto known = endpoints_.find(name); known != endpoints_.end()) return known->second;
  const auto given = settings_.endpoints.find(name);
  const auto cap = given != settings_.endpoints.end() ? given->second.running_turns : std::nullopt;
  return endpoints_[name] = {name, cap.value_or(unlimited)};
}

void Scheduler::ask(Ticket ticket, const Needs& needs, std::int64_t priority) {
  const auto [entry, is_new] = turns_.try_emplace(ticket);
  auto& turn = entry->second;
  if (is_new) {
    turn.rank = {~priority, ++clock_};
    turn.tenant = &tenants_[needs.tenant];
    ++turn.tenant->turns;
    const auto given = settings_.server.tenants.find(needs.tenant);
    auto cap = needs.tenant.empty() ? std::nullopt : settings_.limits.running_turns_per_tenant;
    if (given != settings_.server.tenants.end() && given->second.running_turns)
      cap = given->second.running_turns;
    turn.tenant->cap = cap.value_or(unlimited);
  }
  const bool has_opened =
      turn.stage == Stage::opening && needs.memory == 0 && needs.favourite == turn.endpoint->name;
  if (has_opened && turn.endpoint->throttle.pause() == nullptr) {
    promised_bytes_ -= turn.needs.memory;
    opened_bytes_ += std::exchange(turn.needs, needs).memory;
    return enter_line(ticket, turn);
  }
  withdraw(ticket, turn);
  turn.needs = needs;
  enter_lane(ticket, turn);
}

void Scheduler::enter_lane(Ticket ticket, Turn& turn) {
  const auto [entry, is_new] = lanes_.try_emplace(turn.needs);
  auto& lane = entry->second;
  if (is_new) {
    lane.tenant = turn.tenant;
    for (const auto& name : turn.needs.endpoints) lane.endpoints.push_back(&endpoint_named(name));
  }
  lane.waiting.emplace(turn.rank, ticket);
  if (!turn.informed) lane.uninformed.insert(ticket);
  turn.stage = Stage::in_lane;
}

void Scheduler::enter_line(Ticket ticket, Turn& turn) {
  turn.endpoint->line.push_back(ticket);
  turn.stage = Stage::in_line;
}

void Scheduler::withdraw(Ticket ticket, Turn& turn) {
  const auto stage = std::exchange(turn.stage, Stage::aside);
  if (stage == Stage::aside) return;
  if (stage == Stage::in_lane) {
    const auto lane = lanes_.find(turn.needs);
    lane->second.waiting.erase(turn.rank);
    lane->second.uninformed.erase(ticket);
    if (lane->second.waiting.empty()) lanes_.erase(lane);
    return;
  }
  auto& endpoint = *std::exchange(turn.endpoint, nullptr);
  if (stage == Stage::opening) promised_bytes_ -= turn.needs.memory;
  if (stage == Stage::in_line) endpoint.line.remove(ticket);
  stage == Stage::sent ? endpoint.throttle.ended(turn.pass) : static_cast<void>(--endpoint.ahead);
  --endpoint.running;
  --turn.tenant->running;
  --running_;
}

void Scheduler::stand_aside(Ticket ticket) {
  if (const auto turn = turns_.find(ticket); turn != turns_.end()) withdraw(ticket, turn->second);
}

void Scheduler::leave(Ticket ticket) {
  stand_aside(ticket);
  const auto turn = turns_.extract(ticket);
  if (turn && --turn.mapped().tenant->turns == 0) tenants_.erase(turn.mapped().needs.tenant);
}

void Scheduler::accepted(Ticket ticket) {
  const auto turn = turns_.find(ticket);
  if (turn == turns_.end() || turn->second.stage != Stage::sent) return;
  auto& endpoint = *turn->second.endpoint;
  endpoint.throttle.accepted(turn->second.pass);
  endpoint.failure.reset();
  endpoint.rest = {};
}

void Scheduler::refused(Ticket ticket, const Refusal& refusal, Time now) {
  const auto turn = turns_.find(ticket);
  if (turn == turns_.end() || turn->second.stage != Stage::sent) return;
  auto& endpoint = *turn->second.endpoint;
  const auto known = reset_of(endpoint.throttle);
  endpoint.throttle.refused(turn->second.pass, refusal, now);
  endpoint.failure.reset();
  if (endpoint.exhausted_until && endpoint.exhausted_until->at <= now)
    endpoint.exhausted_until.reset();
  on_pause(endpoint, known);
  // The turn tells its readers what it knows itself.
  turn->second.informed = shown(reset_of(endpoint.throttle)) == shown(refusal.reset);
}

void Scheduler::refused_elsewhere(const std::string& name, const Refusal& refusal, Time now) {
  auto& endpoint = endpoint_named(name);
  const auto known = reset_of(endpoint.throttle);
  endpoint.throttle.refused_elsewhere(refusal, now);
  on_pause(endpoint, known);
}

void Scheduler::report_quota(const std::string& name, std::vector<QuotaWindow> quota,
                             const std::optional<Reset>& exhausted_until) {
  auto& endpoint = endpoint_named(name);
  endpoint.quota = std::move(quota);
  endpoint.exhausted_until = exhausted_until;
  if (endpoint.throttle.pause() != nullptr) on_pause(endpoint, reset_of(endpoint.throttle));
}

void Scheduler::on_pause(Endpoint& endpoint, const std::optional<Reset>& known_before) {
  if (endpoint.exhausted_until) endpoint.throttle.learn_reset(*endpoint.exhausted_until);
  while (!endpoint.line.empty()) {
    const auto ticket = endpoint.line.front();
    withdraw(ticket, turns_.at(ticket));
    enter_lane(ticket, turns_.at(ticket));
  }
  const auto reset = reset_of(endpoint.throttle);
  if (!reset || shown(known_before) == reset->shown) return;
  for (auto& [needs, lane] : lanes_) {
    if (std::ranges::count(lane.endpoints, &endpoint) == 0) continue;
    for (const auto& waiting : lane.waiting) lane.uninformed.insert(waiting.second);
  }
}

void Scheduler::failed(Ticket ticket, const Error& error, Time now) {
  const auto turn = turns_.find(ticket);
  if (turn == turns_.end() || turn->second.endpoint == nullptr) return;
  auto& endpoint = *turn->second.endpoint;
  endpoint.failure = error;
  endpoint.rest = std::max(endpoint.rest, first_rest);
  endpoint.rested = now + endpoint.rest;
}

Scheduler::Orders Scheduler::decide(Time now) {
  Orders out;
  for (bool more = true; more;) {
    out.again = Time::max();

    send_lines(now, out);
    more = give_place(now, out);
  }
  settle_paused(now, out);
  return out;
}

void Scheduler::send_lines(Time now, Orders& out) {
  for (auto& [name, endpoint] : endpoints_) {
    for (auto& line = endpoint.line; !line.empty(); line.pop_front()) {
      if (const auto ready = endpoint.throttle.ready_at(); ready > now) {
        out.again = std::min(out.again, ready);
        break;
      }
      auto& turn = turns_.at(line.front());
      turn.stage = Stage::sent;
      turn.pass = endpoint.throttle.send(now);
      --endpoint.ahead;
      out.orders.emplace_back(line.front(), MaySend{});
    }
  }
}

/// The tenant that runs the fewest turns is next, and among equals the one that has waited longest.
bool Scheduler::give_place(Time now, Orders& out) {
  if (running_ >= settings_.limits.running_turns.value_or(unlimited)) return false;
  const auto standing = [](const Lane& lane) {
    return std::tuple(lane.tenant->running, lane.tenant->last_served, lane.waiting.begin()->first);
  };
  const Lane* best = nullptr;
  Endpoint* place = nullptr;
  for (const auto& [needs, lane] : lanes_) {
    if (lane.tenant->running >= lane.tenant->cap) continue;
    if (best != nullptr && standing(*best) < standing(lane)) continue;
    auto* endpoint = choose(needs, lane, now, out);
    if (endpoint == nullptr || !has_memory(needs, now, out)) continue;
    best = &lane;
    place = endpoint;
  }
  if (best == nullptr) return false;

  const auto ticket = best->waiting.begin()->second;
  auto& turn = turns_.at(ticket);
  withdraw(ticket, turn);
  turn.endpoint = place;
  turn.tenant->last_served = place->last_served = ++clock_;
  for (auto* count : {&running_, &turn.tenant->running, &place->running, &place->ahead}) ++*count;
  if (place->failure && turn.needs.endpoints.size() > 1) {
    place->rest = std::min(2 * place->rest, longest_rest);
    place->rested = now + place->rest;
  }
  if (turn.needs.memory == 0 && turn.needs.favourite == place->name) {
    enter_line(ticket, turn);
  } else {
    turn.stage = Stage::opening;
    promised_bytes_ += turn.needs.memory;
    out.orders.emplace_back(ticket, MayOpen{place->name});
  }
  return true;
}

/// Null if the lane has to wait. A turn waits for its favourite unless that is paused or down.
/// With all down, the first that it names stands in for that.
Scheduler::Endpoint* Scheduler::choose(const Needs& needs, const Lane& lane, Time now,
                                       Orders& out) const {
  const auto is_down = [](const Endpoint* endpoint) { return endpoint->failure.has_value(); };
  const bool all_down = std::ranges::all_of(lane.endpoints, is_down);
  const auto has_room = [](const Endpoint& endpoint) {
    const auto& throttle = endpoint.throttle;
    const auto room = throttle.is_open() ? unlimited : throttle.pause() != nullptr ? 1 : lookahead;
    return endpoint.running < endpoint.cap && endpoint.ahead < room;
  };
  // One whose pause is over competes like any other, or no turn would ever probe it.
  const auto load = [](const Endpoint* endpoint) {
    return std::pair(endpoint->running, endpoint->last_served);
  };
  Endpoint* best = nullptr;
  for (auto* endpoint : lane.endpoints) {
    const bool is_favourite = endpoint->name == (all_down ? needs.endpoints[0] : needs.favourite);
    auto usable = endpoint->throttle.pause() != nullptr ? endpoint->throttle.ready_at() : Time{};
    if (is_down(endpoint) && !all_down) usable = std::max(usable, endpoint->rested);
    if (usable > now) {
      out.again = std::min(out.again, usable);
    } else if (has_room(*endpoint)) {
      if (is_favourite) return endpoint;
      if (best == nullptr || load(endpoint) < load(best)) best = endpoint;
    } else if (is_favourite && endpoint->throttle.pause() == nullptr) {
      return nullptr;
    }
  }
  return best;
}

/// One turn may always run, or none would ever free any.
bool Scheduler::has_memory(const Needs& needs, Time now, Orders& out) {
  const auto reserve = settings_.limits.free_memory_mib << 20U;
  if (needs.memory == 0 || reserve == 0 || !free_memory_) return true;
  if (!measured_ || now - *measured_ >= memory_interval) {
    free_bytes_ = free_memory_();
    measured_ = now;
    opened_bytes_ = 0;
  }
  const auto needed = reserve + promised_bytes_ + opened_bytes_ + needs.memory;
  if (free_bytes_ >= needed) return true;
  out.memory_wanted = std::max(out.memory_wanted, needed - free_bytes_);
  out.again = std::min(out.again, *measured_ + memory_interval);
  return running_ == 0;
}

std::optional<Error> Scheduler::hopeless(const Needs& needs, const Endpoint& endpoint,
                                         Time now) const {
  const auto& throttle = endpoint.throttle;
  // A probe is about to tell.
  if (throttle.is_probing() || throttle.ready_at() <= now) return std::nullopt;
  auto [error, reset] = *throttle.pause();
  const auto& timeouts = settings_.timeouts;
  if (reset && reset->at - now > timeouts.reset) {
    error.message += fmt::format(" (It resets at {}, later than timeouts.reset allows to wait.)",
                                 format_time(reset->shown));
  } else if (now - timeouts.paused >= throttle.refusing_since()) {
    error.message += fmt::format(
        " (`{}` has refused every request for as long as timeouts.paused allows.)", endpoint.name);
  } else if (reset || needs.waits_for_quota || error.code != ErrorCode::usage_limit_exceeded) {
    return std::nullopt;
  }
  return error;
}

/// Tells the turns that have only paused endpoints left to wait, or to fail.
void Scheduler::settle_paused(Time now, Orders& out) {
  std::vector<std::pair<Ticket, Error>> failing;
  for (auto& [needs, lane] : lanes_) {
    const auto is_usable = [](const Endpoint* endpoint) {
      return endpoint->throttle.pause() == nullptr && !endpoint->failure;
    };
    if (std::ranges::any_of(lane.endpoints, is_usable)) continue;
    const Endpoint* soonest = nullptr;
    std::optional<Error> error;
    for (const auto* endpoint : lane.endpoints) {
      if (endpoint->throttle.pause() == nullptr) continue;
      if (auto reason = hopeless(needs, *endpoint, now)) {
        error = std::move(reason);
      } else if (soonest == nullptr ||
                 endpoint->throttle.ready_at() < soonest->throttle.ready_at()) {
        soonest = endpoint;
      }
    }
    if (soonest != nullptr) {
      for (const auto ticket : std::exchange(lane.uninformed, {})) {
        turns_.at(ticket).informed = true;
        out.orders.emplace_back(ticket, MustWait{soonest->name, *soonest->throttle.pause()});
      }
    } else if (error) {
      for (const auto& waiting : lane.waiting) failing.emplace_back(waiting.second, *error);
    }
  }
  for (auto& [ticket, error] : failing) {
    stand_aside(ticket);
    out.orders.emplace_back(ticket, MustFail{std::move(error)});
  }
}

std::vector<EndpointInfo> Scheduler::endpoints() const {
  std::vector<EndpointInfo> all;
  for (const auto& [name, endpoint] : endpoints_) {
    EndpointInfo info{.name = name,
                      .running = endpoint.running - endpoint.ahead,
                      .waiting = endpoint.ahead,
                      .quota = endpoint.quota};
    for (const auto& [needs, lane] : lanes_)
      info.waiting += std::ranges::count(needs.endpoints, name) > 0 ? lane.waiting.size() : 0;
    endpoint.throttle.describe(info);
    if (endpoint.failure) {
      info.state = EndpointState::down;
      info.reason = endpoint.failure;
    }
    all.push_back(std::move(info));
  }
  return all;
}

}  // namespace drover::fleet
