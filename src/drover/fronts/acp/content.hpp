#pragma once

// What a client sends, in Drover's terms. Bad input is thrown as `Failure`.

#include <drover/messages/prompt.hpp>
#include <drover/messages/tools.hpp>

namespace drover::acp {

/// Links and embedded files become text, in their places. Nothing is fetched.
Prompt read_prompt(const std::vector<JsonView>& blocks);

/// The beginning of a prompt's first line of text.
std::string title_from(const std::vector<JsonView>& blocks);

McpServers read_servers(const std::vector<JsonView>& servers);

/// Throws unless it is absolute. `key` names it.
std::filesystem::path read_folder(const JsonView& path, std::string_view key);

}  // namespace drover::acp
