// Runs one program, and sees that nothing it started outlives it or Drover. As a subreaper it
// inherits every orphan, those that called `setsid` too, and needs no privilege for that.
//
// It runs twice, one below the other, so that killing either leaves one to clean up. Its command
// comes in the environment (`KEEPER_0`, `KEEPER_1`, ...), so that `pkill -f codex` spares it.
// SIGUSR1 ends everything; other signals are passed on. It is started with all of them blocked.
// With `KEEPER_LINK`, it makes that path a link to its descriptor 3.
//
// A program of its own, linked statically and using only the C library, to start quickly.

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <span>

// NOLINTBEGIN(concurrency-mt-unsafe): it has one thread
namespace {

/// Codex's sandbox leaves empty `.git` folders in the workspace unless it gets time to go.
constexpr int grace_milliseconds = 500;
constexpr int pause_milliseconds = 2;

[[noreturn]] void fail(const char* what) {
  std::perror(what);
  _exit(127);
}

void set_blocked(bool all) {
  sigset_t signals;
  all ? sigfillset(&signals) : sigemptyset(&signals);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
}

[[noreturn]] void run_program() {
  std::array<char*, 256> arguments{};
  for (std::size_t i = 0; i + 1 < arguments.size(); ++i) {
    std::array<char, 32> name{};
    static_cast<void>(std::snprintf(name.data(), name.size(), "KEEPER_%zu", i));
    arguments[i] = std::getenv(name.data());
    if (arguments[i] == nullptr) break;
    unsetenv(name.data());
  }
  unsetenv("KEEPER_PARENT");
  if (arguments[0] == nullptr) _exit(127);
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  set_blocked(false);
  execvp(arguments[0], arguments.data());
  fail(arguments[0]);
}

/// Gives the status of `child` once it has ended. It gets `last_signal` if `parent` ends first.
int wait_for(pid_t child, int parent, int last_signal) {
  sigset_t all;
  sigfillset(&all);
  std::array<pollfd, 2> sources{{{signalfd(-1, &all, 0), POLLIN, 0}, {parent, POLLIN, 0}}};
  int status = 0;
  for (signalfd_siginfo signal{}; poll(sources.data(), sources.size(), -1) > 0;) {
    if (sources[1].revents != 0 || read(sources[0].fd, &signal, sizeof signal) < 0 ||
        signal.ssi_signo == SIGUSR1) {
      break;
    }
    if (signal.ssi_signo != SIGCHLD) kill(child, static_cast<int>(signal.ssi_signo));
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) return status;
    }
  }
  kill(child, last_signal);
  waitpid(child, &status, 0);
  return status;
}

/// Reaps what has ended, and tells whether any child is left.
bool has_children() {
  pid_t ended = 0;
  while ((ended = waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return ended == 0;
}

/// Only children are signalled: until we reap one, nobody else can get its id. Their own children
/// become ours as they die.
void end_orphans() {
  std::array<pid_t, 1024> asked{};
  std::size_t asked_count = 0;
  for (int waited = 0; has_children(); waited += pause_milliseconds) {
    std::FILE* children = std::fopen("/proc/thread-self/children", "re");
    if (children == nullptr) return;
    bool ours = false;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel writes them
    for (pid_t child = 0; std::fscanf(children, "%d", &child) == 1;) {
      int number = SIGKILL;
      if (waited < grace_milliseconds && asked_count < asked.size()) {
        number = std::ranges::count(std::span(asked.data(), asked_count), child) > 0 ? 0 : SIGTERM;
        if (number != 0) asked[asked_count++] = child;
      }
      ours |= kill(child, number) == 0;
    }
    static_cast<void>(std::fclose(children));
    // What runs as another user, through sudo, is beyond us.
    if (!ours && waited > grace_milliseconds) return;
    poll(nullptr, 0, pause_milliseconds);
  }
}

[[noreturn]] void end_like(int status) {
  if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  kill(getpid(), WTERMSIG(status));
  set_blocked(false);
  _exit(128 + WTERMSIG(status));
}

void link_lent_file() {
  constexpr int lent = STDERR_FILENO + 1;
  const char* link = std::getenv("KEEPER_LINK");
  if (link == nullptr) return;
  std::array<char, 64> target{};
  static_cast<void>(std::snprintf(target.data(), target.size(), "/proc/%d/fd/%d", getpid(), lent));
  unlink(link);
  if (fcntl(lent, F_SETFD, FD_CLOEXEC) != 0 || symlink(target.data(), link) != 0) fail(link);
  unsetenv("KEEPER_LINK");
}

/// Returns in a new child, which the calling process keeps.
void keep_child(pid_t parent, int last_signal) {
  const auto parent_end = static_cast<int>(syscall(SYS_pidfd_open, parent, 0));
  if (parent_end < 0 || getppid() != parent) fail("the keeper cannot watch its parent");
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) fail("the keeper cannot become a subreaper");
  const pid_t child = fork();
  if (child < 0) fail("the keeper cannot fork");
  if (child == 0) return static_cast<void>(close(parent_end));
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  const int status = wait_for(child, parent_end, last_signal);
  end_orphans();
  end_like(status);
}

}  // namespace

int main() {
  const char* parent = std::getenv("KEEPER_PARENT");
  if (parent == nullptr) return 127;
  link_lent_file();
  const pid_t outer = getpid();
  keep_child(static_cast<pid_t>(std::strtol(parent, nullptr, 10)), SIGUSR1);
  // A session of its own, so that a signal for the outer one's group does not end both.
  setsid();
  keep_child(outer, SIGKILL);
  run_program();
}
// NOLINTEND(concurrency-mt-unsafe)
