#pragma once

#include <drover/messages/settings.hpp>
#include <drover/scripted/model_server.hpp>

namespace drover::cli {

/// The options that every command takes.
struct CommonOptions {
  std::optional<std::string> config;
  std::vector<std::string> assignments;       ///< Each `--set`.
  std::map<std::string, std::string> values;  ///< The other flags, by the setting that each sets.
  bool offline = false;
};

/// The settings file, then `--set`, then the other flags.
class Setup {
 public:
  /// Whether someone is there to answer a tool that has no command.
  enum class Tools : std::uint8_t { need_commands, may_be_callers };

  explicit Setup(const CommonOptions& options, Tools tools = Tools::need_commands);

  const Settings& settings() const { return settings_; }

  /// What the command line alone says of the session. It wins over a session's stored settings.
  const SessionSettings& given() const { return given_; }

 private:
  Settings settings_;
  SessionSettings given_;
  std::optional<scripted::ModelServer> model_;
};

}  // namespace drover::cli
