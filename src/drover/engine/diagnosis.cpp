#include <drover/codex/releases.hpp>
#include <drover/engine/diagnosis.hpp>
#include <drover/engine/engine.hpp>
#include <drover/io/files.hpp>
#include <drover/io/free_memory.hpp>
#include <drover/io/network.hpp>
#include <drover/launch/choices.hpp>
#include <drover/launch/environment.hpp>
#include <drover/launch/install.hpp>
#include <drover/launch/launchers.hpp>
#include <drover/launch/provisioner.hpp>
#include <drover/messages/text.hpp>

#include <fmt/format.h>
#include <sys/resource.h>

namespace drover {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto check_deadline = 60s;
constexpr auto connect_deadline = 10s;
constexpr std::size_t max_login_bytes = 1U << 20U;
constexpr std::uintmax_t enough_disk_mib = 256;
constexpr rlim_t enough_files = 4096;
constexpr rlim_t enough_threads = 1024;

constexpr auto allow_namespaces =
    "Codex's sandbox needs user namespaces. Check the sysctls user.max_user_namespaces, "
    "kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns. In a "
    "container that is isolation enough, give --sandbox external";

std::string limit_text(rlim_t limit) {
  return limit == RLIM_INFINITY ? "unlimited" : std::to_string(limit);
}

class Doctor {
 public:
  Doctor(Settings settings, const FindingCallback& report)
      : settings_(launch::with_folders(std::move(settings), environment_)), report_(report) {
    // Looking must not take up turns, destroy sessions or start processes for later.
    settings_.owner = "";
    settings_.retention_days.reset();
    settings_.limits.spares = 0;
  }

  void run(bool calls_model) {
    const bool has_state = check("state", &Doctor::state,
                                 "Make that folder writable, or choose another with --state-dir");
    const bool has_codex =
        check("codex", &Doctor::codex, "Correct codex.path or codex.version, or leave them out");
    check("launchers", &Doctor::launchers,
          "Correct that entry of `launchers`, or session.launcher");
    const bool has_credentials =
        check("credentials", &Doctor::credentials,
              "Set OPENAI_API_KEY, run `codex login`, or correct the setting that is named");
    const bool has_endpoint = check("endpoint", &Doctor::endpoint, "Correct the endpoint's url",
                                    has_credentials ? "" : "credentials");
    check("sandbox", &Doctor::sandbox, "Correct the session settings, or give another --cwd",
          !has_codex  ? "codex"
          : launcher_ ? ""
                      : "launchers");
    check("limits", &Doctor::limits, "Mount /proc");
    if (!calls_model) return;
    check("model", &Doctor::model, "Check the key or login, the model's name and your quota",
          has_state && has_codex && has_endpoint ? "" : "the other checks");
  }

 private:
  /// `fix` is for whatever `look` throws. Gives whether the checks that build on this one can run.
  bool check(std::string_view name, Finding (Doctor::*look)(), const char* fix,
             std::string_view lacking = {}) {
    auto found = lacking.empty() ? attempt([&] { return (this->*look)(); })
                                 : Finding{Health::unchecked, fmt::format("needs {}", lacking)};
    auto finding = found.ok() ? found.value() : Finding{Health::failed, found.error().message, fix};
    launch::find_secrets(settings_, environment_).redact(finding.message);
    report_(name, finding);
    return finding.health == Health::ok || finding.health == Health::warning;
  }

  Finding state() {
    const auto& folder = settings_.state_dir;
    Engine(settings_).list({}, 1);
    const io::TempDir writable(folder, ".staging-");
    const auto free_mib = fs::space(folder).available >> 20U;
    auto message = fmt::format("{}, with {} MiB free", folder.string(), free_mib);
    if (free_mib < enough_disk_mib)
      return {Health::warning, message, "Free some space, as with `drover sessions prune`"};
    if ((fs::status(folder).permissions() & (fs::perms::group_all | fs::perms::others_all)) !=
        fs::perms::none)
      return {Health::warning, message + ", is open to other users", "Run chmod 700 on it"};
    return {Health::ok, message};
  }

  Finding codex() {
    launch::check_codex(settings_);
    const auto& wanted = settings_.codex;
    const auto binary = wanted.path.empty()
                            ? launch::installed_codex({settings_.data_dir, wanted.version})
                            : wanted.path;
    if (!fs::exists(binary)) {
      return {Health::failed, fmt::format("Codex {} is not installed", wanted.version),
              "Run `drover install`, which needs npm, or `drover install --from FILE`"};
    }
    const io::TempDir home(fs::temp_directory_path(), "drover-");
    auto environment = launch::visible_environment(environment_, settings_);
    environment["CODEX_HOME"] = home.path();
    const auto finished = io::run_command({{binary, "--version"}, environment}, check_deadline);
    if (finished.exit.code != 0) {
      return {Health::failed, fmt::format("{} {}", binary.string(), finished.exit.describe()),
              "Name another with --codex, or remove its folder and run `drover install`"};
    }
    const auto said = trim(finished.output);
    const auto version = to_utf8(said.substr(said.rfind(' ') + 1));
    if (const auto mismatch = launch::version_mismatch(wanted, version)) throw Failure(*mismatch);
    auto message = fmt::format("{} at {}", version, binary.string());
    if (codex::is_tested(version)) return {Health::ok, message};
    return {Health::warning, message + " is not a tested version",
            "Leave out --codex and codex.path, to use the pinned one"};
  }

  Finding launchers() {
    const auto usual = launch::launcher_of(settings_.session);
    launch::find_launcher(settings_, usual);
    launcher_ = usual;
    for (const auto& entry : settings_.launchers) launch::find_launcher(settings_, entry.first);
    return {Health::ok, fmt::format("sessions use `{}` by default", usual)};
  }

  Finding credentials() {
    // A mistake in the other session settings is for the check of the sandbox to report.
    const auto choices =
        launch::choose(settings_, environment_,
                       {.endpoint = settings_.session.endpoint, .cwd = "/", .launcher = launcher_});
    providers_ = choices.pool.empty() ? std::vector{choices.provider} : choices.pool;
    std::vector<std::string> sources;
    for (const auto& provider : providers_) {
      const auto& endpoint = provider.endpoint;
      if (endpoint.login.empty()) {
        sources.push_back(provider.key.empty() ? "no key" : "the key in " + endpoint.api_key_env);
        continue;
      }
      const auto text = read_file(endpoint.login, max_login_bytes);
      const JsonView login(trim(text));
      if (!is_json(login.raw()) || (login["tokens"]["access_token"].text().empty() &&
                                    login["OPENAI_API_KEY"].text().empty()))
        return {Health::failed, endpoint.login.string() + " holds no login", "Run `codex login`"};
      sources.push_back("the login in " + endpoint.login.string());
    }
    return {Health::ok, fmt::to_string(fmt::join(sources, "; "))};
  }

  /// Empty unless Codex would connect directly, and trust the same roots.
  fs::path roots_for(const io::Url& url) const {
    if (!url.tls || !launch::proxy_variables(environment_).empty() ||
        environment_.contains("CODEX_CA_CERTIFICATE"))
      return {};
    const auto file = launch::variable(environment_, "SSL_CERT_FILE");
    const auto bundle = file.empty() ? io::system_ca_bundle() : fs::path(file);
    return fs::exists(bundle) ? bundle : fs::path();
  }

  Finding endpoint() {
    const auto provisioner = launch::local_provisioner(settings_, environment_);
    std::vector<std::string> reached;
    for (const auto& provider : providers_) {
      const auto name = provider.base_url.empty() ? "the login's provider" : provider.base_url;
      if (!provisioner->is_reachable(provider, connect_deadline)) {
        return {Health::failed, name + " accepts no connection",
                "Check the endpoint's url or --base-url, the network, and HTTPS_PROXY"};
      }
      reached.push_back(name + " accepts connections");
      if (provider.base_url.empty()) continue;
      const auto url = io::parse_url(name, "the URL");
      if (const auto roots = roots_for(url);
          !roots.empty() && !io::verified_root(url, roots, connect_deadline)) {
        return {Health::warning,
                fmt::format("{} has no certificate that {} vouches for", name, roots.string()),
                "Install ca-certificates, or name your authority's file in SSL_CERT_FILE"};
      }
    }
    return {Health::ok, fmt::to_string(fmt::join(reached, "; "))};
  }

  /// It needs neither the real state folder nor a model.
  Finding sandbox() {
    const io::TempDir scratch(fs::temp_directory_path(), "drover-");
    auto settings = settings_;
    settings.state_dir = scratch.path() / "state";
    settings.sqlite_dir.clear();
    settings.offline_url = "http://127.0.0.1:0/v1";
    if (settings.session.environment == Execution::none)
      return {Health::ok, R"(with `environment = "none"`, no command runs)"};
    Engine engine(settings);
    auto session = engine.open();
    const auto id = session.id();
    auto outcome = attempt([&] { return session.run({"true", check_deadline}).get(); });
    session.close();
    engine.destroy(id);
    const auto mode = sandbox_of(settings.session);
    if (outcome.ok() && outcome.value().passed())
      return {Health::ok, fmt::format("commands run under `{}`", name_of(mode))};
    std::string fix =
        is_confined(mode) ? allow_namespaces : "Check that bash or sh can be run there";
    if (!outcome.ok() && launcher_ != default_launcher &&
        !outcome.error().message.contains("sandbox cannot start")) {
      fix = fmt::format(
          "Check `launchers.{}`: its program must be installed, and must give a shell with no "
          "prompt",
          launch::launcher_of(settings.session));
    }
    return {Health::failed,
            fmt::format("commands do not run under `{}`: {}", name_of(mode),
                        outcome.ok() ? trim(outcome.value().output) : outcome.error().message),
            fix};
  }

  Finding limits() {
    rlimit files{};
    rlimit threads{};
    getrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_NPROC, &threads);
    const auto free_mib = io::free_memory() >> 20U;
    auto message = fmt::format("{} open files, {} threads, {} MiB of free memory",
                               limit_text(files.rlim_max), limit_text(threads.rlim_cur), free_mib);
    std::vector<std::string> fixes;
    if (files.rlim_max < enough_files)
      fixes.push_back(fmt::format("Raise `ulimit -Hn` (LimitNOFILE) to {} or more", enough_files));
    if (threads.rlim_cur < enough_threads)
      fixes.push_back(fmt::format("Raise `ulimit -u` (LimitNPROC) to {} or more", enough_threads));
    if (free_mib < settings_.limits.free_memory_mib)
      fixes.emplace_back("Free some memory, or lower limits.free_memory_mib: below it, turns wait");
    return {fixes.empty() ? Health::ok : Health::warning, message,
            fmt::to_string(fmt::join(fixes, ". "))};
  }

  Finding model() {
    auto settings = settings_;
    settings.timeouts.paused = settings.timeouts.reset = 1ms;
    settings.timeouts.stall = check_deadline;
    settings.session.tools.clear();
    Engine engine(settings);
    auto session = engine.open({}, {.filesystem = Filesystem::read_only});
    const auto id = session.id();
    const auto outcome = session.submit("Answer with the word OK, and use no tool.").get();
    session.close();
    engine.destroy(id);
    if (outcome.error) throw Failure(*outcome.error);
    return {Health::ok, "it answers"};
  }

  Environment environment_ = io::current_environment();
  Settings settings_;
  const FindingCallback& report_;
  std::optional<std::string> launcher_;  ///< The default one, if its settings are sound.
  std::vector<codex::Provider> providers_;
};

}  // namespace

void diagnose(const Settings& settings, bool calls_model, const FindingCallback& report) {
  Doctor(settings, report).run(calls_model);
}

}  // namespace drover
