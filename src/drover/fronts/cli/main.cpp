#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/messages/error.hpp>

#include <CLI/CLI.hpp>

#include <csignal>

namespace drover::cli {
namespace {

constexpr int max_concurrency = 10'000;
constexpr int max_count = 10'000'000;

struct SettingFlag {
  const char* flag;
  const char* value;
  const char* key;
  const char* help;
};

constexpr std::array setting_flags{
    SettingFlag{"--state-dir", "DIR", "state_dir", "Where sessions are kept"},
    SettingFlag{"--codex", "PATH", "codex.path", "Use this Codex instead of an installed one"},
    SettingFlag{"--base-url", "URL", "endpoints.default.url",
                "A Responses API; its key is OPENAI_API_KEY"},
    SettingFlag{"--model", "NAME", "session.model", "The model; by default, Codex chooses"},
    SettingFlag{"--cwd", "DIR", "session.cwd", "The agent's working folder"},
    SettingFlag{"--sandbox", "MODE", "session.sandbox",
                "read-only, workspace-write (default), full-access or external"},
};

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "drover " DROVER_VERSION);
    app_.require_subcommand(0, 1);
    app_.option_defaults()->take_last();
    add_run();
    add_batch();
    add_install();
    add_bench();
    add_mock_model();
  }

  int execute(int count, char** values) {
    try {
      app_.parse(count, values);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? exit_ok : exit_usage;
    }
    if (action_) return action_();
    report(app_.help());
    return exit_usage;
  }

 private:
  CLI::App& command(const char* name, const char* help, std::function<int()> action) {
    auto& added = *app_.add_subcommand(name, help);
    added.callback([this, action = std::move(action)] { action_ = action; });
    auto& common = *added.add_option_group("Settings");
    const auto on_config = [this](const std::string& file) { common_.config = file; };
    common
        .add_option_function<std::string>("--config", on_config,
                                          "A TOML file instead of the user's")
        ->type_name("FILE");
    repeatable(common.add_option("--set", common_.assignments, "Any setting"))
        ->type_name("KEY=VALUE");
    for (const auto& setting : setting_flags) {
      const auto on_value = [this, key = setting.key](const std::string& value) {
        common_.values[key] = value;
      };
      common.add_option_function<std::string>(setting.flag, on_value, setting.help)
          ->type_name(setting.value);
    }
    common.add_flag("--offline", common_.offline,
                    "Run real Codex against the built-in scripted model");
    return added;
  }

  static CLI::Option* repeatable(CLI::Option* option) {
    return option->take_all()->allow_extra_args(false);
  }

  static void add_count(CLI::App& to, const char* flag, std::size_t& value, int most,
                        const char* help) {
    to.add_option(flag, value, help)
        ->check(CLI::Range(1, most).description(""))
        ->capture_default_str()
        ->type_name("N");
  }

  void add_run() {
    auto& to =
        command("run", "Run one turn and print its answer", [this] { return run(common_, run_); });
    to.add_option_function<std::string>(
          "PROMPT", [this](const std::string& text) { run_.prompt = text; },
          "The prompt, or - for stdin")
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    to.add_option("--session", run_.session, "Create this session, or continue it")
        ->type_name("ID");
    repeatable(to.add_option("--image", run_.images, "Attach an image"))->type_name("FILE");
    to.add_option("--output-schema", run_.output_schema, "A JSON Schema for the answer")
        ->type_name("FILE");
    to.add_flag("--json", run_.json, "Print events, one on each line, instead of the answer");
  }

  void add_batch() {
    auto& to = command("batch", "Run many tasks side by side",
                       [this] { return run_batch(common_, batch_); });
    to.add_option("TASKS", batch_.tasks, "JSON Lines or CSV, or - for stdin")
        ->required()
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    add_count(to, "--concurrency", batch_.concurrency, max_concurrency, "Tasks at once");
    to.add_option("--out", batch_.out, "Write results here; a rerun does only what is left")
        ->type_name("FILE");
  }

  void add_install() {
    auto& to = command("install", "Install Codex and print its path",
                       [this] { return install(common_, install_); });
    to.add_option("VERSION", install_.version, "A pinned version; by default, codex.version");
    to.add_option("--from", install_.from, "Its npm tarball, instead of fetching it")
        ->type_name("FILE");
    to.add_option("--platform", install_.platform,
                  "linux-x64, linux-arm64, darwin-x64 or darwin-arm64");
  }

  void add_bench() {
    auto& to = command("bench", "Measure sessions against the scripted model",
                       [this] { return bench(common_, bench_); });
    add_count(to, "--sessions", bench_.sessions, max_count, "Sessions in all");
    add_count(to, "--turns", bench_.turns, max_count, "Turns in each session");
    add_count(to, "--deltas", bench_.deltas, max_count, "Deltas in each answer");
    add_count(to, "--concurrency", bench_.concurrency, max_concurrency, "Sessions at once");
    to.add_flag("--scripted-codex", bench_.scripted_codex,
                "Use the scripted app-server, not real Codex");
    to.add_flag("--dedicated", bench_.dedicated, "Use the defaults of run, not those of batch");
    to.add_flag("--json", bench_.json, "Print JSON instead of a table");
  }

  void add_mock_model() {
    auto& to =
        command("mock-model", "Serve the scripted model", [this] { return mock_model(model_); });
    to.add_option("--listen", model_.listen, "Port 0 picks one")
        ->capture_default_str()
        ->type_name("HOST:PORT");
    add_count(to, "--deltas", model_.deltas, max_count, "Deltas in each answer");
    auto* key =
        to.add_option("--tls-key", model_.tls_key, "The certificate's key")->type_name("FILE");
    key->needs(to.add_option("--tls-cert", model_.tls_certificate, "Serve HTTPS")
                   ->needs(key)
                   ->type_name("FILE"));
  }

  CLI::App app_{"Runs OpenAI Codex agents, from one session to thousands.", "drover"};
  std::function<int()> action_;
  CommonOptions common_;
  RunOptions run_;
  BatchOptions batch_;
  InstallOptions install_;
  BenchOptions bench_;
  MockModelOptions model_;
};

int execute(int count, char** values) {
  auto status = attempt([&] { return CommandLine().execute(count, values); });
  if (status.ok()) return status.value();
  report("error: " + status.error().message, Tone::error);
  const auto code = status.error().code;
  return code == ErrorCode::install_failed || code == ErrorCode::internal_error ? exit_failed
                                                                                : exit_usage;
}

}  // namespace
}  // namespace drover::cli

int main(int count, char** values) try {
  // A closed stdout is then an error that cancels the work, not a sudden death.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  return drover::cli::execute(count, values);
} catch (...) {
  return drover::cli::exit_failed;
}
