#include <drover/history/mend.hpp>
#include <drover/history/recall.hpp>
#include <drover/launch/choices.hpp>
#include <drover/messages/cluster_commands.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/supervisors/admission.hpp>
#include <drover/supervisors/unowned.hpp>

#include <fmt/format.h>

namespace drover {
namespace {

constexpr std::string_view tool_prefix = "tools.";

/// The names of the settings whose values are not stored, so that their absence can be noticed.
json::array unstored_names(const SessionSettings& settings) {
  json::array names;
  for (const auto& entry : settings.env) names.emplace_back("env." + entry.first);
  const JsonView config(settings.config.text);
  for (const auto& member : config.members())
    names.emplace_back(fmt::format("config.{}", member.first));
  for (const auto& tool : settings.tools) names.emplace_back(std::string(tool_prefix) + tool.name);
  for (const auto& entry : settings.mcp_servers.value_or(McpServers{}))
    names.emplace_back("mcp_servers." + entry.first);
  return names;
}

std::optional<Notice> missing_warning(const json::array& before, const json::array& now) {
  std::vector<std::string_view> missing;
  for (const auto& name : before) {
    if (std::ranges::find(now, name) == now.end()) missing.emplace_back(name.as_string());
  }
  if (missing.empty()) return std::nullopt;
  return Notice{"warning", fmt::format("The session goes on without {}. The journal does not keep "
                                       "these, so give them each time.",
                                       fmt::join(missing, ", "))};
}

std::vector<Event> approvals_of(io::Store& store, io::SessionKey session, const TurnInfo& turn) {
  std::vector<Event> events;
  store.scan(session, turn.started, [&](Event event) {
    const auto* result = event.as<ToolResult>();
    if (event.type().starts_with("approval.") || (result != nullptr && result->output == not_run))
      events.push_back(std::move(event));
    return true;
  });
  return events;
}

/// The events that settle the open calls and inputs of a session's unfinished turns.
std::vector<Event> loose_ends(io::Store& store, io::SessionKey session) {
  std::set<std::string> host_tools;
  const auto record = store.settings(session);
  for (const auto& item : JsonView(record.text)["unstored"].items()) {
    if (const auto name = item.text(); name.starts_with(tool_prefix))
      host_tools.insert(name.substr(tool_prefix.size()));
  }
  std::vector<Event> events;
  for (const auto& turn : store.turns(session)) {
    if (turn.status || turn.started == 0) continue;
    for (auto& body :
         history::loose_ends(history::read_account(store, session, turn), host_tools)) {
      events.push_back({std::move(body), turn.id});
    }
  }
  return events;
}

/// A session stays with the member of its pool that it has used.
void keep_provider(codex::Choices& choices, const SessionId& session, const std::string& issuer) {
  for (const auto& provider : choices.pool) {
    choices.provider = provider;
    choices.has_used_provider = history::issuer_of(choices) == issuer;
    if (choices.has_used_provider) return;
  }
  // For a thread that is opened with no turn, and so without the dispatcher.
  if (!choices.pool.empty())
    choices.provider = choices.pool[std::hash<std::string>()(session.value) % choices.pool.size()];
}

SharedChoices choose(const Services& services, SessionSettings settings, const SessionId& session,
                     const std::string& issuer) {
  // As a `Failure`, whatever it was: any other error would fail the whole commit.
  return attempt([&] {
           check_repository(services, settings);
           launch::check_codex(services.settings);
           auto choices = launch::choose(services.settings, services.environment,
                                         std::move(settings), services.secrets);
           keep_provider(choices, session, issuer);
           return std::make_shared<const codex::Choices>(std::move(choices));
         })
      .value();
}

}  // namespace

RawJson settings_record(const SessionSettings& settings, const Secrets& secrets) {
  JsonWriter out;
  out.add("settings", serialize_json(storable_settings(settings)))
      .add("unstored", serialize_json(unstored_names(settings)));
  if (settings.memo) out.add("memo", compact_json(settings.memo->text, "the memo"));
  auto record = out.done();
  secrets.redact(record.text);
  return record;
}

void check_repository(const Services& services, const SessionSettings& settings) {
  if (settings.revision && !settings.repository)
    throw Failure(ErrorCode::invalid_input, "`revision` needs a `repository`");
  if (!settings.repository) return;
  if (!services.is_in_cluster) {
    throw Failure(ErrorCode::unsupported,
                  "`repository` is for a cluster; on one machine, give a checkout as `cwd`");
  }
  check_git_source(*settings.repository, settings.revision.value_or("HEAD"));
}

void end_turns(io::Store& store, const SessionId& session, const TurnFinished& outcome) {
  const auto key = store.key_of(session);
  auto seq = store.last_seq(key);
  auto events = loose_ends(store, key);
  for (const auto& turn : store.turns(key)) {
    if (!turn.status) events.push_back({outcome, turn.id});
  }
  for (auto& event : events) {
    stamp(event, session, ++seq);
    store.add_event(key, event);
  }
}

Admitted admit(io::Store& store, const Services& services, const OpenSession& request) {
  auto settings = services.settings.session;
  json::array earlier_names;
  std::vector<Event> left_open;
  std::string issuer;
  if (const auto key = store.find(request.session)) {
    auto record = parse_json(store.settings(*key).text, "the session's record").as_object();
    auto earlier = read_session_settings(record["settings"].as_object(), "/");
    if (record.contains("memo")) earlier.memo = serialize_json(record["memo"]);
    earlier_names = record["unstored"].as_array();
    left_open = loose_ends(store, *key);
    issuer = store.issuer(*key);
    settings = layered(std::move(settings), earlier);
    // A session that has had a process to itself does not join the operator's default group.
    if (earlier.history) settings.group = earlier.group;
  }
  auto choices =
      choose(services, layered(std::move(settings), request.settings), request.session, issuer);
  auto claim = store.claim(request.session, settings_record(choices->given, services.secrets),
                           services.claimant);
  claim.loose_ends = std::move(left_open);
  for (auto& turn : claim.unfinished) {
    const bool begun = turn.info.started > 0;
    turn.goes_on =
        claim.inherits && !turn.cancelled && (!begun || choices->given.recovery != Recovery::fail);
    if (turn.goes_on && begun) claim.approvals = approvals_of(store, claim.key, turn.info);
  }
  auto warning = missing_warning(earlier_names, unstored_names(choices->given));
  return {std::move(choices), std::move(claim), std::move(warning)};
}

SharedChoices readmit(io::Store& store, const SessionContext& session, SessionSettings current,
                      const UpdateSession& request) {
  if (request.replace_tools) current.tools.clear();
  auto choices = choose(session.services, layered(std::move(current), request.settings), session.id,
                        store.issuer(session.key));
  store.set_settings(session.key, settings_record(choices->given, session.services.secrets));
  return choices;
}

}  // namespace drover
