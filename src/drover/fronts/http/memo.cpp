#include <drover/fronts/http/bounds.hpp>
#include <drover/fronts/http/memo.hpp>
#include <drover/io/cipher.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <algorithm>

namespace drover::http {
namespace {

constexpr std::array plain_keys{"tools", "answers_questions"};
constexpr std::array sealed_keys{"env", "config", "mcp_servers"};

void sort_keys(json::value& value) {
  if (auto* list = value.if_array()) {
    for (auto& item : *list) sort_keys(item);
  } else if (auto* table = value.if_object()) {
    std::map<std::string, json::value> members;
    for (auto& member : *table) sort_keys(members[member.key()] = std::move(member.value()));
    table->clear();
    for (auto& [key, item] : members) table->emplace(key, std::move(item));
  }
}

json::object as_table(std::string_view text) {
  auto value = parse_json(text.empty() ? "null" : text, "the session's record");
  return value.is_object() ? std::move(value.as_object()) : json::object();
}

template <class Keys>
json::object only(const json::object& tree, const Keys& keys) {
  json::object part;
  for (const char* key : keys) {
    if (tree.contains(key)) part[key] = tree.at(key);
  }
  return part;
}

json::object recall(const Caller& caller, const JsonView& memo, const json::object& given) {
  auto kept = as_table(memo["plain"].raw());
  if (const auto opened = io::unseal(caller.token, memo["sealed"].text())) {
    merge(kept, as_table(*opened));
    return kept;
  }
  for (const auto& key : memo["sealed_keys"].items()) {
    if (given.contains(key.text())) continue;
    throw Failure(ErrorCode::conflict,
                  "the session's `" + key.text() +
                      "` is sealed under another token; give it again with PATCH");
  }
  return kept;
}

/// A fork has its origin's memo, but not its id.
std::string fingerprint(const SessionId& session, const RawJson& body) {
  auto tree = parse_json(body.text, "the body");
  sort_keys(tree);
  return digest(session.value + serialize_json(tree).text);
}

std::string creation_fingerprint(const SessionInfo& session) {
  return JsonView(session.memo.text)["created"].text();
}

/// A session may have been stored before the operator lowered a cap.
Budget at_most(Budget budget, const Budget& most) {
  const auto lower = [](std::string_view /*key*/, auto& cap, const auto& limit) {
    if (limit && cap > limit) cap = limit;
  };
  for (const auto scope : {&Budget::session, &Budget::turn, &Budget::batch})
    cap_fields(lower, budget.*scope, most.*scope);
  return budget;
}

/// The workers' default launcher may lead to a place where this machine's links mean nothing, so
/// they get the folders that were checked.
void resolve_folders(SessionSettings& asked) {
  if (asked.cwd) asked.cwd = std::filesystem::weakly_canonical(*asked.cwd);
  if (!asked.writable_roots) return;
  for (auto& root : *asked.writable_roots) root = std::filesystem::weakly_canonical(root);
}

}  // namespace

bool was_created_by(const SessionInfo& session, const RawJson& body) {
  return creation_fingerprint(session) == fingerprint(session.id, body);
}

SessionSettings requested_settings(const Settings& settings, const Caller& caller,
                                   const SessionId& session, const SessionInfo* earlier,
                                   const RawJson& body) {
  auto given = as_table(body.text);
  if (earlier == nullptr) given.erase("messages");
  for (const auto& [key, value] : given) {
    if (earlier != nullptr && value.is_null())
      throw Failure(ErrorCode::invalid_input,
                    "`" + std::string(key) + "` cannot be unset; give it a value, or leave it out");
  }
  auto tree =
      earlier != nullptr ? recall(caller, JsonView(earlier->memo.text), given) : json::object();
  if (given.contains("mcp_servers")) tree.erase("mcp_servers");
  merge(tree, given);

  const auto plain = only(tree, plain_keys);
  const auto* questions = plain.if_contains("answers_questions");
  if (questions != nullptr && !questions->is_bool())
    throw Failure(ErrorCode::invalid_input, "`answers_questions` must be true or false");
  tree.erase("answers_questions");
  auto asked = read_session_settings(tree, caller.roots.front());
  asked.answers_questions = questions != nullptr && questions->as_bool();
  if (earlier == nullptr && !asked.cwd) asked.cwd = default_workspace(settings, caller);
  const auto stored = earlier != nullptr
                          ? read_session_settings(as_table(earlier->settings.text), "/")
                          : SessionSettings{};
  check_bounds(settings, caller, stored, asked);
  if (!settings.cluster.url.empty() && !asked.launcher && !stored.launcher &&
      !settings.session.launcher)
    resolve_folders(asked);
  if (const auto budget = layered(stored, asked).budget; budget && settings.session.budget)
    asked.budget = at_most(*budget, *settings.session.budget);

  JsonWriter memo;
  memo.add("created",
           earlier != nullptr ? creation_fingerprint(*earlier) : fingerprint(session, body))
      .add("plain", serialize_json(plain));
  if (tree.contains("config")) tree["config"] = read_config(asked.config);
  if (const auto secret = only(tree, sealed_keys); !secret.empty()) {
    std::vector<std::string> keys;
    for (const auto& member : secret) keys.emplace_back(member.key());
    memo.add("sealed_keys", json_strings(keys))
        .add("sealed", io::seal(caller.token, serialize_json(secret).text));
  }
  asked.memo = memo.done();
  asked.tools = layered({.tools = settings.session.tools}, {.tools = asked.tools}).tools;
  return asked;
}

}  // namespace drover::http
