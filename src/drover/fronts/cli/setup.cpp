#include <drover/engine/engine.hpp>
#include <drover/fronts/cli/setup.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

namespace drover::cli {
namespace {

void assign(json::object& tree, std::string_view assignment) {
  const auto sign = assignment.find('=');
  if (sign == std::string_view::npos) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("--set {}: write dotted.key=value", assignment));
  }
  const auto key = trim(assignment.substr(0, sign));
  const auto text = assignment.substr(sign + 1);
  // Our own settings know their types, so that `5.10` can be a name. Codex's do not.
  auto value = parse_value(text);
  const bool typed =
      key.starts_with("session.config.") || key.starts_with("session.tools") || value.is_string();
  merge_at(tree, key, typed ? std::move(value) : json::string(text));
}

}  // namespace

Setup::Setup(const CommonOptions& options, Tools tools)
    : settings_(options.config ? load_settings(*options.config) : load_settings()) {
  json::object tree;
  for (const auto& assignment : options.assignments) assign(tree, assignment);
  for (const auto& [key, value] : options.values) merge_at(tree, key, json::string(value));
  const auto here = std::filesystem::current_path();
  read_settings(tree, here, settings_);
  Settings alone;
  read_settings(tree, here, alone);
  given_ = alone.session;
  // No later command is this one's restart.
  settings_.owner = "";
  settings_.session.answers_approvals = false;
  for (const auto& tool : settings_.session.tools) {
    if (tool.is_callers() && tools == Tools::need_commands)
      throw Failure(ErrorCode::invalid_input,
                    fmt::format("the tool `{}` needs a `command`: nothing else can answer it here",
                                tool.name));
  }

  if (!options.offline) return;
  settings_.offline_url = model_.emplace().url();
  report("offline: the model is a scripted one, and no request leaves this machine");
}

}  // namespace drover::cli
