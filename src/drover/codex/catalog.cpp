#include <drover/codex/catalog.hpp>
#include <drover/messages/text.hpp>

#include <algorithm>

namespace drover::codex {

std::vector<Model> parse_catalog(std::string_view catalog) {
  auto entries = JsonView(trim(catalog))["models"].items();
  std::ranges::sort(entries, {}, [](const JsonView& entry) {
    return std::tuple(entry["visibility"].text() != "list", entry["priority"].integer(),
                      entry["slug"].text());
  });
  std::vector<Model> models;
  for (const auto& entry : entries) {
    auto& model = models.emplace_back(
        Model{entry["slug"].text(), entry["context_window"].integer().value_or(0)});
    for (const auto& level : entry["supported_reasoning_levels"].items())
      model.efforts.push_back(level["effort"].text());
    model.has_verbosity = entry["support_verbosity"].is_true();
    model.code_mode = entry["tool_mode"].text().starts_with("code_mode");
    model.hidden = entry["visibility"].text() != "list";
  }
  return models;
}

std::string without_code_mode(std::string_view catalog) {
  std::vector<RawJson> entries;
  for (const auto& entry : JsonView(trim(catalog))["models"].items()) {
    JsonWriter copy;
    for (const auto& [key, value] : entry.members()) {
      if (key != "tool_mode") copy.splice(key, value);
    }
    entries.push_back(copy.done());
  }
  return JsonWriter().add("models", json_array(entries)).done().text;
}

const Model* find_model(const std::vector<Model>& models, std::string_view name) {
  if (name.empty()) return models.empty() ? nullptr : models.data();
  // Codex takes the longest name that the given one begins with, behind a provider's prefix too.
  name.remove_prefix(name.find('/') + 1);
  const Model* best = nullptr;
  for (const auto& model : models) {
    if (name.starts_with(model.name) && (best == nullptr || model.name.size() > best->name.size()))
      best = &model;
  }
  return best;
}

}  // namespace drover::codex
