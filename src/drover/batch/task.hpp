#pragma once

#include <drover/messages/error.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/settings.hpp>
#include <drover/messages/shell_command.hpp>

namespace drover::batch {

inline constexpr std::size_t max_attempts = 100;

/// A session's work, which each attempt does anew.
struct Task {
  std::string id;  ///< Empty if none was given.
  std::vector<Prompt> prompts;
  SessionSettings settings;
  std::optional<ShellCommand> check;
  std::size_t attempts = 1;
};

/// Reads and checks a task's JSON, and the files that it names. Throws `Failure`.
Task parse_task(std::string_view json);

/// Changes whenever the task's work does, however it is spelled.
std::string task_hash(const Task& task);

[[noreturn]] inline void refuse(std::string_view reason) {
  throw Failure(ErrorCode::invalid_input, std::string(reason));
}

/// A JSON Schema from a file as editors save it.
RawJson read_schema_file(const std::filesystem::path& file);

/// Whether a task can have this key, in any spelling.
bool is_task_key(std::string_view key);

/// A task's key or column in its plain spelling: `Output Schema` is `output_schema`.
std::string plain_key(std::string_view key);

}  // namespace drover::batch
