#include <drover/codex/catalog.hpp>
#include <drover/fronts/acp/choices.hpp>
#include <drover/fronts/acp/content.hpp>
#include <drover/fronts/acp/rpc.hpp>
#include <drover/io/process.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::acp {
namespace {

struct Label {
  std::string_view name;
  std::string_view description;
};

constexpr std::array mode_labels{
    Label{"Read only", "Reads files, and asks before it changes any or uses the network"},
    Label{"Workspace",
          "Works in the workspace, and asks before it writes elsewhere or uses the network"},
    Label{"Auto review", "Works in the workspace, and has a model review what goes beyond it"},
    Label{"Full access", "No sandbox: every file, and the network"},
};

constexpr std::array policy_labels{
    Label{"By mode", "Asks on request in a sandbox, and not with full access"},
    Label{"Untrusted", "Asks before every call that does more than read"},
    Label{"On request", "Asks before risky calls, and before leaving the sandbox"},
    Label{"Never", "Refuses what it would have to ask about"},
};

constexpr std::string_view unset_effort = "default";

template <Named E>
E read_name(std::string_view name, std::string_view what) {
  if (const auto value = from_name<E>(name)) return *value;
  refuse_params(fmt::format("there is no {} `{}`; there are: {}", what, name,
                            fmt::join(names_of(E{}), ", ")));
}

template <Named E>
std::vector<RawJson> entries(std::string_view key, const auto& labels) {
  std::vector<RawJson> list;
  for (const auto& [name, description] : labels) {
    JsonWriter entry;
    entry.add(key, static_cast<E>(list.size())).add("name", name);
    list.push_back(entry.add("description", description).done());
  }
  return list;
}

/// With `current` among them.
std::vector<RawJson> entries(std::vector<std::string> values, const std::string& current) {
  if (std::ranges::count(values, current) == 0) values.insert(values.begin(), current);
  std::vector<RawJson> list;
  list.reserve(values.size());
  for (const auto& value : values)
    list.push_back(JsonWriter().add("value", value).add("name", value).done());
  return list;
}

RawJson select(std::string_view id, std::string_view name, std::string_view category,
               std::string_view current, const std::vector<RawJson>& values) {
  JsonWriter out;
  out.add("id", id).add("name", name).add("category", category).add("type", "select");
  return out.add("currentValue", current).add("options", json_array(values)).done();
}

Sandbox sandbox_for(Mode mode, const SessionSettings& operators) {
  if (mode == Mode::read_only) return Sandbox::read_only;
  if (mode != Mode::full_access) return Sandbox::workspace_write;
  return operators.sandbox == Sandbox::external ? Sandbox::external : Sandbox::full_access;
}

/// `agent` is the default, as in codex-acp, until a setting says how calls are to be confined or
/// approved.
bool presets_review(const Presets& presets, const SessionSettings& stored, const JsonView& memo) {
  if (presets.mode) return presets.mode == Mode::agent;
  if (presets.reviews) return *presets.reviews;
  if (presets.given.sandbox) return false;
  if (memo["reviews"].exists()) return memo["reviews"].is_true();
  const auto all = layered(layered(presets.settings.session, stored), presets.given);
  return !all.sandbox && !all.git && !all.approvals && !presets.policy;
}

}  // namespace

Mode read_mode(std::string_view name) { return read_name<Mode>(name, "mode"); }

Policy read_policy(std::string_view name) { return read_name<Policy>(name, "approval policy"); }

Endpoint Presets::endpoint() const {
  const auto name =
      layered(settings.session, given).endpoint.value_or(std::string(default_endpoint));
  const auto found = settings.endpoints.find(name);
  auto chosen = found == settings.endpoints.end() ? Endpoint{} : found->second;
  if (name == default_endpoint && chosen.login.empty() && chosen.api_key_env.empty())
    chosen.api_key_env = "OPENAI_API_KEY";
  return chosen;
}

bool Presets::uses_login() const {
  const auto chosen = endpoint();
  return settings.offline_url.empty() &&
         (!chosen.login.empty() || (chosen.url.empty() && variable(chosen.api_key_env).empty()));
}

std::string Presets::key_variable() const {
  return settings.offline_url.empty() ? endpoint().api_key_env : std::string();
}

Choices::Choices(const Presets& presets, const RawJson& stored, const RawJson& memo)
    : presets_(&presets),
      stored_(read_session_settings(parse_json(stored.text, "the settings").as_object(), "/")),
      workspace_network_(presets.workspace_network),
      // A login's compactions are opaque, and only a native thread keeps those.
      keeps_thread_(stored_.history || presets.uses_login()) {
  const JsonView kept(memo.text);
  title = kept["title"].text();
  mode_ = from_name<Mode>(kept["mode"].text());
  policy_ = from_name<Policy>(kept["approval_policy"].text());
  preset_policy_ = presets.policy.value_or(
      from_name<Policy>(kept["preset_policy"].text()).value_or(Policy::by_mode));
  preset_reviews_ = presets_review(presets, stored_, kept);
  if (!workspace_network_ && kept["workspace_network"].exists())
    workspace_network_ = kept["workspace_network"].is_true();
  // The stored default may be a policy's.
  if (stored_.approvals)
    stored_.approvals->by_default = from_name<DefaultPermission>(kept["operators_default"].text());
  model_ = kept["model"].text();
  effort_ = kept["effort"].text();
  instructions_ = kept["instructions"].text();
}

RawJson Choices::memo() const {
  std::vector<std::string> folders(folders_.begin(), folders_.end());
  JsonWriter out;
  out.add("title", title).add("cwd", cwd_.string()).add("folders", json_strings(folders));
  out.add("preset_policy", preset_policy_).add("reviews", preset_reviews_);
  if (const auto usual = operators_default()) out.add("operators_default", *usual);
  if (workspace_network_) out.add("workspace_network", *workspace_network_);
  if (mode_) out.add("mode", *mode_);
  if (policy_) out.add("approval_policy", *policy_);
  return out.add("model", model_).add("effort", effort_).add("instructions", instructions_).done();
}

void Choices::take(const JsonView& params) {
  cwd_ = read_folder(params["cwd"], "cwd");
  folders_.clear();
  for (const auto& folder : list_of(params, "additionalDirectories"))
    folders_.push_back(read_folder(folder, "additionalDirectories"));
  servers_ = read_servers(list_of(params, "mcpServers"));

  const auto system = params["systemPrompt"];
  if (!system.exists()) return;
  auto added = read_prompt(list_of(system, "content"));
  if (text_of(system, "mode") != "append" || !added.images.empty())
    throw Failure(ErrorCode::unsupported, "`systemPrompt` can only append text");
  instructions_ = std::move(added.text);
}

void Choices::set(std::string_view option, const std::string& value) {
  const auto lacks = [this](const std::string& effort) {
    const auto* known = model();
    return known != nullptr && !known->efforts.empty() &&
           std::ranges::count(known->efforts, effort) == 0;
  };
  if (trim(value).empty()) refuse_params(fmt::format("`{}` needs a value", option));
  const auto before = options();
  if (option == "mode") {
    mode_ = read_mode(value);
    if (mode() != mode_) refuse_params("the setting `filesystem` keeps this session read-only");
  } else if (option == "approval_policy") {
    if (const auto chosen = read_policy(value); chosen != policy()) policy_ = chosen;
  } else if (option == "model") {
    // codex-acp's ids are `MODEL[EFFORT]`.
    if (const auto open = value.find('['); open != std::string::npos && value.ends_with(']')) {
      set(option, value.substr(0, open));
      return set("reasoning_effort", value.substr(open + 1, value.size() - open - 2));
    }
    // To name the default model would make a new thread.
    if (!effective().model && model() != nullptr && model()->name == value) return;
    model_ = value;
    if (const auto effort = effective().effort; effort && lacks(*effort))
      effort_ = lacks("medium") ? model()->efforts.front() : "medium";
  } else if (option != "reasoning_effort") {
    refuse_params(fmt::format(
        "there is no option `{}`; there are: mode, approval_policy, model, reasoning_effort",
        option));
  } else if (value != unset_effort || effective().effort) {
    if (lacks(value) || value == unset_effort)
      refuse_params(fmt::format("the model has no reasoning effort `{}`", value));
    effort_ = value;
  }
  if (options() != before) keep_thread();
}

SessionSettings Choices::settings() const {
  const auto operators = layered(presets_->settings.session, presets_->given);
  auto top = presets_->given;
  top.cwd = cwd_;
  top.group = operators.group.value_or("acp");
  top.history = operators.history.value_or(keeps_thread_ ? History::native : History::journal);
  top.memo = memo();
  if (!model_.empty()) top.model = model_;
  if (!effort_.empty()) top.effort = effort_;
  if (const auto mode = mode_ ? mode_ : presets_->mode) top.sandbox = sandbox_for(*mode, operators);
  if (workspace_network_ && !top.network) {
    const auto all = layered(layered(operators, stored_), top);
    top.network = *workspace_network_ && sandbox_of(all) != Sandbox::read_only;
  }
  if (!instructions_.empty()) {
    top.instructions =
        operators.instructions ? *operators.instructions + "\n\n" + instructions_ : instructions_;
  }
  auto& roots = top.writable_roots.emplace(folders_);
  if (const auto& more = operators.writable_roots)
    roots.insert(roots.begin(), more->begin(), more->end());
  add_gate(top, operators);
  return top;
}

std::optional<DefaultPermission> Choices::operators_default() const {
  const auto all = layered(layered(presets_->settings.session, stored_), presets_->given);
  return all.approvals.value_or(Approvals{}).by_default;
}

/// A policy adds to what the operator's `approvals` ask about, and never takes from it.
void Choices::add_gate(SessionSettings& top, const SessionSettings& operators) const {
  const auto usual = operators_default().value_or(DefaultPermission::allow);
  const bool untrusted = policy() == Policy::untrusted;
  top.answers_approvals = policy() != Policy::never;
  top.waits_for_quota = false;
  // Once stored, `approvals` can be replaced but not unset.
  if (untrusted || stored_.approvals || policy_) {
    if (!top.approvals) top.approvals.emplace();
    top.approvals->by_default =
        untrusted && usual == DefaultPermission::allow ? DefaultPermission::allow_reads : usual;
  }

  const bool confined = is_confined(sandbox_of(layered(layered(operators, stored_), top)));
  const bool refuses = policy() == Policy::never || (policy() == Policy::by_mode && !confined);
  top.reviewer = refuses                 ? Reviewer::nobody
                 : confined && reviews() ? Reviewer::model
                                         : Reviewer::caller;
  top.escalates_network = operators.network != false;

  if (servers_.empty()) return;
  auto& servers = top.mcp_servers.emplace(operators.mcp_servers.value_or(McpServers{}));
  for (auto [name, server] : servers_) {
    // A server is outside the sandbox, so a sandboxed session does not call one freely.
    server.cautious = !operators_default() && (confined || !refuses);
    if (!servers.try_emplace(name, std::move(server)).second)
      refuse_params(fmt::format("Drover's settings have an MCP server `{}` already", name));
  }
}

SessionSettings Choices::effective() const {
  return layered(layered(presets_->settings.session, stored_), settings());
}

Policy Choices::policy() const { return policy_.value_or(preset_policy_); }

Mode Choices::mode() const {
  const auto sandbox = sandbox_of(effective());
  if (sandbox == Sandbox::read_only) return Mode::read_only;
  if (!is_confined(sandbox)) return Mode::full_access;
  return reviews() ? Mode::agent : Mode::workspace_write;
}

const Model* Choices::model() const {
  return codex::find_model(presets_->models, effective().model.value_or(""));
}

std::int64_t Choices::context_window() const {
  if (const auto window = presets_->endpoint().context_window)
    return static_cast<std::int64_t>(*window);
  const auto* known = model();
  return known == nullptr ? 0 : known->context_window;
}

RawJson Choices::modes() const {
  return JsonWriter()
      .add("currentModeId", mode())
      .add("availableModes", json_array(entries<Mode>("id", mode_labels)))
      .done();
}

RawJson Choices::options() const {
  std::vector list{
      select("mode", "Mode", "mode", name_of(mode()), entries<Mode>("value", mode_labels)),
      select("approval_policy", "Approvals", "_approvals", name_of(policy()),
             entries<Policy>("value", policy_labels))};
  const auto now = effective();
  const auto* known = model();
  if (now.model || known != nullptr) {
    std::vector<std::string> names;
    for (const auto& each : presets_->models) {
      if (!each.hidden) names.push_back(each.name);
    }
    const auto name = now.model ? *now.model : known->name;
    list.push_back(select("model", "Model", "model", name, entries(names, name)));
  }
  if (known != nullptr && !known->efforts.empty()) {
    const auto effort =
        now.effort.value_or(presets_->endpoint().effort.value_or(std::string(unset_effort)));
    list.push_back(select("reasoning_effort", "Reasoning effort", "thought_level", effort,
                          entries(known->efforts, effort)));
  }
  return json_array(list);
}

}  // namespace drover::acp
