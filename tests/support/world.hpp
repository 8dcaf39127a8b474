#pragma once

#include <drover/engine.hpp>
#include <drover/io/process.hpp>
#include <drover/scripted/model_server.hpp>

#include <support/processes.hpp>

#include <condition_variable>

/// Runs the rest of a test once for each kind of history, which it calls `history`.
#define EACH_HISTORY()                                              \
  const auto history = GENERATE(History::native, History::journal); \
  CAPTURE(history)

/// Runs the rest of a test once for each pinned Codex. The sanitizers look at Drover alone, so
/// one will do for them.
#define EACH_CODEX()                                                                          \
  use_codex(GENERATE(take(is_sanitized ? 1 : 3, values({"0.177.4", "0.157.1", "0.153.4"})))); \
  CAPTURE(version)

namespace drover::test {

inline constexpr const char* made_up_key = "sk-made-up-0123456789";

fs::path built(const std::string& program);

/// A prompt that scripts the model, or the scripted app-server, with these steps.
std::string script(const std::string& steps);

/// A prompt that makes the model run `command` and answer with its output.
std::string running(const std::string& command);

/// An unsigned JSON Web Token.
std::string token(const std::string& claims);

/// A program that runs while the test goes on.
class Background {
 public:
  explicit Background(const io::Command& command);

  /// Gives the first line of its output that holds `text`, once there is one.
  std::string wait_for(const std::string& text);
  io::Finished wait();
  io::Process& process() { return *process_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string output_;
  std::optional<io::Exit> exit_;
  bool closed_ = false;
  io::Loop loop_;
  std::unique_ptr<io::Process> process_;
};

/// A user with a home, a workspace, a made-up key and a scripted model of their own.
class World {
 public:
  /// Not under /tmp by default, since commands may write there.
  explicit World(const fs::path& parent = "/var/tmp");

  /// `scripts/test` installs each version beforehand.
  void use_codex(const std::string& pinned);
  void use_scripted_codex();

  /// Starts the model anew.
  void serve(scripted::ModelServerOptions options);

  /// `drover COMMAND ARGUMENTS...` in the workspace, against the model.
  io::Command command(const Strings& arguments) const;
  io::Finished drover(const Strings& arguments, const std::string& input = {}) const;

  /// The events of `drover run --json`.
  Events turn(const std::string& prompt, Strings options = {}) const;

  /// The answer of a turn that must complete.
  std::string answer(const std::string& prompt, const Strings& options = {}) const;

  /// All that the journal has of a session.
  Events stored(const std::string& session) const;

  /// Runs another program in the workspace, which must succeed.
  std::string sh(const std::string& line) const;

  /// Puts `dot.png` into the workspace.
  fs::path write_image() const;

  /// Gives `drover` a made-up `codex login` for the model, in place of its key.
  Strings login_options() const;

  /// For the library.
  Settings settings() const;

  std::vector<scripted::ModelRequest> requests() const;
  std::string last_request() const;

  /// Waits until the model has had so many requests.
  void await_requests(std::size_t count) const;

  Scratch scratch;
  fs::path workspace = scratch / "workspace";
  fs::path state = scratch / "home/.local/state/drover";
  Environment environment;
  std::string version = CodexSettings{}.version;
  fs::path codex;  ///< If set, it is used instead of `version`.
  std::string url;
  bool gives_url = true;

 private:
  mutable std::mutex mutex_;
  std::vector<scripted::ModelRequest> requests_;
  std::optional<scripted::ModelServer> model_;
};

/// The input items of a model request, without ids and Codex's own context.
Strings conversation_in(const std::string& request);

/// Where two model requests part, apart from ids and paths into a home. Empty if they do not.
std::string first_difference(const std::string& request, const std::string& other);

Events parse_events(const std::string& output);

/// The files below `folder` that hold `text`.
std::vector<fs::path> files_holding(const fs::path& folder, std::string_view text);

}  // namespace drover::test
