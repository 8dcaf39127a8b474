#include <drover/io/archive.hpp>
#include <drover/io/log.hpp>
#include <drover/launch/embedded.hpp>
#include <drover/launch/terrain.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/utsname.h>

#include <ranges>

namespace drover::launch {
namespace {

namespace fs = std::filesystem;

/// For an image to be pulled, a piece to be copied or all to be checked.
constexpr Duration long_time = std::chrono::minutes(5);
constexpr std::size_t piece_bytes = 4U << 20U;

constexpr std::string_view questions = R"sh(
printf '%s\0' "$folder"
[ -x /bin/bash ] && printf '/bin/bash\0' || printf '/bin/sh\0'
[ -e /etc/codex/config.toml ] || [ -e /etc/codex/managed_config.toml ] && printf yes
printf '\0%s\0' "$(ls -A /etc/codex/rules 2>/dev/null)"
cat /proc/$$/environ
)sh";

/// Copies programs into a new folder there, which gets its name only once all is whole.
class Staging {
 public:
  Staging(FarShell& shell, const Programs& local, fs::path target)
      : shell_(shell),
        local_(local),
        target_(std::move(target)),
        stage_(target_.parent_path() / (".staging-" + random_name())) {}

  void run() {
    check_platform();
    // Those of connections that were lost.
    shell_.run(fmt::format(
        "mkdir -p {0}; find {1} -maxdepth 1 -name '.staging-*' -mmin +240 -exec rm -rf {{}} + || :",
        far_word(stage_), far_word(stage_.parent_path())));
    try {
      copy(local_.outpost, "outpost");
      waiting_ += fmt::format("mkdir {}\n", far_word(stage_ / "kit"));
      for (const char* name :
           {"bin", "skills", "template", "shim", "keeper", "models.json", "models-direct.json"})
        copy(local_.kit / name, fs::path("kit") / name);
      copy(local_.package, "codex");
      publish();
    } catch (const Failure&) {
      if (!shell_.is_lost()) shell_.run("rm -rf " + far_word(stage_));
      throw;
    }
  }

 private:
  void check_platform() {
    utsname own{};
    uname(&own);
    const auto ours = fmt::format("{} {}", std::data(own.sysname), std::data(own.machine));
    shell_.run(fmt::format(
        R"sh([ "$(uname -sm)" = {0} ] || {{ echo "it is $(uname -sm), not" {0} >&2; exit 1; }})sh",
        far_word(ours)));
  }

  void copy(const fs::path& source, const fs::path& name) {
    if (fs::is_symlink(source)) {
      auto target = fs::read_symlink(source);
      std::error_code dangles;
      if (const auto real = fs::canonical(source, dangles); io::is_within(real, local_.package))
        target = target_ / "codex" / real.lexically_relative(local_.package);
      waiting_ += fmt::format("ln -s {} {}\n", far_word(target), far_word(stage_ / name));
    } else if (fs::is_directory(source)) {
      waiting_ += fmt::format("mkdir -p {}\n", far_word(stage_ / name));
      for (const auto& entry : fs::directory_iterator(source))
        copy(entry, name / entry.path().filename());
    } else {
      copy_file(source, name);
    }
  }

  void copy_file(const fs::path& source, const fs::path& name) {
    const auto word = far_word(stage_ / name);
    waiting_ += fmt::format(": >{}\n", word);
    if ((fs::status(source).permissions() & fs::perms::owner_exec) != fs::perms::none)
      waiting_ += fmt::format("chmod 700 {}\n", word);
    const io::File file(source, O_RDONLY);
    for (auto left = fs::file_size(source); left > 0;) {
      const auto size = std::min<std::uintmax_t>(left, piece_bytes);
      left -= size;
      // If the file cannot be written, the rest must still not reach the shell as commands.
      shell_.run(fmt::format("head -c {} | {{ trap 'cat >/dev/null' EXIT\n{}cat >>{}; }}", size,
                             std::exchange(waiting_, {}), word),
                 file.read(size), long_time);
    }
    waiting_ += fmt::format("(cd {}; printf '%s  %s\\n' {} {} | sha512sum -c >&2)\n",
                            far_word(stage_), io::hex_sha512(file), far_word(name));
  }

  /// Another Drover may have been quicker.
  void publish() {
    shell_.run(fmt::format(R"sh({0}cd {1}
CODEX_HOME=/dev/null codex/bin/codex --version >/dev/null
sync -f . 2>/dev/null || :
mv -T {1} {2} || {{ [ -d {2} ] && rm -rf {1}; }})sh",
                           waiting_, far_word(stage_), far_word(target_)),
               {}, long_time);
  }

  FarShell& shell_;
  const Programs& local_;
  fs::path target_;
  fs::path stage_;
  std::string waiting_;  ///< Commands that go with the next errand.
};

Programs staged_programs(FarShell& shell, const Programs& local, const fs::path& folder) {
  // Both names change with what they hold.
  const auto target = folder / "programs" /
                      digest(local.kit.filename().string() + local.outpost.filename().string());
  if (shell.look({target}, 0).front().kind != Sight::Kind::folder) {
    io::log_info(fmt::format("copying Codex to {} on the far side", target.string()));
    Staging(shell, local, target).run();
  }
  return {target / "codex", target / "kit", target / "outpost"};
}

/// As Codex, it prefers the system's bubblewrap.
std::string sandbox_fault(FarShell& shell, const Programs& programs) {
  return std::string(trim(shell.run(fmt::format(
      "bwrap={}; [ -x \"$bwrap\" ] || bwrap={}\n"
      "said=$(\"$bwrap\" --unshare-user --unshare-pid --ro-bind / / /bin/sh -c : 2>&1) || "
      "echo \"${{said:-bubblewrap fails}}\"",
      far_word(programs.kit / "bin/bwrap"),
      far_word(programs.package / "codex-resources/bwrap")))));
}

}  // namespace

Programs local_programs(const Settings& settings, const Kit& kit) {
  if (!kit.is_native() || !fs::exists(kit.folder() / "template")) {
    throw Failure(ErrorCode::unsupported,
                  "a launcher needs Codex's own binary in its package, as `drover install` gives "
                  "it, and one that starts on this machine; `codex.path` is not that");
  }
  const auto outpost = settings.state_dir / "launchers" / ("outpost-" + digest(outpost_program()));
  if (!fs::exists(outpost)) {
    io::make_private_dir(outpost.parent_path());
    io::replace_file(outpost, outpost_program(), 0755);
  }
  // A container's user is another, whatever the umask is.
  fs::permissions(outpost, static_cast<fs::perms>(0755));
  return {kit.package(), kit.folder(), outpost};
}

Terrain survey(FarShell& shell, const Launcher::Traits& traits, const Programs& local) {
  const auto answers = shell.run(
      fmt::format(
          "folder={}\n{}{}", far_word(traits.folder),
          traits.has_cells ? "" : R"sh(mkdir -p "$folder"; folder=$(readlink -f "$folder"))sh",
          questions),
      {}, traits.has_cells ? long_time : Duration{});
  auto fields = std::views::split(answers, '\0') | std::ranges::to<std::vector<std::string>>();
  constexpr std::size_t before_variables = 4;
  fields.resize(std::max(fields.size(), before_variables));
  Terrain terrain{.folder = fields[0],
                  .shell = fields[1],
                  .has_codex_settings = !fields[2].empty(),
                  .has_codex_rules = !fields[3].empty()};
  for (const auto& entry : fields | std::views::drop(before_variables)) {
    if (const auto sign = entry.find('='); sign != std::string::npos)
      terrain.environment.emplace(entry.substr(0, sign), entry.substr(sign + 1));
  }
  terrain.programs = traits.shows_programs ? local : staged_programs(shell, local, terrain.folder);
  terrain.sandbox_fault = sandbox_fault(shell, terrain.programs);
  return terrain;
}

}  // namespace drover::launch
