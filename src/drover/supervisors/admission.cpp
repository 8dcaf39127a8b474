#include <drover/launch/choices.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/supervisors/admission.hpp>

#include <fmt/format.h>

namespace drover {
namespace {

constexpr std::size_t max_id_length = 128;

/// The names of the settings whose values are not stored, so that their absence can be noticed.
json::array unstored_names(const SessionSettings& settings) {
  json::array names;
  for (const auto& entry : settings.env) names.emplace_back("env." + entry.first);
  const JsonView config(settings.config.text);
  for (const auto& member : config.members())
    names.emplace_back(fmt::format("config.{}", member.first));
  for (const auto& tool : settings.tools) names.emplace_back("tools." + tool.name);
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

}  // namespace

void check_session_id(const SessionId& id) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == ':';
  };
  if (id.value.size() > max_id_length || !std::ranges::all_of(id.value, allowed)) {
    throw Failure(
        ErrorCode::invalid_input,
        fmt::format("a session's id may have up to {} letters, digits and . _ : -", max_id_length));
  }
}

Admitted admit(io::Store& store, const Services& services, const OpenSession& request) {
  auto settings = services.settings.session;
  std::optional<SessionSettings> earlier;
  json::array earlier_names;
  if (const auto stored = store.settings(request.session)) {
    auto record = parse_json(stored->text, "the session's record").as_object();
    earlier = read_session_settings(record["settings"].as_object(), "/");
    earlier_names = record["unstored"].as_array();
    settings = layered(std::move(settings), *earlier);
    settings.group = earlier->group;
  }
  settings = layered(std::move(settings), request.settings);
  if (earlier && (settings.group != earlier->group || settings.history != earlier->history)) {
    throw Failure(ErrorCode::invalid_input,
                  fmt::format("session `{}` cannot change its `group` or `history`: they say where "
                              "its conversation is kept",
                              request.session.value));
  }

  auto choices = attempt([&] {
    launch::check_codex(services.settings);
    return launch::choose(services.settings, services.environment, std::move(settings));
  });
  const auto& given = choices.value().given;
  const auto names = unstored_names(given);
  auto record = serialize_json({{"settings", storable_settings(given)}, {"unstored", names}});
  services.secrets.redact(record.text);
  auto claim = store.claim(request.session, record);
  return {std::move(choices.value()), std::move(claim), missing_warning(earlier_names, names)};
}

}  // namespace drover
