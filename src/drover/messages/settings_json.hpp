#pragma once

// The one schema behind TOML files, `--set` and tasks. Errors are thrown as `Failure` and name the
// key. Text stands for any other type, as it must in a flag or a CSV cell.

#include <drover/messages/json_tree.hpp>
#include <drover/messages/settings.hpp>

namespace drover {

/// Lays `tree` over `settings`. Relative paths start at `base`.
void read_settings(const json::object& tree, const std::filesystem::path& base, Settings& settings);
SessionSettings read_session_settings(const json::object& tree, const std::filesystem::path& base);

/// Everything that the journal may keep.
json::object storable_settings(const SessionSettings& settings);

/// A session's `config` with its dotted keys nested. Refuses what Codex cannot honour.
json::object read_config(const RawJson& config);

/// Throws `invalid_input`, naming the line.
json::object parse_toml(std::string_view text, std::string_view file);

/// What `text` spells in JSON or TOML, such as `3`, `true` or `["a"]`; else the text itself.
json::value parse_value(std::string_view text);

}  // namespace drover
