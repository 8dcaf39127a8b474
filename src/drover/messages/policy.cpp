#include <drover/messages/policy.hpp>

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

namespace drover {
namespace {

bool names(const Rule& rule, const std::string& tool) {
  return fnmatch(rule.tool.c_str(), tool.c_str(), 0) == 0;
}

bool matches(const Rule& rule, const Subject& subject) {
  if (!names(rule, subject.request.name)) return false;
  if (rule.prefix.empty()) return true;
  const auto fits = [&](const std::string& part) { return part.starts_with(rule.prefix); };
  if (rule.permission != Permission::allow) return std::ranges::any_of(subject.parts, fits);
  // `ls` does not allow `lsblk`, nor `src` allow `src2`.
  const auto& kind = subject.request.kind;
  const std::string boundary = kind == "command" ? " " : kind == "patch" ? "/" : "";
  const auto whole = rule.prefix.ends_with(boundary) ? rule.prefix : rule.prefix + boundary;
  const auto fits_whole = [&](const std::string& part) {
    return (part + boundary).starts_with(whole);
  };
  return subject.plain && !subject.parts.empty() && std::ranges::all_of(subject.parts, fits_whole);
}

std::optional<Permission> by_default(const Subject& subject,
                                     std::optional<DefaultPermission> chosen) {
  if (!chosen) return subject.needs_leave ? std::optional(Permission::ask) : std::nullopt;
  if (chosen == DefaultPermission::allow_reads)
    return subject.read_only ? Permission::allow : Permission::ask;
  return from_name<Permission>(name_of(*chosen));
}

bool may_name_mcp_call(const Rule& rule) {
  constexpr std::string_view prefix = "mcp.";
  const auto wildcard = rule.tool.find_first_of("*?[\\");
  return rule.tool.starts_with(prefix) ||
         (wildcard != std::string::npos && prefix.starts_with(rule.tool.substr(0, wildcard)));
}

}  // namespace

std::optional<Permission> judge(const Subject& subject, const SessionSettings& settings) {
  if (subject.request.escalation && !settings.may_escalate) return Permission::deny;
  const auto approvals = settings.approvals.value_or(Approvals{});
  std::optional<Permission> verdict;
  for (const auto& rule : approvals.rules.value_or(std::vector<Rule>{})) {
    if (matches(rule, subject)) verdict = std::max(verdict, std::optional(rule.permission));
  }
  if (subject.own && verdict != Permission::deny) verdict = subject.own;
  if (!verdict) {
    verdict = by_default(subject, approvals.by_default);
    if (subject.cautious) verdict = std::max(verdict, std::optional(Permission::ask));
  }
  return subject.request.escalation ? std::max(verdict, std::optional(Permission::ask)) : verdict;
}

bool gates_commands(const SessionSettings& settings) {
  const auto approvals = settings.approvals.value_or(Approvals{});
  return approvals.by_default.value_or(DefaultPermission::allow) != DefaultPermission::allow ||
         std::ranges::any_of(approvals.rules.value_or(std::vector<Rule>{}), [](const Rule& rule) {
           return rule.permission != Permission::allow &&
                  (names(rule, "shell") || names(rule, "apply_patch"));
         });
}

bool gates_mcp_calls(const SessionSettings& settings) {
  const auto approvals = settings.approvals.value_or(Approvals{});
  const auto may_refuse = [](const Rule& rule) {
    return rule.permission != Permission::allow && may_name_mcp_call(rule);
  };
  const bool by_policy =
      approvals.by_default.value_or(DefaultPermission::allow) != DefaultPermission::allow ||
      std::ranges::any_of(approvals.rules.value_or(std::vector<Rule>{}), may_refuse);
  if (!settings.mcp_servers)
    return by_policy && JsonView(settings.config.text)["mcp_servers"].exists();
  return std::ranges::any_of(*settings.mcp_servers, [&](const auto& entry) {
    const auto own = entry.second.permission;
    return own == Permission::ask || (by_policy && own != Permission::deny);
  });
}

bool judges_mcp_calls(const SessionSettings& settings) {
  const auto approvals = settings.approvals.value_or(Approvals{});
  return approvals.by_default.value_or(DefaultPermission::allow) != DefaultPermission::allow ||
         std::ranges::any_of(approvals.rules.value_or(std::vector<Rule>{}), may_name_mcp_call);
}

bool has_cautious_server(const SessionSettings& settings) {
  return settings.mcp_servers && std::ranges::any_of(*settings.mcp_servers, [](const auto& entry) {
           return entry.second.cautious && !entry.second.permission;
         });
}

Reviewer reviewer_of(const SessionSettings& settings) {
  const auto wanted = settings.reviewer.value_or(Reviewer::caller);
  const bool gated = gates_commands(settings) || gates_mcp_calls(settings) ||
                     judges_mcp_calls(settings) ||
                     (wanted == Reviewer::model && !settings.may_escalate);
  return gated ? Reviewer::caller : wanted;
}

bool answers_approvals(const SessionSettings& settings) {
  const auto asks = [](const auto& server) { return server.second.permission == Permission::ask; };
  return settings.answers_approvals.value_or(
      settings.approvals || settings.reviewer == Reviewer::caller ||
      has_cautious_server(settings) ||
      std::ranges::count(settings.tools, Permission::ask, &Tool::permission) > 0 ||
      (settings.mcp_servers && std::ranges::any_of(*settings.mcp_servers, asks)));
}

std::vector<std::string> texts_in(const RawJson& arguments) {
  std::vector<std::string> texts;
  std::vector<std::pair<std::string_view, std::size_t>> left{{arguments.text, 0}};
  while (!left.empty()) {
    const auto [raw, depth] = left.back();
    left.pop_back();
    const JsonView value(raw);
    // What nests too deep is taken as it is written.
    if (value.is_string() || depth > max_json_depth) {
      texts.push_back(value.is_string() ? value.text() : std::string(raw));
      continue;
    }
    for (const auto& member : value.members()) left.emplace_back(member.second, depth + 1);
    for (const auto& item : value.items()) left.emplace_back(item.raw(), depth + 1);
  }
  return texts;
}

std::string refusal_text(std::string_view by) {
  const auto* who = by == "policy" ? "by the session's policy, not by a person"
                    : by == "nobody"
                        ? "because it needs an approval, and nobody is there to give one"
                        : "by the user";
  return fmt::format(
      "The call was refused {}. Do not try it again or in another way; go on without it.", who);
}

}  // namespace drover
