#pragma once

// What the app-server is told in requests, as `codex exec` takes it.

#include <drover/codex/history_items.hpp>

#include <filesystem>

namespace drover::codex {

/// `codex exec` names a thread only once it has the prompt, so Drover gives it a name of its own.
std::string new_exec_thread();
bool is_exec_thread(std::string_view thread);

/// Whether this Codex is older than all that Drover is tested with, or gives no version. It may
/// then pass over settings that it does not know, such as the hidden paths.
bool is_old(std::string_view version);

struct ExecSettings {
  std::vector<std::string> options;  ///< They hold no secret.
  std::string config;                ///< For `config.toml`. It holds the secrets.
  std::string instructions;          ///< For the first prompt, where no setting takes them.
  bool confined = true;
  std::size_t output_limit = 0;  ///< The bytes that the model sees of a tool's output.
};

/// From the params of `thread/start` or `thread/resume`, laid over `home_settings`.
ExecSettings exec_settings(const JsonView& params, const RawJson& home_settings, bool old);

struct ExecPrompt {
  std::string text;                 ///< For stdin.
  std::vector<std::string> images;  ///< As `data:` URLs.
};

/// `codex exec` takes no history, so what the thread is `missing` goes before the turn's `input`,
/// as text. Each output in it is cut to `output_limit` bytes, and to less if Codex would not take
/// the whole. Throws `limit_exceeded` if that does not help.
ExecPrompt exec_prompt(std::string_view instructions, const Items& missing, const JsonView& input,
                       std::size_t output_limit);

struct ExecFiles {
  std::vector<std::filesystem::path> images;
  std::filesystem::path schema;
};

/// What follows `codex exec`. `resume` is Codex's own id, or empty for a new thread.
std::vector<std::string> exec_arguments(const ExecSettings& settings, const ExecFiles& files,
                                        const std::string& resume);

}  // namespace drover::codex
