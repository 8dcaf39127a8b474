// The launchers that need root: real Podman, and a real sshd on loopback.

#include <drover/io/strays.hpp>
#include <drover/launch/homes.hpp>
#include <drover/launch/site.hpp>

#include <support/launched.hpp>

#include <unistd.h>

#include <csignal>

using namespace drover;
using namespace drover::test;

namespace {

io::Command place_command(const char* kind, const Scratch& folder) {
  return {{DROVER_SOURCE_DIR "/tests/support/places", kind, folder.path()},
          io::current_environment()};
}

/// The tests of this file share one image, and one copy of Codex, which are slow to make.
const Scratch& shared_place(const char* kind) {
  static std::map<std::string, Scratch> folders;
  return folders.try_emplace(kind, "/var/tmp").first->second;
}

struct Contained : Launched {
  Contained() {
    static const auto made =
        io::run_command(place_command("podman", shared_place("podman")), patience);
    REQUIRE(made.exit.describe().starts_with("exited with status 0"));
    launch_with(std::string(trim(made.output)));
    REQUIRE(chown(workspace.c_str(), 1000, 1000) == 0);
    count_homes = [this] {
      return podman({"volume", "ls", "-q", "-f", "label=drover.home"}).size();
    };
  }
  Contained(const Contained&) = delete;
  Contained& operator=(const Contained&) = delete;

  ~Contained() {
    session.reset();
    engine.reset();
    try_podman({"rm", "--all", "--force", "--time=0"});
  }

  io::Finished try_podman(const Strings& arguments) const {
    auto all = operators.launchers.at("it").command;
    all.append_range(arguments);
    return io::run_command({all, io::current_environment()}, patience);
  }

  Strings podman(const Strings& arguments) const {
    const auto finished = try_podman(arguments);
    INFO(finished.exit.describe());
    REQUIRE(finished.exit.code == 0);
    return lines_of(finished.output);
  }

  /// One that runs until it is removed.
  std::string start_container(const std::string& label) const {
    const auto& given = operators.launchers.at("it");
    Strings arguments{"run",     "--detach", "--network=none", "--stop-signal=SIGKILL",
                      "--label", label};
    arguments.append_range(given.options);
    arguments.append_range(Strings{given.image, "sleep", "900"});
    return podman(arguments).at(0);
  }
};

struct Remote : Launched {
  Remote() {
    static const auto& folder = shared_place("sshd");
    static Background server(place_command("sshd", folder));
    sshd = server.process().id();
    launch_with(server.wait_for("kind"));
    far_home = folder / "home";
    // Only the far side has this folder.
    const auto name = random_name();
    operators.session.cwd = fs::path(trim(sh("echo ~root"))) / name;
    fs::create_directory(files = far_home / name);
    count_homes = [this] { return count_entries(far_home / ".local/share/drover-far/homes"); };
  }

  /// The process of sshd that serves the connection of this command.
  int connection_of(const Sleeper& sleeper) const {
    for (int process : processes_with(sleeper.command())) {
      while (process > 1 && parent_of(process) != sshd) process = parent_of(process);
      if (process > 1) return process;
    }
    FAIL("the command does not run below sshd");
    return 0;
  }

  int sshd = 0;
  fs::path far_home;
};

/// Stops processes while it lives, as a network does that drops all packets.
class Frozen {
 public:
  explicit Frozen(std::vector<int> processes) : processes_(std::move(processes)) {
    for (const int process : processes_) kill(process, SIGSTOP);
  }
  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;

  ~Frozen() {
    for (const int process : processes_) kill(process, SIGCONT);
  }

 private:
  std::vector<int> processes_;
};

}  // namespace

TEST_CASE_METHOD(Contained, "Podman keeps the contract of launchers") {
  check_launcher_contract(*this);
}

TEST_CASE_METHOD(Remote, "ssh keeps the contract of launchers") { check_launcher_contract(*this); }

TEST_CASE_METHOD(Contained, "a container has no privileges, and has its limits") {
  auto& given = operators.launchers["it"];
  given.processes = 200;
  given.memory_mib = 700;
  given.cpus = 1.5;
  given.tmp_mib = 16;
  scratch.write("home/private", "of-the-user");
  open({.sandbox = Sandbox::external});
  const auto seen = output_of(
      fmt::format("id; grep -E 'Cap|NoNew' /proc/self/status; touch /usr/new; cat {}/home/private; "
                  "echo tmp=$(($(stat -f -c '%b*%S' /tmp) >> 20)); cd /sys/fs/cgroup; "
                  "cat pids.max memory.max cpu.max pids/pids.max memory/memory.limit_in_bytes "
                  "cpu/cpu.cfs_quota_us",
                  scratch.path().string()));
  for (const char* text :
       {"uid=1000", "gid=1000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1",
        "Read-only file system", "tmp=16\n", "\n200\n", "\n734003200\n", "\n150000"})
    CHECK_THAT(seen, Contains(text));
  CHECK_THAT(seen, !Contains("of-the-user"));

  session.reset();
  engine.reset();
  CHECK(podman({"ps", "--all", "--quiet"}).empty());
}

TEST_CASE_METHOD(Contained, "a container can write a checkout's history, but not git's settings") {
  sh("git init -q; chown -R 1000:1000 .git");
  const auto before = contents(workspace / ".git/config");
  open({.sandbox = Sandbox::external});
  output_of("echo '#' >>.git/config; touch .git/hooks/pre-commit .git/index; mv .git moved");
  CHECK(contents(workspace / ".git/config") == before);
  CHECK_FALSE(fs::exists(workspace / ".git/hooks/pre-commit"));
  CHECK(fs::exists(workspace / ".git/index"));
}

TEST_CASE_METHOD(Contained, "a workspace can be a volume, and only labelled volumes are removed") {
  operators.launchers["it"].workspace = Workspace::volume;
  const auto before = count_homes();
  open({.cwd = "/workspace"});
  output_of("echo kept-in-the-volume >AGENTS.md");
  CHECK(count_homes() == before + 2);
  session->stop().get();
  CHECK_THAT(output_of("pwd; ls"), Contains("/workspace\nAGENTS.md"));
  CHECK_THAT(last_request(), Contains("<INSTRUCTIONS>\\nkept-in-the-volume"));
  session.reset();

  const fs::path home = *fs::directory_iterator(state / "homes");
  const auto name = "drover-workspace-" + launch::FarHome::at({home, home}).value().id;
  REQUIRE(eventually([&] { return try_podman({"volume", "rm", name}).exit.code == 0; }));
  podman({"volume", "create", name});
  engine->destroy("s");
  CHECK(count_homes() == before);
  podman({"volume", "exists", name});
}

TEST_CASE_METHOD(Contained, "the containers of a killed Drover are collected, and no others") {
  const Sleeper sleeper;
  Background owner(run_command(script("{'run':'" + sleeper.command() + "'},{'hang':true}")));
  REQUIRE(eventually([&] { return sleeper.count() == 1; }));
  // One that does not end with its stdin, as when the engine has hung.
  const auto name = podman({"ps", "--format", R"({{index .Labels "drover.owner"}})"}).at(0);
  const auto left = start_container("drover.owner=" + name);
  const auto foreign = start_container("drover.owner=another");
  open();
  output_of("true");
  podman({"container", "exists", left});

  owner.process().signal(SIGKILL);
  owner.wait();
  open();
  output_of("true");
  CHECK(try_podman({"container", "exists", left}).exit.code == 1);
  podman({"container", "exists", foreign});
  CHECK(sleeper.count() == 0);
}

TEST_CASE_METHOD(Contained, "a container is refused a workspace that it cannot have") {
  operators.limits.recoveries = 1;
  const auto failure_in = [&](const fs::path& cwd) {
    fs::create_directories(cwd);
    open({.cwd = cwd});
    return to_json(run("{'run':'true'}").error).text;
  };
  CHECK_THAT(failure_in(scratch.path()), Contains("unsupported") && Contains("cannot hide"));
  CHECK_THAT(failure_in(scratch / "a,b"), Contains("unsupported") && Contains("comma"));
  CHECK_THAT(failure_in(scratch / "roots"), Contains("the user 1000 cannot write to"));
  CHECK(requests().empty());
}

TEST_CASE_METHOD(Remote, "a turn goes on when its connection drops, and not beside its old self") {
  // With a frozen sshd, the far side never learns of the drop.
  const bool is_noticed = GENERATE(true, false);
  CAPTURE(is_noticed);
  operators.launchers["it"].silence = patience;
  const Sleeper sleeper;
  open({.sandbox = Sandbox::external, .resume = Resume::strict});
  const Recorder recorder(*session);
  auto turn = start_spawning(sleeper);
  const Frozen frozen(is_noticed ? std::vector<int>{} : std::vector{connection_of(sleeper)});
  for (const int child : io::children_of(getpid())) {
    if (contents(fmt::format("/proc/{}/comm", child)) == "ssh\n") kill(child, SIGKILL);
  }
  CHECK(turn.get().text == "went on");
  CHECK(sleeper.count() == 0);
  recorder.await(TurnFinished::type);
  CHECK(notices(recorder.events(), "recovered").size() == 1);
  CHECK(all<ToolCall>(recorder.events()).size() == 1);
}

TEST_CASE_METHOD(Remote, "where the network falls silent, each side gives the other up") {
  const Sleeper sleeper;
  operators.launchers["it"].silence = 8s;
  open({.sandbox = Sandbox::external});
  auto turn = start_spawning(sleeper);
  {
    auto processes = io::children_of(sshd);
    processes.push_back(sshd);
    const Frozen frozen(processes);
    CHECK(error_of([&] { session->cancel().get(); }).code == ErrorCode::cancel_unconfirmed);
    CHECK(eventually([&] { return sleeper.count() == 0; }));
  }
  CHECK(turn.get().status == TurnStatus::interrupted);
  CHECK(session->submit("next").get().status == TurnStatus::completed);
}

TEST_CASE_METHOD(Remote, "the far side is checked before Codex runs there") {
  const auto cwd = operators.session.cwd.value();
  fs::create_directory_symlink(".", files / "link");
  for (const auto& [name, words] :
       {std::pair{"link", "through a link"}, {"none", "not a folder"}}) {
    open({.cwd = cwd / name});
    CHECK_THAT(to_json(run("{'run':'true'}").error).text, Contains(words));
  }

  // A way that damages what it carries.
  auto& given = operators.launchers["it"];
  given.folder = "~/damaged";
  given.command.append_range(Strings{"PATH=~/faulty:$PATH"});
  scratch.write(far_home / "faulty/cat",
                "#!/bin/sh\n[ $# != 0 ] || exec /bin/cat >/dev/null\nexec /bin/cat \"$@\"\n", 0755);
  open({.cwd = cwd});
  CHECK_THAT(to_json(run("{'run':'true'}").error).text, Contains("did NOT match"));
  CHECK(count_entries(far_home / "damaged/programs") == 0);
  CHECK(requests().empty());
}
