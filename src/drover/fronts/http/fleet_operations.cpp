#include <drover/fronts/http/api.hpp>
#include <drover/fronts/http/bounds.hpp>
#include <drover/messages/cluster_commands.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::http {
namespace {

/// The events of one kind that wait for the caller, by session and id.
void list_open(Call& call, std::string_view key,
               std::map<std::string, std::string> LiveSession::* kind) {
  const auto cursor = call.parameter("after");
  const auto first = call.caller.session(cursor.substr(0, cursor.find('/')));
  const std::string last_id(cursor.substr(cursor.find('/') + 1));
  const auto most = call.page_size();
  std::vector<RawJson> items;
  std::string next;
  for (const auto& [session, live] : call.api.fleet.sessions_of(call.caller.tenant, first)) {
    for (const auto& [id, event] : live.*kind) {
      if (session == first && id <= last_id) continue;
      if (items.size() == most) return call.reply(page(key, items, next));
      items.push_back(event_for(call.caller, event));
      next = fmt::format("{}/{}", name_of_session(session), id);
    }
  }
  call.reply(page(key, items, {}));
}

/// Every interval up to the present, also those in which nothing happened.
RawJson series(const Tally& tally) {
  const auto now = std::chrono::floor<Duration>(std::chrono::system_clock::now());
  auto start = now - now.time_since_epoch() % Tally::interval -
               Tally::interval * static_cast<Duration::rep>(Tally::kept_intervals - 1);
  std::vector<RawJson> items;
  for (; start <= now; start += Tally::interval) {
    const auto found = std::ranges::find(tally.recent, start, &Tally::Interval::start);
    const auto interval = found == tally.recent.end() ? Tally::Interval{start} : *found;
    JsonWriter out;
    out.add("start", format_time(start))
        .add("turns", interval.turns)
        .add("input_tokens", interval.input_tokens);
    items.push_back(out.add("output_tokens", interval.output_tokens).done());
  }
  return json_array(items);
}

RawJson node(std::string_view name, std::string_view state, std::size_t restarts,
             const std::vector<RawJson>& children = {}, std::size_t more = 0) {
  JsonWriter out;
  return out.add("name", name)
      .add("state", state)
      .add("restarts", restarts)
      .add("children", json_array(children))
      .add("more", more)
      .done();
}

RawJson child_node(const ChildInfo& child, std::size_t restarts_below = 0,
                   const std::vector<RawJson>& children = {}, std::size_t all = 0) {
  return node(child.name, child.running ? "alive" : "down", child.restarts + restarts_below,
              children, all - children.size());
}

RawJson pool_node(Call& call, const ChildInfo& pool, std::vector<HostInfo> hosts) {
  std::erase_if(hosts, [&](const HostInfo& host) { return host.tenant != call.caller.tenant; });
  std::ranges::sort(hosts, {}, &HostInfo::process);
  std::vector<RawJson> children;
  for (const auto& host : hosts | std::views::take(call.page_size())) {
    children.push_back(node(host.process == 0 ? "host" : fmt::format("host {}", host.process),
                            host.shared ? fmt::format("shared by {}", host.sessions) : "dedicated",
                            0));
  }
  return child_node(pool, call.api.fleet.tally(call.caller.tenant).restarts, children,
                    hosts.size());
}

/// Those that have restarted or are at work come first.
RawJson sessions_node(Call& call, const ChildInfo& sessions) {
  std::vector<const Fleet::Sessions::value_type*> all;
  for (const auto& entry : call.api.fleet.sessions_of(call.caller.tenant)) all.push_back(&entry);
  const auto shown =
      all.begin() + static_cast<std::ptrdiff_t>(std::min(all.size(), call.page_size()));
  std::ranges::partial_sort(all, shown, {}, [](const auto* entry) {
    return std::tuple(entry->second.restarts == 0, entry->second.state(),
                      std::string_view(entry->first.value));
  });
  std::vector<RawJson> children;
  for (const auto* entry : std::ranges::subrange(all.begin(), shown))
    children.push_back(node(name_of_session(entry->first), name_of(entry->second.state()),
                            entry->second.restarts));
  return child_node(sessions, 0, children, all.size());
}

}  // namespace

void list_approvals(Call& call) { list_open(call, "approvals", &LiveSession::approvals); }

void list_tool_calls(Call& call) { list_open(call, "tool_calls", &LiveSession::tool_calls); }

void get_fleet(Call& call) {
  const auto census = call.api.fleet.census(call.caller.tenant);
  const auto& tally = call.api.fleet.tally(call.caller.tenant);
  const auto by_name = [](const auto& names, const auto& counts) {
    JsonWriter out;
    for (std::size_t i = 0; i < names.size(); ++i) out.add(names.at(i), counts.at(i));
    return out.done();
  };
  JsonWriter out;
  out.add("sessions", by_name(names_of(SessionState{}), census.sessions))
      .add("queued_turns", census.queued_turns);
  out.add("turns", by_name(names_of(TurnStatus{}), tally.turns))
      .add("usage", to_json(tally.usage))
      .add("restarts", tally.restarts);
  call.reply(
      out.add("interval_seconds", Tally::interval.count()).add("intervals", series(tally)).done());
}

void get_tree(Call& call) {
  call.ask(ListHosts{}, [&call](const std::vector<HostInfo>& hosts) {
    call.ask(ListChildren{}, [&call, hosts](const std::vector<ChildInfo>& children) {
      std::vector<RawJson> nodes;
      nodes.reserve(children.size());
      for (const auto& child : children) {
        nodes.push_back(child.name == "pool"       ? pool_node(call, child, hosts)
                        : child.name == "sessions" ? sessions_node(call, child)
                                                   : child_node(child));
      }
      call.reply(node("engine", "alive", 0, nodes));
    });
  });
}

void get_session_tree(Call& call) {
  call.ask_in_order(ListChildren{call.session}, [&call](const std::vector<ChildInfo>& children) {
    const auto* found = call.api.fleet.find(call.session);
    const auto restarts = found != nullptr ? found->restarts : 0;
    std::vector<RawJson> nodes;
    nodes.reserve(children.size());
    for (const auto& child : children)
      nodes.push_back(child_node(child, child.name == "process" ? restarts : 0));
    call.reply(node(name_of_session(call.session),
                    found != nullptr ? name_of(found->state()) : "stopped", restarts, nodes));
  });
}

void list_endpoints(Call& call) {
  call.ask(ListEndpoints{}, [&call](const std::vector<EndpointInfo>& endpoints) {
    std::vector<RawJson> items;
    for (const auto& endpoint : endpoints) {
      if (may_use(call.api.port.settings(), endpoint.name)) items.push_back(to_json(endpoint));
    }
    call.reply(page("endpoints", items, {}));
  });
}

/// The machines are the operator's business.
void list_workers(Call& call) {
  if (!call.caller.tenant.empty()) return call.reply(page("workers", {}, {}));
  call.ask(ListWorkers{}, [&call](const std::vector<WorkerInfo>& workers) {
    std::vector<RawJson> items;
    for (const auto& worker : workers) {
      JsonWriter out;
      out.add("name", worker.name)
          .add("host", worker.host)
          .add("started", format_time(worker.started));
      out.add("concurrency", worker.concurrency).add("busy", worker.busy);
      items.push_back(out.add("sessions", worker.sessions).add("draining", worker.draining).done());
    }
    call.reply(page("workers", items, {}));
  });
}

void list_models(Call& call) {
  call.ask(ListModels{}, [&call](const std::vector<Model>& models) {
    std::vector<RawJson> items;
    for (const auto& model : models) {
      if (model.hidden) continue;
      JsonWriter out;
      items.push_back(out.add("name", model.name)
                          .add("context_window", model.context_window)
                          .add("efforts", json_strings(model.efforts))
                          .done());
    }
    call.reply(page("models", items, {}));
  });
}

}  // namespace drover::http
