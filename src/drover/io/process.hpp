#pragma once

#include <drover/io/loop.hpp>
#include <drover/io/strays.hpp>
#include <drover/messages/settings.hpp>

namespace drover::io {

class MemoryFile;
struct Passage;

struct Command {
  /// A program with no slash in its name is looked up on Drover's own `PATH`.
  std::vector<std::string> arguments;
  Environment environment{};
  std::filesystem::path cwd = "/";
  /// The program built from `keeper.cpp`. Under it, `exited` means that all it started has ended.
  std::filesystem::path keeper{};
  /// The keeper holds this file and makes its link. The program inherits no descriptor of it, and
  /// needs no access to Drover's process.
  std::shared_ptr<const MemoryFile> lent{};
  /// If set, all the above is meant for the place at its other end.
  std::shared_ptr<const Passage> passage{};
};

struct Exit {
  int code = -1;            ///< -1 if it did not exit by itself.
  int signal = 0;           ///< What killed it, if anything.
  std::string errors;       ///< The end of its stderr.
  bool may_run_on = false;  ///< Only the way to it has ended, and nobody could look behind that.

  /// Appends to `errors`, and keeps only their end.
  void add_errors(std::string_view bytes);

  /// Such as "exited with status 1: " and the end of its stderr.
  std::string describe() const;
};

/// Called on the loop's thread. `output_closed` and `exited` come in either order.
struct ProcessEvents {
  std::function<void(std::string)> output;
  std::function<void()> output_closed;
  std::function<void(Exit)> exited;
};

/// A child in a session of its own, for use from any thread. Destroying this kills it.
class Process {
 public:
  virtual ~Process() = default;

  /// Asks for one more `output` or `output_closed`.
  virtual void read() = 0;
  virtual void write(std::string bytes) = 0;

  /// Takes effect behind what was written.
  virtual void close_input() = 0;

  /// Signals its process group, unless it has exited: a recycled id is never signalled.
  virtual void signal(int number) = 0;

  virtual int id() const = 0;

  /// Its private memory in bytes. This and `stray_ender` need a keeper.
  virtual std::size_t memory() const = 0;

  /// Gives `end_strays` for this child. It may outlive this object.
  virtual std::function<bool(const Marks&)> stray_ender() const = 0;
};

/// Starts a command somewhere. Throws `process_exited` if it cannot.
using Launcher = std::function<std::unique_ptr<Process>(const Command&, ProcessEvents)>;

Launcher local_launcher(Loop& loop);

struct Finished {
  Exit exit;
  std::string output;
};

/// Runs a command to its end, and kills it at the deadline. With `on_reply`, stdin stays open
/// behind `input` until the command has written a line and `on_reply` has returned.
Finished run_command(const Command& command, Duration deadline, std::string input = {},
                     const std::function<void()>& on_reply = {});

Environment current_environment();

/// Raises the soft limit on descriptors, which Codex inherits and does not raise.
void raise_descriptor_limit();

}  // namespace drover::io
