#include <drover/cluster/warden.hpp>
#include <drover/io/files.hpp>
#include <drover/io/log.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace drover::cluster {
namespace {

constexpr int exit_for_restart = 75;
constexpr int exit_signalled = 128;
constexpr timespec restart_pause{1, 0};

sigset_t awaited_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGCHLD}) sigaddset(&signals, number);
  // Under nohup a hangup is ignored, and must stay so.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

/// Gives the child's status, and sets `is_ending` if it has passed a signal on.
int wait_for(pid_t child, const sigset_t& signals, bool& is_ending) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int number = sigwaitinfo(&signals, nullptr);
    if (number <= 0 || number == SIGCHLD) continue;
    is_ending = true;
    kill(child, number);
  }
  return status;
}

}  // namespace

int keep_running(const std::function<int()>& work) {
  auto signals = awaited_signals();
  const pid_t parent = getpid();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  for (bool is_first = true;; is_first = false) {
    const pid_t child = fork();
    if (child < 0) io::throw_errno("fork");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != parent) _exit(exit_for_restart);
      // Or a Ctrl-C would reach it twice.
      setpgid(0, 0);
      static_cast<void>(std::signal(SIGTTOU, SIG_IGN));
      pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
      auto status = attempt(work);
      if (!status.ok() && !is_first) start_anew(status.error().message);
      return status.value();
    }
    bool is_ending = false;
    const int status = wait_for(child, signals, is_ending);
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : exit_signalled + WTERMSIG(status);
    if (is_ending || (WIFEXITED(status) && code != exit_for_restart)) return code;
    if (WIFSIGNALED(status)) {
      io::log_error(fmt::format("the worker was ended by signal {}{}; a new one starts",
                                WTERMSIG(status),
                                WTERMSIG(status) == SIGKILL ? ", as when its lease runs out" : ""));
    }
    auto endings = signals;
    sigdelset(&endings, SIGCHLD);
    if (sigtimedwait(&endings, nullptr, &restart_pause) > 0) return 0;
  }
}

bool is_warden_stopped() {
  const auto stat = read_file(fmt::format("/proc/{}/stat", getppid()), 4096);
  return stat.substr(stat.rfind(')')).starts_with(") T");
}

void start_anew(const std::string& reason) {
  io::log_error(reason + "; a new worker starts");
  io::flush_log();
  _exit(exit_for_restart);
}

DeadMansSwitch::DeadMansSwitch() {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  if (timer_create(CLOCK_BOOTTIME, &event, &timer_) != 0) io::throw_errno("timer_create");
}

void DeadMansSwitch::set(Time deadline) {
  using namespace std::chrono;
  // Read first, so that a stop in between makes it early and not late.
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  const auto due = seconds(now.tv_sec) + nanoseconds(now.tv_nsec) + (deadline - Clock::now());
  const itimerspec time{{}, {due / 1s, (due % 1s).count()}};
  timer_settime(timer_, TIMER_ABSTIME, &time, nullptr);
}

}  // namespace drover::cluster
