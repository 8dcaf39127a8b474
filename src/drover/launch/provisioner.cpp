#include <drover/codex/catalog.hpp>
#include <drover/codex/fence.hpp>
#include <drover/codex/shell.hpp>
#include <drover/io/files.hpp>
#include <drover/io/network.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/exec_home.hpp>
#include <drover/launch/grant.hpp>
#include <drover/launch/homes.hpp>
#include <drover/launch/install.hpp>
#include <drover/launch/kit.hpp>
#include <drover/launch/launchers.hpp>
#include <drover/launch/local_provisioner.hpp>
#include <drover/launch/site.hpp>
#include <drover/launch/token_broker.hpp>
#include <drover/launch/trust_roots.hpp>
#include <drover/launch/workspace.hpp>
#include <drover/messages/backends.hpp>
#include <drover/messages/policy.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

/// Where a login's requests go.
constexpr std::string_view login_url = "https://chatgpt.com";

constexpr std::size_t max_catalog_bytes = 64U << 20U;

bool needs_grants(const codex::Choices& choices) {
  return is_confined(choices.sandbox) && gates_commands(choices.given);
}

fs::path ca_bundle(const Environment& environment) {
  const auto file = variable(environment, "SSL_CERT_FILE");
  return file.empty() ? io::system_ca_bundle() : fs::absolute(file);
}

Environment overlaid(Environment base, const Environment& top) {
  for (const auto& [name, value] : top) base[name] = value;
  return base;
}

/// What Codex sends to Drover holds a token, which must not travel through a proxy.
void bypass_for_loopback(const Environment& proxies, Environment& environment) {
  if (proxies.empty()) return;
  environment["NO_PROXY"] = environment["no_proxy"] =
      fmt::format("127.0.0.1,{},{}", variable(proxies, "NO_PROXY"), variable(proxies, "no_proxy"));
}

void tune(const HostSpec& host, Environment& environment) {
  environment.try_emplace("_RJEM_MALLOC_CONF",
                          host.shared ? "narenas:1" : "narenas:1,tcache:false");
  if (!host.shared) environment.try_emplace("TOKIO_WORKER_THREADS", "1");
}

/// Older versions take a catalog only for the whole process.
void pin_catalog(io::Command& command, int position, const fs::path& catalog) {
  if (catalog.empty()) return;
  command.arguments.insert(command.arguments.begin() + position,
                           {"-c", "model_catalog_json=" + json_string(catalog.string()).text});
}

class LocalProvisioner final : public Provisioner {
 public:
  LocalProvisioner(Settings settings, Environment environment, std::stop_token closing)
      : settings_(std::move(settings)),
        environment_(std::move(environment)),
        closing_(std::move(closing)),
        visible_(visible_environment(environment_, settings_)),
        roots_(settings_.state_dir / "roots", ca_bundle(environment_)) {}

  ThreadPlan plan(const SessionId& session, const codex::Choices& choices) override {
    auto grounds = choices.is_local
                       ? local_grounds(session, choices)
                       : site(launcher_of(choices.given)).grounds(kit(), session, choices);
    codex::Surroundings around{.session = session,
                               .confinement = std::move(grounds.confinement),
                               .trusted = std::move(grounds.trusted),
                               .instructions = instructions(choices, grounds.project_instructions)};

    auto& commands = around.command_environment =
        overlaid(std::move(grounds.environment), choices.given.env);
    const auto path = variable(commands, "PATH");
    commands["PATH"] =
        fmt::format("{}:{}", grounds.helpers.string(), path.empty() ? "/usr/bin:/bin" : path);
    // At level 0, bash takes a socket on stdin for an SSH login and reads the user's startup file.
    commands.try_emplace("SHLVL", "1");
    if (needs_grants(choices)) commands[grants_variable] = grounds.grants;
    if (choices.given.verbosity) around.has_verbosity = has_verbosity(choices.given);
    if (choices.given.mcp_servers) refuse_project_servers(around.trusted);
    if (gates_commands(choices.given)) refuse_codex_rules(around.trusted);

    const bool trusts_any =
        std::ranges::any_of(around.trusted, [](const auto& x) { return x.second; });
    ThreadPlan plan{host_for(session, choices, trusts_any || grounds.has_codex_settings),
                    std::move(around)};
    if (const auto& host = plan.host; settings_.limits.spares > 0 &&
                                      host.backend == Backend::app_server &&
                                      !home_exists(settings_, host.home))
      plan.spare = spare_inputs(settings_, environment_, choices, host.reaches_out);
    return plan;
  }

  io::Command prepare(const HostSpec& host) override {
    if (!host.launcher.empty()) return prepare_far(host);
    if (!swept_.exchange(true)) sweep_spare_homes(settings_);
    const auto home = home_at(settings_, host.home);
    if (host.upkeep) {
      kit().furnish(home, std::nullopt);
      return kit().app_server(home, host_environment());
    }
    kit().furnish(home, codex::home_config(!host.login.empty(), host.url));
    if (const auto credentials = home.files / ".credentials.json";
        host.has_own_servers && fs::exists(credentials)) {
      throw Failure(
          ErrorCode::unsupported,
          fmt::format("{} holds MCP credentials that `mcp_servers` does not declare; move it away",
                      credentials.string()));
    }
    if (!host.login.empty()) io::replace_symlink(home.files / "auth.json", host.login);

    auto environment = overlaid(host_environment(), host.environment);
    tune(host, environment);
    if (!host.reaches_out) trim_environment(host, environment);
    if (!host.login.empty()) share_refresh(host, environment);
    const bool is_exec = host.backend == Backend::exec;
    auto command = is_exec ? kit().exec(home, std::move(environment))
                           : kit().app_server(home, std::move(environment));
    pin_catalog(command, is_exec ? 2 : 1, host.catalog);
    return command;
  }

  std::optional<io::Command> prepare_far_shell(const HostSpec& host) override {
    if (host.launcher.empty()) return std::nullopt;
    return site(host.launcher).shell(kit(), host);
  }

  std::shared_ptr<ExecHome> prepare_exec(const HostSpec& host) override {
    return std::make_shared<ExecHome>(kit(), home_at(settings_, host.home), prepare(host),
                                      codex::home_settings(!host.login.empty(), host.url),
                                      exec_traits().version);
  }

  const std::vector<Model>& models() override {
    const auto file = kit().catalog(true);
    const std::lock_guard lock(mutex_);
    if (models_.empty() && fs::exists(file))
      models_ = codex::parse_catalog(read_file(file, max_catalog_bytes));
    if (models_.empty())
      throw Failure(ErrorCode::unsupported, "this Codex gives no catalog of its models");
    return models_;
  }

  io::Command tool_command(const SessionId& session, const codex::Choices& choices,
                           const Tool& tool) override {
    auto environment = overlaid(visible_, settings_.session.env);
    environment[codex::session_variable] = session.value;
    return {tool.command, std::move(environment), choices.far_workspace ? "/" : choices.cwd,
            kit().keeper()};
  }

  void grant(const SessionId& session, const codex::Choices& choices, const std::string& thread,
             const std::string& command, bool granted) override {
    const auto arguments = codex::split_command(command);
    if (!needs_grants(choices) || arguments.empty()) return;
    const std::string name = grant_name(thread, arguments.back()).data();
    if (!choices.is_local) {
      const auto home = FarHome::at(home_at(settings_, home_name(session, choices))).value();
      return site(home.launcher).grant(home, name, granted);
    }
    const auto file = grants(session, choices) / name;
    // One is left over where an escalated command never started.
    if (!granted) return static_cast<void>(fs::remove(file));
    io::make_private_dir(file.parent_path());
    io::replace_file(file, {});
  }

  void ready() override { kit(); }

  void adopt(const HostSpec& host) override {
    // Behind a launcher, the outpost has done so.
    if (host.launcher.empty()) kit().install_shim(home_at(settings_, host.home).files);
  }

  void connection_lost(const codex::Provider& provider) override {
    if (provider.endpoint.login.empty()) roots_.widen(io::parse_url(provider.base_url, "the URL"));
  }

  bool is_reachable(const codex::Provider& provider, Duration deadline) override {
    const auto url =
        io::parse_url(provider.base_url.empty() ? login_url : provider.base_url, "the URL");
    // Whether Codex goes through a proxy for this host is for Codex to say, so either will do.
    for (const auto& entry : proxy_variables(environment_)) {
      if (lowercase(entry.first) == "no_proxy" || url.host == "localhost" ||
          url.host.starts_with("127."))
        continue;
      auto proxy = attempt([&] { return io::parse_url(entry.second, "a proxy"); });
      if (!proxy.ok() || io::accepts_connections(proxy.value(), deadline / 4)) return true;
    }
    return io::accepts_connections(url, deadline);
  }

 private:
  const Kit& kit() {
    const std::lock_guard lock(mutex_);
    if (!kit_) {
      check_codex(settings_);
      const auto& codex = settings_.codex;
      const auto binary =
          codex.path.empty() ? install_codex({settings_.data_dir, codex.version}) : codex.path;
      choose_temp_dir();
      kit_.emplace(binary, settings_.data_dir, host_environment());
    }
    return *kit_;
  }

  Site& site(const std::string& launcher) {
    std::unique_lock lock(sites_mutex_);
    const auto [entry, is_new] =
        sites_.try_emplace(launcher, settings_, environment_, launcher, closing_);
    lock.unlock();
    if (is_new) sweep_spare_homes(settings_, launcher);
    return entry->second;
  }

  Grounds local_grounds(const SessionId& session, const codex::Choices& choices) {
    const auto helpers = kit().helpers();
    refuse_moved_folders(folders_of(choices));
    if (choices.given.backend == Backend::exec) check_exec(choices, exec_traits());
    Grounds grounds{.confinement = confine(settings_, environment_, choices),
                    .trusted = project_trust(settings_, choices.cwd),
                    .environment = visible_,
                    .helpers = helpers,
                    .grants = needs_grants(choices) ? grants(session, choices) : fs::path(),
                    .has_codex_settings = fs::exists("/etc/codex/config.toml") ||
                                          fs::exists("/etc/codex/managed_config.toml")};
    grounds.read_instructions(choices, local_files([&](const fs::path& real) {
                                return !is_within_any(real, grounds.confinement.hidden);
                              }));
    return grounds;
  }

  io::Command prepare_far(const HostSpec& host) {
    auto command = site(host.launcher).app_server(kit(), host);
    auto own = host.environment;
    if (!host.reaches_out) own.erase("PATH");
    auto& environment = command.environment = overlaid(std::move(command.environment), own);
    tune(host, environment);
    bypass_for_loopback(proxy_variables(environment), environment);
    // It runs in its kit.
    if (!host.catalog.empty()) pin_catalog(command, 1, command.cwd / host.catalog.filename());
    return command;
  }

  ExecTraits exec_traits() {
    const auto& ready = kit();
    const std::lock_guard lock(mutex_);
    if (exec_traits_.version.empty()) exec_traits_ = ready.exec_traits(host_environment());
    return exec_traits_;
  }

  fs::path grants(const SessionId& session, const codex::Choices& choices) const {
    return home_at(settings_, home_name(session, choices)).files / "grants";
  }

  bool has_verbosity(const SessionSettings& given) {
    const auto name = given.model.value_or(JsonView(given.config.text)["model"].text());
    const auto* model = codex::find_model(models(), name);
    const bool supported = model != nullptr && model->has_verbosity;
    if (supported || given.verbosity == Verbosity::medium) return supported;
    throw Failure(
        ErrorCode::unsupported,
        fmt::format("the model `{}` has no `verbosity` but medium; see `drover models`", name));
  }

  /// Codex makes no helpers in a home that lies in its temp folder, so it gets another one then.
  void choose_temp_dir() {
    const auto given = variable(environment_, "TMPDIR");
    const auto temp = fs::weakly_canonical(given.empty() ? "/tmp" : given);
    if (io::is_within(settings_.state_dir, temp) || io::is_within(settings_.data_dir, temp)) {
      temp_dir_.emplace(temp, "drover-");
    }
  }

  Environment host_environment() const {
    auto environment = overlaid(visible_, proxy_variables(environment_));
    if (const auto own = environment_.find("CODEX_CA_CERTIFICATE"); own != environment_.end()) {
      environment.insert(*own);
    }
    if (temp_dir_) environment["TMPDIR"] = temp_dir_->path();
    return environment;
  }

  /// See `TokenBroker`.
  void share_refresh(const HostSpec& host, Environment& environment) {
    // Its environment is the operator's alone, since it serves every session.
    const auto refresher =
        [&ready = kit(), url = host.url,
         own = overlaid(host_environment(), codex_environment(settings_.session.env, settings_))](
            const fs::path& folder) {
          ready.furnish({folder, folder}, codex::home_config(true, url));
          return ready.app_server({folder, folder}, own);
        };
    const std::lock_guard lock(mutex_);
    if (!broker_) broker_.emplace(settings_.state_dir / "logins");
    environment[TokenBroker::variable] = broker_->url_for(host.login, refresher);
    bypass_for_loopback(proxy_variables(environment), environment);
  }

  /// For a Codex that needs nothing but its model.
  void trim_environment(const HostSpec& host, Environment& environment) {
    // With git on its PATH, Codex runs it four times a turn, outside the sandbox and on the
    // repository's own settings, only to send the provider the repository's address and state.
    if (kit().is_native()) environment["PATH"] = kit().helpers();

    const bool own_trust = environment.contains("CODEX_CA_CERTIFICATE") ||
                           host.environment.contains("SSL_CERT_FILE") ||
                           host.environment.contains("SSL_CERT_DIR");
    if (!host.login.empty() || own_trust || !proxy_variables(environment).empty()) return;
    if (const auto file = roots_.narrow(io::parse_url(host.url, "the URL"))) {
      environment["SSL_CERT_FILE"] = *file;
      environment.erase("SSL_CERT_DIR");
    }
  }

  static std::string instructions(const codex::Choices& choices, const std::string& of_project) {
    auto text = choices.given.instructions.value_or(
        JsonView(choices.given.config.text)["developer_instructions"].text());
    const auto add = [&](const std::string& more) {
      if (!text.empty() && !more.empty()) text += "\n\n";
      text += more;
    };
    add(of_project);
    if (transport_of(choices.given) == ToolTransport::fence)
      add(codex::fence_instructions(choices.given.tools));
    return text;
  }

  HostSpec host_for(const SessionId& session, const codex::Choices& choices, bool has_settings) {
    HostSpec host{.home = home_name(session, choices),
                  .shared = shared_group(choices).has_value(),
                  .login = choices.provider.endpoint.login,
                  .url = choices.provider.base_url,
                  .environment = codex_environment(choices.given.env, settings_)};
    host.reaches_out = has_settings || codex::reaches_out(choices.given);
    if (!choices.is_local) {
      host.launcher = launcher_of(choices.given);
      host.folders = folders_of(choices);
      host.writes =
          choices.sandbox != Sandbox::read_only && choices.given.environment != Execution::none;
    }

    const auto& given = choices.given;
    host.backend = backend_of(given);
    host.endpoint = choices.provider.name;
    host.has_own_servers = given.mcp_servers.has_value();
    if (given.environment == Execution::none) host.environment["CODEX_EXEC_SERVER_URL"] = "none";
    if (given.verbosity || given.code_mode == false) {
      models();
      host.catalog = kit().catalog(given.code_mode != false);
    }
    if (codex::uses_relay(given))
      bypass_for_loopback(proxy_variables(overlaid(environment_, host.environment)),
                          host.environment);
    return host;
  }

  Settings settings_;
  Environment environment_;
  std::stop_token closing_;
  Environment visible_;
  TrustRoots roots_;
  std::mutex mutex_;
  std::optional<io::TempDir> temp_dir_;
  std::optional<Kit> kit_;
  std::vector<Model> models_;
  ExecTraits exec_traits_;
  std::atomic<bool> swept_ = false;
  std::mutex sites_mutex_;
  std::map<std::string, Site> sites_;
  std::optional<TokenBroker> broker_;  ///< It uses the kit.
};

}  // namespace

std::unique_ptr<Provisioner> local_provisioner(Settings settings, Environment environment) {
  return local_provisioner(std::move(settings), std::move(environment), {});
}

std::unique_ptr<Provisioner> local_provisioner(Settings settings, Environment environment,
                                               std::stop_token closing) {
  return std::make_unique<LocalProvisioner>(std::move(settings), std::move(environment),
                                            std::move(closing));
}

std::optional<Error> version_mismatch(const CodexSettings& wanted, std::string_view version) {
  const auto& required = wanted.require_version == "true" ? wanted.version : wanted.require_version;
  if (required.empty() || required == version) return std::nullopt;
  return Error{
      ErrorCode::version_mismatch,
      fmt::format("Codex is version {}, but codex.require_version asks for {}", version, required)};
}

void check_codex(const Settings& settings) {
  const auto& path = settings.codex.path;
  if (path.empty()) {
    installed_codex({settings.data_dir, settings.codex.version});
  } else if (access(path.c_str(), X_OK) != 0 || !fs::is_regular_file(path)) {
    throw Failure(ErrorCode::invalid_input, fmt::format("{} is not a program", path.string()));
  }
}

}  // namespace drover::launch
