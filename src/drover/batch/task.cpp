#include <drover/batch/task.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/settings_json.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace drover::batch {
namespace {

constexpr std::size_t max_schema_bytes = 4U << 20U;
constexpr std::size_t max_check_seconds = 604'800;

std::string text_of(const json::value& value, std::string_view key) {
  if (!value.is_string()) refuse(fmt::format("`{}` must be text", key));
  return std::string(value.as_string());
}

/// A list, which a CSV cell holds as JSON.
std::vector<std::string> list_of(const json::value& given, std::string_view key) {
  const auto value = given.is_string() ? parse_value(given.as_string()) : given;
  if (!value.is_array()) refuse(fmt::format(R"(`{}` must be a list, such as ["a", "b"])", key));
  std::vector<std::string> texts;
  for (const auto& item : value.as_array()) texts.push_back(text_of(item, key));
  return texts;
}

/// A number, which a CSV cell holds as text. A data frame writes 3 as 3.0.
std::size_t count_of(const json::value& given, std::string_view key, std::size_t most) {
  const auto value = given.is_string() ? parse_value(trim(given.as_string())) : given;
  const auto number = value.is_number() ? value.to_number<double>() : 0;
  if (number < 1 || number > static_cast<double>(most) || number != std::floor(number)) {
    refuse(fmt::format("`{}` must be a whole number from 1 to {}, not {}", key, most,
                       json::serialize(given)));
  }
  return static_cast<std::size_t>(number);
}

ShellCommand check_of(std::string script, std::optional<std::size_t> seconds) {
  // A shell would take the carriage return of a cell's line end for a part of the last word.
  for (auto at = script.find("\r\n"); at != std::string::npos; at = script.find("\r\n", at))
    script.erase(at, 1);
  ShellCommand check{std::move(script)};
  if (seconds) check.deadline = std::chrono::seconds(*seconds);
  const auto checked = attempt([&] { return check_shell_command(check), Done{}; });
  if (!checked.ok()) refuse("`check`: " + checked.error().message);
  return check;
}

/// The schema itself, its text, or the name of its file.
RawJson schema_of(const JsonView& given) {
  if (!given.is_string()) return given.copy();
  auto text = given.text();
  return trim(text).starts_with('{') ? RawJson{std::move(text)} : read_schema_file(text);
}

}  // namespace

std::string plain_key(std::string_view key) {
  key = trim(key);
  const auto dot = std::min(key.find('.'), key.size());
  auto plain = lowercase(key.substr(0, dot));
  std::ranges::replace_if(plain, [](char c) { return c == ' ' || c == '-'; }, '_');
  return plain.append(key.substr(dot));
}

bool is_task_key(std::string_view key) {
  const auto plain = plain_key(key);
  constexpr std::array own{
      "id",     "prompt",    "prompts",     "images", "output_schema", "env",
      "config", "approvals", "mcp_servers", "check",  "check_timeout", "attempts"};
  return std::ranges::count(own, plain.substr(0, plain.find('.'))) > 0 ||
         attempt([&] { return read_session_settings({{plain, nullptr}}, {}); }).ok();
}

RawJson read_schema_file(const std::filesystem::path& file) {
  return compact_json(without_bom(read_file(file, max_schema_bytes)), file.string());
}

Task parse_task(std::string_view json) {
  const auto tree = parse_json(json, "the task");
  if (!tree.is_object()) refuse(R"(a task is one object on one line, such as {"prompt": "..."})");
  const JsonView written(trim(json));
  if (written.members().size() != tree.as_object().size()) refuse("the task has a key twice");

  Task task;
  json::object settings;
  std::vector<std::string> images;
  std::optional<RawJson> schema;
  std::string check;
  std::optional<std::size_t> check_seconds;
  for (const auto& [spelled, value] : tree.as_object()) {
    const auto key = plain_key(spelled);
    if (value.is_null() && !key.starts_with("config")) continue;
    if (key == "id") {
      task.id =
          value.is_int64() || value.is_uint64() ? json::serialize(value) : text_of(value, key);
    } else if (key == "prompt" || key == "prompts") {
      if (!task.prompts.empty()) refuse("a task has `prompt` or `prompts`, not both");
      for (auto& text : key == "prompt" ? std::vector{text_of(value, key)} : list_of(value, key)) {
        task.prompts.push_back({std::move(text)});
      }
    } else if (key == "images") {
      const bool one = value.is_string() && !value.as_string().starts_with('[');
      images = one ? std::vector{text_of(value, key)} : list_of(value, key);
    } else if (key == "output_schema") {
      schema = schema_of(written[spelled]);
    } else if (key == "check") {
      check = text_of(value, key);
    } else if (key == "check_timeout") {
      check_seconds = count_of(value, key, max_check_seconds);
    } else if (key == "attempts") {
      task.attempts = count_of(value, key, max_attempts);
    } else {
      merge_at(settings, key, value);
    }
  }
  task.settings = read_session_settings(settings, std::filesystem::current_path());
  if (!task.settings.tools.empty())
    refuse(
        "a task cannot have `tools`, since nobody would answer them; declare commands in the "
        "settings");
  if (task.prompts.empty()) refuse("the task has no `prompt` or `prompts`");
  if (!trim(check).empty()) task.check = check_of(std::move(check), check_seconds);
  for (const auto& file : images) task.prompts.front().images.push_back(read_image(file));
  task.prompts.back().output_schema = std::move(schema);
  for (auto& prompt : task.prompts) prompt = checked(std::move(prompt));
  return task;
}

std::string task_hash(const Task& task) {
  JsonWriter all;
  for (const auto& prompt : task.prompts) {
    all.add("text", prompt.text).add("schema", prompt.output_schema.value_or(RawJson{}));
    for (const auto& image : prompt.images) all.add("image", digest(image.bytes));
  }
  all.add("settings", serialize_json(storable_settings(task.settings)))
      .add("config", task.settings.config);
  for (const auto& [name, value] : task.settings.env) all.add("env." + name, value);
  if (const auto& servers = task.settings.mcp_servers) {
    all.add("servers", servers->size());
    for (const auto& [name, server] : *servers)
      all.add(name, server.url).add("command", json_strings(server.command));
  }
  if (task.check)
    all.add("check", task.check->script).add("deadline", task.check->deadline.count());
  if (task.attempts > 1) all.add("attempts", task.attempts);
  return digest(all.done().text);
}

}  // namespace drover::batch
