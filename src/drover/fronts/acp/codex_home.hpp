#pragma once

#include <drover/fronts/acp/choices.hpp>

namespace drover::acp {

/// Lays the provider, model, approval policy, sandbox and login of a `CODEX_HOME` under
/// `presets.given`, and hides the folder's secrets from commands. Nothing is written there.
/// Gives the keys of its `config.toml` that have no effect. Throws `Failure`, naming the file.
std::vector<std::string> read_codex_home(const std::filesystem::path& folder, Presets& presets);

}  // namespace drover::acp
