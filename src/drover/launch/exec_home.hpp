#pragma once

#include <drover/codex/exec_command.hpp>
#include <drover/codex/rollout.hpp>
#include <drover/codex/thread_config.hpp>
#include <drover/io/files.hpp>
#include <drover/launch/kit.hpp>

#include <stop_token>

namespace drover::launch {

/// Throws `unsupported` where `codex exec` might pass over one of `choices` and say nothing.
void check_exec(const codex::Choices& choices, const ExecTraits& traits);

/// One session's home while `codex exec` runs in it. Calls block, and throw on failure.
///
///     threads/     for each of Drover's names, a link whose text is Codex's id
///     turn/        the images and the schema of the running turn
///     config.toml  a link to a run's file in memory, so that no disk or environment holds a key
class ExecHome {
 public:
  /// `command` ends where the arguments of one run begin.
  ExecHome(const Kit& kit, Home home, io::Command command, RawJson settings, std::string version);

  const std::string& version() const { return version_; }

  /// Takes the params of `thread/start` or `thread/resume`.
  void configure(const JsonView& params);

  /// Codex's id for a thread of Drover's. Empty unless Codex has stored some of its conversation.
  std::string find_thread(const std::string& name) const;
  void remember_thread(const std::string& name, const std::string& id) const;

  /// Empty if the thread has no file.
  codex::RolloutEnd read_thread(const std::string& id) const;

  struct Run {
    io::Command command;
    std::string prompt;
    Usage before;
  };

  /// `turn` is the params of `turn/start`; `resume` is Codex's id, or empty for a new thread.
  /// The command's `lent` file has the secrets: wipe it as soon as Codex has written anything.
  Run prepare(const JsonView& turn, const codex::Items& missing, const std::string& resume) const;

  /// Waits until the Codex that was started can confine commands. It must have no prompt till then.
  void await_sandbox(const std::stop_token& stop) const;

  /// Removes what the runs needed, and with an ephemeral thread the whole home.
  void leave() const;

 private:
  const Kit& kit_;
  Home home_;
  io::Command command_;
  RawJson home_settings_;
  std::string version_;
  codex::ExecSettings settings_;
  bool ephemeral_ = false;
};

}  // namespace drover::launch
