#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/fronts/cli/usage.hpp>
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

constexpr const char* common_group = "Settings";

void add_options(const CLI::App& from, bool common, Usage& to) {
  for (const auto* option : from.get_options()) {
    const bool is_help = option == from.get_help_ptr();
    if (is_help && common) continue;
    Usage::Option added{.help = option->get_description(),
                        .preset = option->get_default_str(),
                        .required = option->get_required(),
                        .common = common || is_help};
    // CLI11 writes the values that are allowed as TYPE:{a,b}.
    const auto type = option->get_type_name();
    if (const auto set = type.find(":{"); set != std::string::npos)
      added.choices = CLI::detail::split(type.substr(set + 2, type.size() - set - 3), ',');
    if (option->get_items_expected_max() > 0) {
      added.value = type.substr(0, type.find(":{"));
    } else {
      added.preset.clear();
    }
    if (option->get_positional()) {
      added.name = option->get_name(true);
      to.options.push_back(added);
    }
    for (const auto& name : option->get_lnames()) {
      added.name = "--" + name;
      added.required = added.required && !option->get_positional();
      to.options.push_back(added);
    }
  }
}

Usage usage_of(const CLI::App& app, const std::string& path) {
  Usage usage{path, app.get_description()};
  add_options(app, false, usage);
  for (const auto* below : app.get_subcommands({})) {
    if (below->get_group() == common_group && below->get_name().empty()) {
      add_options(*below, true, usage);
    } else {
      usage.commands.push_back(usage_of(*below, path + ' ' + below->get_name()));
    }
  }
  return usage;
}

constexpr SettingFlag nats_flag{"--nats", "URL", "cluster.url",
                                "Use the cluster on these NATS servers"};

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "drover " DROVER_VERSION);
    app_.require_subcommand(0, 1);
    app_.option_defaults()->take_last();
    add_run();
    add_batch();
    add_clean();
    add_sessions();
    add_serve();
    add_worker();
    add_acp();
    add_install();
    add_doctor();
    add_template();
    command("models", "List the models that Codex knows, its default first", [this] {
      return list_models(common_, models_as_json_);
    }).add_flag("--json", models_as_json_, "One JSON object on each line, for hidden ones too");
    add_bench();
    add_mock_model();
    add_references();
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
  CLI::App& command(const char* name, const char* help, std::function<int()> action,
                    CLI::App* parent = nullptr) {
    auto& added = *(parent != nullptr ? *parent : app_).add_subcommand(name, help);
    if (action) added.callback([this, action = std::move(action)] { action_ = action; });
    auto& common = *added.add_option_group(common_group);
    const auto on_config = [this](const std::string& file) { common_.config = file; };
    common
        .add_option_function<std::string>("--config", on_config,
                                          "A TOML file instead of the user's")
        ->type_name("FILE");
    const auto on_set = [this](const std::vector<std::string>& given) {
      common_.assignments.insert(common_.assignments.end(), given.begin(), given.end());
    };
    repeatable(common.add_option_function<std::vector<std::string>>("--set", on_set, "Any setting"))
        ->type_name("KEY=VALUE");
    for (const auto& setting : setting_flags) add_setting(common, setting);
    common.add_flag("--offline", common_.offline,
                    "Run real Codex against the built-in scripted model");
    return added;
  }

  void add_setting(CLI::App& to, const SettingFlag& setting) {
    const auto on_value = [this, key = setting.key](const std::string& value) {
      common_.values[key] = value;
    };
    to.add_option_function<std::string>(setting.flag, on_value, setting.help)
        ->type_name(setting.value);
  }

  static CLI::Option* repeatable(CLI::Option* option) {
    return option->take_all()->allow_extra_args(false);
  }

  static CLI::Option* add_count(CLI::App& to, const char* flag, std::size_t& value, int most,
                                const char* help) {
    return to.add_option(flag, value, help)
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
    add_setting(to, nats_flag);
    to.add_flag("--json", run_.json, "Print events, one on each line, instead of the answer");
  }

  void add_batch() {
    auto& to = command("batch", "Run many tasks side by side",
                       [this] { return run_batch(common_, batch_); });
    to.add_option("TASKS", batch_.tasks, "JSON Lines or CSV, or - for stdin")
        ->required()
        ->type_name("FILE")
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    add_count(to, "--concurrency", batch_.concurrency, max_concurrency,
              "Tasks at once: by default 16, or 256 on a cluster")
        ->default_str("");
    add_setting(to, nats_flag);
    to.add_option("--out", batch_.out, "Write results here; a rerun does only what is left")
        ->type_name("FILE");
    to.add_option("--report", batch_.report, "Also write the results as one HTML page")
        ->type_name("FILE");
    to.add_flag_callback(
          "--worktree", [this] { batch_.worktree = true; },
          "Give every task that may write a git worktree, even one that runs alone")
        ->excludes(to.add_flag_callback(
            "--no-worktree", [this] { batch_.worktree = false; },
            "Let tasks edit one checkout side by side"));
    to.add_option("--worktree-dir", batch_.worktree_dir, "Where worktrees are made")
        ->type_name("DIR");
    repeatable(to.add_option("--copy-ignored", batch_.copy_ignored,
                             "Ignored files that worktrees get too; . is all of them"))
        ->type_name("PATH");
    to.add_flag("--retry-checks", batch_.retry_checks,
                "On a rerun, also do tasks whose check failed");
  }

  void add_clean() {
    auto& to = command("clean", "Remove this checkout's worktrees, as far as that loses no work",
                       [this] { return clean_worktrees(common_, clean_); });
    to.add_flag("--all", clean_.all, "Those of every checkout");
    to.add_flag("--force", clean_.force, "Also folders with files that their branch lacks");
    to.add_flag("--branches", clean_.branches, "Also branches that are not merged");
  }

  void add_sessions() {
    auto& group =
        *command("sessions", "Look at stored sessions, and act on them", {}).require_subcommand(1);
    const auto add = [&](const char* name, const char* help, SessionsCommand* action) -> CLI::App& {
      const auto with_engine = [this, action] {
        const Setup setup(common_);
        Engine engine(setup.settings(), gateway_for(setup.settings()));
        return action(engine, setup, sessions_);
      };
      auto& added = command(name, help, with_engine, &group);
      add_setting(added, nats_flag);
      return added;
    };
    const auto once = [](CLI::Option* option) {
      return option->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    };
    const auto add_for_one = [&](const char* name, const char* help,
                                 SessionsCommand* action) -> CLI::App& {
      auto& to = add(name, help, action);
      once(to.add_option("ID,--session", sessions_.session, "The session"))->required();
      return to;
    };

    add("list", "List them", list_sessions)
        .add_flag("--json", sessions_.json, "One JSON object on each line");
    add_for_one("show", "Show one's settings and turns", show_session)
        .add_flag("--json", sessions_.json, "As JSON");
    auto& events = add_for_one("events", "Print one's events", print_events);
    events.add_option("--after", sessions_.after, "Only those behind this seq")
        ->check(
            CLI::Range(std::int64_t{0}, std::numeric_limits<std::int64_t>::max()).description(""))
        ->type_name("N");
    events.add_flag("--follow", sessions_.follow, "And those to come, until Ctrl-C");
    add_for_one("cancel", "End one's turns and commands, whichever process has it", cancel_session);
    auto& fork = add_for_one("fork", "Copy one's conversation into a new session", fork_session);
    once(fork.add_option("NEW", sessions_.new_session, "The new session's id"));
    fork.add_option("--turn", sessions_.turn, "The last turn to copy")->type_name("ID");
    add_for_one("compact", "Compact one's conversation, and print the summary", compact_session);
    add_for_one("export", "Print one's messages as JSON Lines", export_session);
    auto& import = add("import", "Create a session from messages", import_session);
    once(import.add_option("FILE", sessions_.file, "As export prints it, or - for stdin"))
        ->required()
        ->type_name("FILE");
    import.add_option("--session", sessions_.session, "The new session's id")->type_name("ID");
    add_for_one("destroy", "Remove one, with all its data", destroy_session);
    add("prune", "Destroy those that have not been used lately", prune_sessions)
        .add_option("--days", sessions_.days, "For how long")
        ->required()
        ->check(CLI::Range(0.0, 1e6).description(""))
        ->type_name("N");
  }

  void add_serve() {
    auto& to = command("serve", "Serve sessions over HTTP and WebSocket, with a dashboard",
                       [this] { return serve(common_, serve_); });
    add_setting(to, {"--listen", "HOST:PORT", "server.listen",
                     "By default 127.0.0.1:7411; port 0 picks one"});
    add_setting(to, nats_flag);
    add_setting(to, {"--tls-cert", "FILE", "server.tls_certificate", "Serve HTTPS"});
    add_setting(to, {"--tls-key", "FILE", "server.tls_key", "The certificate's key"});
    to.add_flag_callback(
        "--plain-http", [this] { common_.values["server.plain_http"] = "true"; },
        "Do without TLS beyond loopback");
    add_setting(to, {"--sandbox-id", "ID", "server.sandbox_id",
                     "Derive the token from this and DROVER_SECRET"});
    add_setting(to, {"--idle-exit", "SECONDS", "server.idle_exit",
                     "Exit after so long with no turn, reader or request"});
    to.add_flag("--secrets-stdin", serve_.secrets_on_stdin,
                "Read variables from one line of JSON on stdin");
  }

  void add_worker() {
    auto& to = command("worker", "Run sessions for a cluster",
                       [this] { return work(common_, worker_concurrency_); });
    add_setting(to, nats_flag);
    add_count(to, "--concurrency", worker_concurrency_, max_concurrency, "Turns at once");
  }

  void add_acp() {
    auto& to = command("acp", "Be an Agent Client Protocol agent on stdin and stdout",
                       [this] { return serve_acp(common_, acp_); });
    to.add_option("--mode", acp_.mode, "read-only, workspace-write, agent or agent-full-access")
        ->type_name("ID");
    to.add_option("--approval-policy", acp_.approval_policy, "untrusted, on-request or never")
        ->type_name("POLICY");
    to.add_option("--codex-home", acp_.codex_home,
                  "Take the provider, model, policy, sandbox and login from a CODEX_HOME")
        ->type_name("DIR");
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

  void add_doctor() {
    auto& to = command("doctor", "Check this machine and the settings, and say what to fix",
                       [this] { return doctor(common_, doctor_); });
    to.add_flag("--call-model", doctor_.calls_model, "Also run one short turn, which costs tokens");
    to.add_flag("--json", doctor_.json, "One JSON object on each line");
  }

  void add_template() {
    auto& to = command("template", "Print a script that installs Drover and Codex in a sandbox",
                       [this] { return print_template(template_); });
    to.add_option("--drover-url", template_.drover_url, "Where the sandbox gets Drover's tarball")
        ->required()
        ->type_name("URL");
    auto* file = to.add_option("--drover-file", template_.drover_file,
                               "A copy of that tarball, for its SHA-512");
    to.add_option("--drover-sha512", template_.drover_sha512, "Or that hash itself")
        ->excludes(file->type_name("FILE"))
        ->type_name("HEX");
    to.add_option("--codex-url", template_.codex_url, "Where it gets the pinned Codex's tarball")
        ->required()
        ->type_name("URL");
  }

  void add_references() {
    command("manual", "Print the manual page", [this] {
      print(manual_page(usage_of(app_, "drover")));
      return exit_ok;
    });
    auto& to = command("completions", "Print a shell's completions", [this] {
      print(completions(usage_of(app_, "drover"), shell_));
      return exit_ok;
    });
    to.add_option("SHELL", shell_, "The shell")
        ->required()
        ->check(CLI::IsMember({"bash", "zsh", "fish"}));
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
  CleanOptions clean_;
  SessionsOptions sessions_;
  ServeOptions serve_;
  std::size_t worker_concurrency_ = 16;
  AcpOptions acp_;
  InstallOptions install_;
  DoctorOptions doctor_;
  TemplateOptions template_;
  std::string shell_;
  bool models_as_json_ = false;
  BenchOptions bench_;
  MockModelOptions model_;
};

int execute(int count, char** values) {
  auto status = attempt([&] { return CommandLine().execute(count, values); });
  if (status.ok()) return status.value();
  report("error: " + status.error().message, Tone::error);
  switch (status.error().code) {
    case ErrorCode::invalid_input:
    case ErrorCode::unsupported:
    case ErrorCode::limit_exceeded:
    case ErrorCode::session_busy:
    case ErrorCode::not_found:
    case ErrorCode::conflict:
    case ErrorCode::storage_error:
      return exit_usage;
    default:
      return exit_failed;
  }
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
