#pragma once

// What `codex debug models` prints.

#include <drover/messages/json.hpp>
#include <drover/messages/model.hpp>

namespace drover::codex {

/// Codex's default comes first. Empty if `catalog` is none.
std::vector<Model> parse_catalog(std::string_view catalog);

/// Only a catalog can turn code mode off for a model that it lists.
std::string without_code_mode(std::string_view catalog);

/// The entry that Codex uses for `name`, or for no name. Null for a model that it does not know.
const Model* find_model(const std::vector<Model>& models, std::string_view name);

}  // namespace drover::codex
