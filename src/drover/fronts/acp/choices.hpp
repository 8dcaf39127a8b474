#pragma once

#include <drover/messages/variable.hpp>
// Modes and config options, and the session settings that they come to.

#include <drover/messages/model.hpp>
#include <drover/messages/settings.hpp>

namespace drover::acp {

enum class Mode : std::uint8_t { read_only, workspace_write, agent, full_access };
constexpr auto names_of(Mode /*tag*/) {
  return std::to_array<std::string_view>(
      {"read-only", "workspace-write", "agent", "agent-full-access"});
}

/// Codex's approval policies. `by_mode` is `on_request` in a sandbox. Without one it is `never`,
/// except that the operator's `approvals` still ask.
enum class Policy : std::uint8_t { by_mode, untrusted, on_request, never };
constexpr auto names_of(Policy /*tag*/) {
  return std::to_array<std::string_view>({"default", "untrusted", "on-request", "never"});
}

/// Throw `invalid_input`, naming the choices.
Mode read_mode(std::string_view name);
Policy read_policy(std::string_view name);

/// What the operator has chosen for every session.
struct Presets {
  Settings settings;
  SessionSettings given;  ///< These win over a session's stored settings.
  std::optional<Mode> mode{};
  std::optional<Policy> policy{};
  std::optional<bool> reviews{};  ///< Whether the sandbox `workspace-write` is the mode `agent`.
  /// `--codex-home` gives the network to the modes that write, and to no other.
  std::optional<bool> workspace_network{};
  std::vector<Model> models{};

  /// The endpoint of a new session.
  Endpoint endpoint() const;

  bool uses_login() const;

  /// The variable that holds that endpoint's key. Empty if it takes none.
  std::string key_variable() const;
};

/// One session's settings. What its client chooses wins over the presets, and is kept in its memo.
class Choices {
 public:
  /// With the `settings` and `memo` of a stored session.
  explicit Choices(const Presets& presets, const RawJson& stored = {"{}"},
                   const RawJson& memo = {});

  /// Takes the folders, servers and instructions of a request that opens a session.
  void take(const JsonView& params);

  /// Sets a config option. Throws `invalid_input`.
  void set(std::string_view option, const std::string& value);

  /// A new session has an ephemeral thread, which costs less. Each rebuilding of one loses the
  /// provider's prompt cache, so the first is as a native thread, which needs no other. Call this
  /// when the thread is gone or going anyway.
  void keep_thread() { keeps_thread_ = true; }
  bool keeps_thread() const { return keeps_thread_; }

  /// What the engine is to lay over the session's settings.
  SessionSettings settings() const;

  Mode mode() const;

  /// In tokens; 0 if it is unknown.
  std::int64_t context_window() const;

  /// Whether a session that has had no turn for so long has given up its thread.
  bool sleeps_after(Duration pause) const { return pause >= presets_->settings.timeouts.idle; }

  RawJson modes() const;
  RawJson options() const;

  std::string title;

 private:
  SessionSettings effective() const;
  const Model* model() const;
  Policy policy() const;
  bool reviews() const { return mode_ ? mode_ == Mode::agent : preset_reviews_; }
  RawJson memo() const;
  std::optional<DefaultPermission> operators_default() const;
  void add_gate(SessionSettings& top, const SessionSettings& operators) const;

  const Presets* presets_;
  SessionSettings stored_;
  std::optional<Mode> mode_;
  std::optional<Policy> policy_;
  Policy preset_policy_ = Policy::by_mode;  ///< As a sandbox does, it stays until another is given.
  bool preset_reviews_ = false;             ///< So does this.
  std::optional<bool> workspace_network_;
  std::string model_;
  std::string effort_;
  std::string instructions_;
  std::filesystem::path cwd_;
  std::vector<std::filesystem::path> folders_;
  McpServers servers_;
  bool keeps_thread_;
};

}  // namespace drover::acp
