#include <drover/io/strays.hpp>
#include <drover/measure/process_tree.hpp>

#include <fmt/core.h>
#include <linux/kcmp.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <utility>

namespace drover::measure {
namespace {

/// A sample walks page tables, and so competes with what is measured.
constexpr std::chrono::milliseconds interval{100};

double seconds(const timeval& time) {
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
}

double pss_mib(int process) {
  std::ifstream in(fmt::format("/proc/{}/smaps_rollup", process));
  double kib = 0;
  for (std::string word; in >> word;) {
    if (word == "Pss:" && in >> kib) break;
  }
  return kib / 1024;
}

/// A child between `vfork` and `exec` shows its parent's memory as its own.
bool shares_memory(int parent, int child) {
  return syscall(SYS_kcmp, parent, child, KCMP_VM, 0, 0) == 0;
}

}  // namespace

double cpu_seconds(int who) {
  rusage usage{};
  getrusage(who, &usage);
  return seconds(usage.ru_utime) + seconds(usage.ru_stime);
}

double own_cpu_seconds(int process) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw std::runtime_error(fmt::format("cannot read the CPU time of process {}", process));
  }
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

MemorySampler::MemorySampler(int root, int ignored) : root_(root), ignored_(ignored) {
  thread_ = std::thread([this] {
    std::unique_lock lock(mutex_);
    for (bool last = false; !last; sample()) {
      last = wake_.wait_for(lock, interval, [this] { return stopped_; });
    }
    cpu_seconds_ = measure::cpu_seconds(RUSAGE_THREAD);
  });
}

Memory MemorySampler::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  wake_.notify_all();
  if (thread_.joinable()) thread_.join();
  return peak_;
}

void MemorySampler::sample() {
  const double root = pss_mib(root_);
  double tree = root;
  for (std::vector<int> parents{getpid()}; !parents.empty();) {
    const int parent = parents.back();
    parents.pop_back();
    for (const int child : io::children_of(parent)) {
      if (child == ignored_ || shares_memory(parent, child)) continue;
      if (child != root_) tree += pss_mib(child);
      parents.push_back(child);
    }
  }
  peak_ = {std::max(peak_.root, root), std::max(peak_.tree, tree)};
}

}  // namespace drover::measure
