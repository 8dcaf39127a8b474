#include <drover/messages/error.hpp>
#include <drover/messages/settings_fields.hpp>
#include <drover/messages/settings_json.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover {
namespace {

namespace fs = std::filesystem;

void refuse_null(const json::value& value, const std::string& key) {
  if (value.is_null()) {
    throw Failure(
        ErrorCode::invalid_input,
        fmt::format("`{}` is null, which Codex's settings cannot hold; leave it out", key));
  }
  if (const auto* list = value.if_array()) {
    for (const auto& item : *list) refuse_null(item, key);
  } else if (const auto* table = value.if_object()) {
    for (const auto& [name, item] : *table) refuse_null(item, key + "." + std::string(name));
  }
}

template <class T>
json::value to_tree(const T& x) {
  if constexpr (Named<T>) {
    return json::string(name_of(x));
  } else if constexpr (std::same_as<T, fs::path>) {
    return json::string(x.string());
  } else if constexpr (std::same_as<T, Rule>) {
    return json::object{
        {"tool", x.tool}, {"prefix", x.prefix}, {"permission", to_tree(x.permission)}};
  } else if constexpr (std::same_as<T, Duration>) {
    return std::chrono::duration<double>(x).count();
  } else if constexpr (std::same_as<T, Caps>) {
    json::object table;
    cap_fields(
        [&](const char* key, const auto& cap) {
          if (cap) table[key] = to_tree(*cap);
        },
        x);
    return table;
  } else if constexpr (std::same_as<T, Budget>) {
    auto table = to_tree(x.session).as_object();
    if (x.turn != Caps{}) table["turn"] = to_tree(x.turn);
    if (x.batch != Caps{}) table["batch"] = to_tree(x.batch);
    return table;
  } else if constexpr (std::same_as<T, Approvals>) {
    json::object table;
    if (x.by_default) table["default"] = to_tree(*x.by_default);
    if (x.rules) table["rules"] = to_tree(*x.rules);
    return table;
  } else if constexpr (std::same_as<T, std::vector<fs::path>> ||
                       std::same_as<T, std::vector<Rule>>) {
    json::array list;
    for (const auto& item : x) list.push_back(to_tree(item));
    return list;
  } else {
    return json::value_from(x);
  }
}

}  // namespace

void refuse_output_cap(std::string_view key) {
  if (!key.ends_with("max_output_tokens") && !key.ends_with("max_tokens")) return;
  throw Failure(ErrorCode::unsupported,
                fmt::format("`{}`: Codex cannot set a maximum of output tokens", key));
}

json::object storable_settings(const SessionSettings& settings) {
  json::object tree;
  stored_fields(
      [&](std::string_view key, const auto& value) {
        if (value) tree[key] = to_tree(*value);
      },
      settings);
  return tree;
}

json::object read_config(const RawJson& config) {
  const auto given = parse_json(config.text, "`config`");
  if (!given.is_object()) throw Failure(ErrorCode::invalid_input, "`config` must be a table");
  refuse_null(given, "config");
  json::object nested;
  for (const auto& [key, value] : given.as_object()) merge_at(nested, key, value);
  for (const auto& member : nested) refuse_output_cap("config." + std::string(member.key()));
  return nested;
}

Sandbox sandbox_of(const SessionSettings& settings) {
  if (settings.filesystem == Filesystem::read_only) return Sandbox::read_only;
  return settings.sandbox.value_or(settings.git == Git::push ? Sandbox::full_access
                                                             : Sandbox::workspace_write);
}

bool grants_network(const SessionSettings& settings) {
  return settings.network.value_or(settings.git &&
                                   sandbox_of(settings) == Sandbox::workspace_write);
}

SessionSettings layered(SessionSettings base, const SessionSettings& top) {
  const auto approvals = base.approvals;
  auto budget = base.budget;
  const auto overlay = [](std::string_view /*key*/, auto& lower, const auto& upper) {
    if (upper) lower = upper;
  };
  stored_fields(overlay, base, top);
  if (budget && top.budget) {
    for (const auto scope : {&Budget::session, &Budget::turn, &Budget::batch})
      cap_fields(overlay, (*budget).*scope, (*top.budget).*scope);
    base.budget = budget;
  }
  if (approvals && !base.approvals->by_default) base.approvals->by_default = approvals->by_default;
  if (approvals && !base.approvals->rules) base.approvals->rules = approvals->rules;
  if (top.mcp_servers) base.mcp_servers = top.mcp_servers;
  if (top.answers_approvals) base.answers_approvals = top.answers_approvals;
  if (top.escalates_network) base.escalates_network = top.escalates_network;
  if (top.reviewer) base.reviewer = top.reviewer;
  base.answers_questions |= top.answers_questions;
  base.may_escalate &= top.may_escalate;
  base.waits_for_quota &= top.waits_for_quota;
  if (top.memo) base.memo = top.memo;
  auto config = read_config(base.config);
  merge(config, read_config(top.config));
  base.config = serialize_json(config);
  for (const auto& [name, value] : top.env) base.env[name] = value;
  std::erase_if(base.tools, [&](const Tool& tool) {
    return std::ranges::count(top.tools, tool.name, &Tool::name) > 0;
  });
  base.tools.insert(base.tools.end(), top.tools.begin(), top.tools.end());
  return base;
}

}  // namespace drover
