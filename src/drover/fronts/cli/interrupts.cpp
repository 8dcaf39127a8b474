#include <drover/fronts/cli/interrupts.hpp>

#include <semaphore.h>
#include <unistd.h>

#include <csignal>

namespace drover::cli {
namespace {

// A signal handler can reach nothing but globals.
sem_t wake;
std::atomic<int> received = 0;

extern "C" void on_signal(int number) {
  if (received.exchange(number) != 0) _exit(exit_signalled + number);
  sem_post(&wake);
}

void handle_signals(void (*handler)(int)) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup a hangup is ignored, and must stay so.
    if (std::signal(number, handler) == SIG_IGN && number == SIGHUP) std::signal(number, SIG_IGN);
  }
}

}  // namespace

Interrupts::Interrupts(std::function<void()> cancel) {
  sem_init(&wake, 0, 0);
  handle_signals(on_signal);
  thread_ = std::thread([this, cancel = std::move(cancel)] {
    TEMP_FAILURE_RETRY(sem_wait(&wake));
    if (received == 0) return;
    status_ = exit_signalled + received;
    cancel();
  });
}

int Interrupts::service_status() const {
  return status_ == exit_signalled + SIGTERM ? 0 : status_.load();
}

Interrupts::~Interrupts() {
  handle_signals(SIG_DFL);
  sem_post(&wake);
  thread_.join();
}

}  // namespace drover::cli
