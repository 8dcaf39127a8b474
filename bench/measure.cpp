// drover-measure OUT.json COMMAND ARGS...
//
// Runs a command, waits for all that it started, and writes what the whole tree cost.

#include <drover/measure/process_tree.hpp>

#include <fmt/core.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <span>

int main(int count, char** values) try {
  namespace measure = drover::measure;
  const std::span arguments(values, static_cast<std::size_t>(count));
  if (count < 3) throw std::runtime_error("usage: drover-measure OUT.json COMMAND ARGS...");

  // Orphans come to this process, so their CPU time is counted too.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const auto start = std::chrono::steady_clock::now();
  pid_t root = 0;
  if (const int error =
          posix_spawnp(&root, arguments[2], nullptr, nullptr, &arguments[2], environ)) {
    throw std::system_error(error, std::generic_category(), arguments[2]);
  }
  measure::MemorySampler sampler(root);
  siginfo_t ended{};
  waitid(P_PID, static_cast<id_t>(root), &ended, WEXITED | WNOWAIT);
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  const double root_cpu = measure::own_cpu_seconds(root);
  while (wait(nullptr) > 0) {
  }
  const auto memory = sampler.stop();

  std::ofstream out(arguments[1]);
  out << fmt::format(
             R"({{"wall_s":{},"cpu_s":{},"root_cpu_s":{},"peak_pss_mib":{},"root_peak_pss_mib":{}}})",
             wall.count(), measure::cpu_seconds(RUSAGE_CHILDREN), root_cpu, memory.tree,
             memory.root)
      << '\n';
  if (!out.flush()) throw std::runtime_error(fmt::format("cannot write {}", arguments[1]));
  return ended.si_code == CLD_EXITED ? ended.si_status : 128 + ended.si_status;
} catch (const std::exception& error) {
  std::cerr << "drover-measure: " << error.what() << '\n';
  return 2;
}
