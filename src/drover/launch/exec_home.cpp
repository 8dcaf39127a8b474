#include <drover/codex/controls.hpp>
#include <drover/io/memory_file.hpp>
#include <drover/launch/exec_home.hpp>
#include <drover/messages/backends.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <thread>
#include <utility>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

constexpr Duration sandbox_deadline = std::chrono::seconds(30);
constexpr Duration sandbox_poll{2};

bool may_be_managed(const codex::Choices& choices) {
  constexpr std::array files{"/etc/codex/requirements.toml", "/etc/codex/managed_config.toml",
                             "/etc/codex/config.toml"};
  // A login can bring its workspace's requirements.
  return !choices.provider.endpoint.login.empty() ||
         std::ranges::any_of(files, [](const char* file) { return fs::exists(file); });
}

/// Codex goes by the ending.
std::string image_name(std::size_t number, std::string_view url) {
  const auto type = url.substr(0, url.find(';'));
  return fmt::format("{}.{}", number, type.substr(type.rfind('/') + 1));
}

}  // namespace

void check_exec(const codex::Choices& choices, const ExecTraits& traits) {
  const auto& version = traits.version;
  const auto refuse = [](const std::string& why) { throw Failure(ErrorCode::unsupported, why); };
  const bool has_controls = codex::has_overridable_controls(choices.given);
  constexpr auto controls = "`web_search`, `subagents`, `code_mode` or `mcp_servers`";
  if (codex::is_old(version) && is_confined(choices.sandbox)) {
    refuse(
        fmt::format("Codex `{}` is not known to hide Drover's state and logins from commands; use "
                    "0.153 or later, or the sandbox `external` or `full-access`",
                    version));
  }
  if (codex::is_old(version) && has_controls)
    refuse(fmt::format("Codex `{}` is not known to follow {}", version, controls));
  if (!traits.resumes && transport_of(choices.given))
    refuse(fmt::format("Codex `{}` has no `exec resume`, which host tools need", version));
  if (has_controls && may_be_managed(choices)) {
    refuse(
        fmt::format("with a login or settings in /etc/codex, `codex exec` cannot show that it "
                    "follows {}; use the backend `app-server`",
                    controls));
  }
}

ExecHome::ExecHome(const Kit& kit, Home home, io::Command command, RawJson settings,
                   std::string version)
    : kit_(kit),
      home_(std::move(home)),
      command_(std::move(command)),
      home_settings_(std::move(settings)),
      version_(std::move(version)) {}

void ExecHome::configure(const JsonView& params) {
  settings_ = codex::exec_settings(params, home_settings_, codex::is_old(version_));
  ephemeral_ = params["ephemeral"].is_true();
}

std::string ExecHome::find_thread(const std::string& name) const {
  std::error_code absent;
  const auto id = fs::read_symlink(home_.files / "threads" / name, absent).string();
  return read_thread(id).has_conversation ? id : std::string();
}

void ExecHome::remember_thread(const std::string& name, const std::string& id) const {
  io::make_private_dir(home_.files / "threads");
  io::replace_symlink(home_.files / "threads" / name, id);
}

codex::RolloutEnd ExecHome::read_thread(const std::string& id) const {
  if (id.empty()) return {};
  std::error_code absent;
  for (const auto& file : fs::recursive_directory_iterator(home_.files / "sessions", absent)) {
    if (file.path().string().ends_with(id + ".jsonl"))
      return codex::read_rollout_end(read_file(file, std::numeric_limits<std::size_t>::max()));
  }
  return {};
}

ExecHome::Run ExecHome::prepare(const JsonView& turn, const codex::Items& missing,
                                const std::string& resume) const {
  auto prompt = codex::exec_prompt(resume.empty() ? settings_.instructions : "", missing,
                                   turn["input"], settings_.output_limit);
  // Only this session's Codex uses the home, so any helpers in it are left from a crash.
  fs::remove_all(home_.files / "tmp");
  const auto folder = home_.files / "turn";
  fs::remove_all(folder);
  io::make_private_dir(folder);
  codex::ExecFiles files;
  for (const auto& url : prompt.images) {
    const auto image = decode_image(url);
    files.images.push_back(folder / image_name(files.images.size(), data_url(image)));
    io::replace_file(files.images.back(), image.bytes);
  }
  if (const auto schema = turn["outputSchema"]; schema.exists()) {
    files.schema = folder / "schema.json";
    io::replace_file(files.schema, schema.raw());
  }
  // Codex splits a list of images at commas, and would go on without the parts.
  if (!files.images.empty() && folder.string().contains(',')) {
    throw Failure(ErrorCode::unsupported,
                  "`codex exec` takes no images while the state folder's path has a comma");
  }
  Run run{command_, std::move(prompt.text), read_thread(resume).total};
  run.command.lent =
      std::make_shared<io::MemoryFile>(home_.files / "config.toml", settings_.config);
  std::ranges::move(codex::exec_arguments(settings_, files, resume),
                    std::back_inserter(run.command.arguments));
  return run;
}

void ExecHome::await_sandbox(const std::stop_token& stop) const {
  const auto deadline = std::chrono::steady_clock::now() + sandbox_deadline;
  while (settings_.confined && !stop.stop_requested() && !kit_.install_shim(home_.files)) {
    if (std::chrono::steady_clock::now() > deadline)
      throw Failure(ErrorCode::protocol_error, "`codex exec` did not set up its sandbox");
    std::this_thread::sleep_for(sandbox_poll);
  }
}

void ExecHome::leave() const {
  if (ephemeral_) {
    fs::remove_all(home_.databases);
    fs::remove_all(home_.files);
  } else {
    fs::remove(home_.files / "config.toml");
    fs::remove_all(home_.files / "turn");
  }
}

}  // namespace drover::launch
