#include <drover/codex/toml_text.hpp>
#include <drover/io/shell_word.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/kit.hpp>
#include <drover/launch/shell.hpp>

#include <fmt/core.h>

#include <algorithm>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

const char* shell_program() { return fs::exists("/bin/bash") ? "/bin/bash" : "/bin/sh"; }

/// A shell cannot set such a variable, but passes it on.
bool is_odd_name(std::string_view name) {
  return name.find_first_of(".-") != std::string_view::npos ||
         name.find_first_of("0123456789") == 0;
}

std::string shell_input(const Environment& variables, const std::string& shell,
                        std::string_view script) {
  std::string input = "unset CODEX_HOME CODEX_SQLITE_HOME NO_COLOR TMPDIR\n";
  for (const auto& [name, value] : variables) {
    // `exec` lowers SHLVL, and a first bash takes a sandbox for a remote login and reads ~/.bashrc.
    if (!is_odd_name(name) && name != "SHLVL")
      input +=
          fmt::format("command export {}\n", io::shell_word(fmt::format("{}={}", name, value)));
  }
  return input + fmt::format("printf . && exec {} -c -- {} </dev/null 2>&1\n",
                             io::shell_word(shell), io::shell_word(script));
}

/// It holds only Codex's links to itself. Bubblewrap before 0.9 needs those to be visible in the
/// sandbox, so a home in the hidden state folder is the second choice.
fs::path sandbox_home(const Kit& kit, const Environment& hidden_home) {
  auto home = kit.helpers().parent_path() / "shell";
  std::error_code read_only;
  fs::create_directory(home, read_only);
  return read_only ? fs::path(variable(hidden_home, "CODEX_HOME")) : home;
}

std::vector<std::string> sandbox_arguments(const codex::Choices& choices,
                                           const codex::Surroundings& around,
                                           const std::string& shell) {
  const auto thread = codex::start_thread(choices, around);
  const auto config = JsonView(thread.params.text)["config"];
  return {"sandbox",
          "-c",
          "permissions=" + codex::toml_value(config["permissions"]),
          "-c",
          R"(shell_environment_policy={inherit="all",ignore_default_excludes=true})",
          "--permission-profile=" + config["default_permissions"].text(),
          "--include-managed-config",
          "--cd=" + choices.cwd.string(),
          "--",
          shell,
          "-s"};
}

/// `command` is what `Provisioner::prepare_far_shell` gives.
io::Command far_shell(io::Command command, Environment environment, const codex::Choices& choices,
                      const codex::Surroundings& around) {
  const auto shell = command.arguments.back();
  if (is_confined(choices.sandbox)) {
    command.arguments.pop_back();
    command.arguments.append_range(sandbox_arguments(choices, around, shell));
    for (const char* name : {"PATH", "TMPDIR", "CODEX_HOME", "CODEX_SQLITE_HOME"})
      environment.insert(command.environment.extract(name));
  } else {
    command.arguments = {shell, "-s"};
    command.cwd = choices.cwd;
  }
  command.environment = std::move(environment);
  return command;
}

}  // namespace

ShellStart plan_shell(Provisioner& provisioner, const Settings& settings, const SessionId& session,
                      const codex::Choices& choices, std::string_view script) {
  if (choices.given.environment == Execution::none)
    throw Failure(ErrorCode::unsupported, R"(with `environment = "none"`, no command can run)");
  const auto plan = provisioner.plan(session, choices);
  const auto& variables = plan.surroundings.command_environment;
  Environment environment{{"SHLVL", "1"}};
  for (const auto& entry : variables) {
    if (is_odd_name(entry.first)) environment.insert(entry);
  }
  if (auto far = provisioner.prepare_far_shell(plan.host)) {
    auto input = shell_input(variables, far->arguments.back(), script);
    return {far_shell(std::move(*far), std::move(environment), choices, plan.surroundings),
            std::move(input)};
  }
  auto input = shell_input(variables, shell_program(), script);
  const auto codex = provisioner.prepare({.home = "shell", .upkeep = true});
  if (!is_confined(choices.sandbox))
    return {{{shell_program(), "-s"}, std::move(environment), choices.cwd, codex.keeper},
            std::move(input)};

  const Kit kit(codex.arguments.front(), settings.data_dir, codex.environment);
  environment["PATH"] =
      kit.is_native() ? kit.helpers().string() : variable(codex.environment, "PATH");
  // The profile lets commands write to Codex's temp folder.
  for (const auto* source : {&plan.host.environment, &codex.environment}) {
    if (const auto temp = source->find("TMPDIR"); temp != source->end()) environment.insert(*temp);
  }
  const auto home = sandbox_home(kit, codex.environment);
  auto command = kit.app_server({home, home}, std::move(environment));
  command.arguments.resize(1);
  std::ranges::move(sandbox_arguments(choices, plan.surroundings, shell_program()),
                    std::back_inserter(command.arguments));
  return {std::move(command), std::move(input)};
}

}  // namespace drover::launch
