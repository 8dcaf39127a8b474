#include <drover/fronts/acp/content.hpp>
#include <drover/fronts/acp/rpc.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::acp {
namespace {

constexpr std::size_t title_characters = 80;

[[noreturn]] void unsupported(const std::string& message) {
  throw Failure(ErrorCode::unsupported, message);
}

void add_text(Prompt& prompt, std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\n' || c == '\t'; };
  if (!prompt.text.empty() && !text.empty() && !is_space(prompt.text.back()) &&
      !is_space(text.front()))
    prompt.text += '\n';
  prompt.text += text;
}

void add_resource(Prompt& prompt, const JsonView& resource) {
  const auto uri = text_of(resource, "uri");
  auto text = resource["text"].text();
  if (!resource["text"].is_string()) {
    text = from_base64(text_of(resource, "blob"), uri);
    const auto type = resource["mimeType"].text();
    if (type.starts_with("image/") && !type.ends_with("+xml"))
      return prompt.images.push_back({std::move(text)});
    if (!is_utf8(text)) unsupported(fmt::format("{} is neither text nor an image", uri));
  }
  add_text(prompt, fmt::format("<context ref={}>\n{}\n</context>", json_string(uri).text, text));
}

Environment read_pairs(const JsonView& server, std::string_view key) {
  Environment pairs;
  for (const auto& pair : list_of(server, key))
    pairs[text_of(pair, "name")] = text_of(pair, "value");
  return pairs;
}

}  // namespace

Prompt read_prompt(const std::vector<JsonView>& blocks) {
  Prompt prompt;
  for (const auto& block : blocks) {
    const auto type = text_of(block, "type");
    if (type == "text") {
      add_text(prompt, text_of(block, "text"));
    } else if (type == "image") {
      prompt.images.push_back(decode_image(text_of(block, "data")));
    } else if (type == "resource_link") {
      add_text(prompt, fmt::format("[@{}]({})", text_of(block, "name"), text_of(block, "uri")));
    } else if (type == "resource") {
      add_resource(prompt, block["resource"]);
    } else {
      unsupported(fmt::format("Codex takes no content of the type `{}`", type));
    }
  }
  return prompt;
}

std::string title_from(const std::vector<JsonView>& blocks) {
  for (const auto& block : blocks) {
    const auto text = block["text"].text();
    auto line = trim(text);
    line = line.substr(0, line.find_first_of("\r\n"));
    std::size_t characters = 0;
    const auto* const end = std::ranges::find_if(line, [&](unsigned char c) {
      return (c & 0xC0U) != 0x80U && ++characters > title_characters;
    });
    if (end != line.end()) {
      line = {line.begin(), end};
      // No part of a word stays: half a key would escape redaction.
      while (!line.empty() && line.back() > ' ' && line.back() <= '~') line.remove_suffix(1);
      line = trim(line);
    }
    if (!line.empty()) return std::string(line);
  }
  return {};
}

McpServers read_servers(const std::vector<JsonView>& servers) {
  McpServers read;
  for (const auto& given : servers) {
    auto name = text_of(given, "name");
    McpServer server;
    if (const auto type = given["type"].text(); type == "http") {
      server.url = text_of(given, "url");
      server.headers = read_pairs(given, "headers");
    } else if (type.empty() || type == "stdio") {
      server.command = {text_of(given, "command")};
      for (const auto& argument : list_of(given, "args")) {
        if (!argument.is_string()) refuse_params("`args` must be a list of strings");
        server.command.push_back(argument.text());
      }
      server.env = read_pairs(given, "env");
    } else {
      unsupported(fmt::format("the MCP server `{}` uses `{}`, not stdio or http", name, type));
    }
    std::ranges::replace_if(
        name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; }, '_');
    if (!read.try_emplace(name, std::move(server)).second)
      refuse_params(fmt::format("two MCP servers are named `{}`", name));
  }
  return read;
}

std::filesystem::path read_folder(const JsonView& path, std::string_view key) {
  auto text = path.text();
  if (!text.starts_with('/') || text.contains('\0'))
    refuse_params(fmt::format("`{}` needs an absolute path", key));
  return text;
}

}  // namespace drover::acp
