#include <drover/fronts/cli/commands.hpp>
#include <drover/fronts/cli/interrupts.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/fronts/http/server.hpp>
#include <drover/io/log.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <iostream>

namespace drover::cli {
namespace {

/// They never appear in `/proc/PID/environ`, and other processes of this user cannot read our
/// memory.
void take_secrets() {
  prctl(PR_SET_DUMPABLE, 0);
  std::string line;
  std::getline(std::cin, line);
  const JsonView secrets(trim(without_bom(line)));
  const Error mistake{ErrorCode::invalid_input,
                      R"(--secrets-stdin takes one line of JSON, such as {"DROVER_TOKEN": "..."})"};
  if (!is_json(secrets.raw()) || !secrets.is_object()) throw Failure(mistake);
  for (const auto& [name, raw] : secrets.members()) {
    const JsonView value(raw);
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread has started yet
    if (!value.is_string() || setenv(std::string(name).c_str(), value.text().c_str(), 1) != 0)
      throw Failure(mistake);
  }
}

/// With thousands of sessions, most of the work is waiting for memory. Huge pages save translating
/// addresses, and a thread's heap gets them only if it is made whole at once. A deep cache of freed
/// blocks lets each delta reuse those of the last. glibc takes such requests only from the
/// environment that a program starts with.
void restart_with_tuned_allocator() {
  constexpr const char* tunables = "GLIBC_TUNABLES";
  if (secure_getenv(tunables) != nullptr || getauxval(AT_SECURE) != 0) return;
  auto line = read_file("/proc/self/cmdline", std::numeric_limits<std::size_t>::max());
  std::vector<char*> arguments;
  for (std::size_t at = 0; at < line.size(); at = line.find('\0', at) + 1)
    arguments.push_back(&line[at]);
  arguments.push_back(nullptr);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread has started yet
  setenv(tunables,
         "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:glibc.malloc.tcache_count=1024:"
         "glibc.malloc.mxfast=0",
         1);
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments.data());
}

}  // namespace

int serve(const CommonOptions& common, const ServeOptions& options) {
  restart_with_tuned_allocator();
  if (options.secrets_on_stdin) take_secrets();
  io::log_for_machines();
  const Setup setup(common, Setup::Tools::may_be_callers);
  int status = exit_ok;
  {
    http::Server server(setup.settings(), gateway_for(setup.settings()));
    const Interrupts interrupts([&] { server.drain(); });
    print(fmt::format("listening on {}\n", server.url()));
    server.wait();
    status = interrupts.service_status();
  }
  io::flush_log();
  return status;
}

}  // namespace drover::cli
