#include <drover/fronts/cli/interrupts.hpp>

#include <unistd.h>

namespace drover::cli {

Interrupts::Interrupts(std::function<void()> cancel) {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGTERM);
  // Under nohup it is ignored, and must stay so.
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&signals_, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);

  thread_ = std::thread([this, cancel = std::move(cancel)] {
    for (int number = 0; sigwait(&signals_, &number) == 0 && !closing_;) {
      if (signal_.exchange(number) != 0) _exit(128 + number);
      cancel();
    }
  });
}

Interrupts::~Interrupts() {
  closing_ = true;
  pthread_kill(thread_.native_handle(), SIGINT);
  thread_.join();
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
}

}  // namespace drover::cli
