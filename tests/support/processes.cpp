#include <support/processes.hpp>

#include <csignal>
#include <fstream>
#include <thread>

namespace drover::test {
namespace {

/// With spaces between its entries. Empty for a process that has ended.
std::string proc_file(int process, const char* name) {
  std::ifstream in(fmt::format("/proc/{}/{}", process, name));
  std::string text;
  for (std::string entry; std::getline(in, entry, '\0');) text += entry + ' ';
  return text;
}

}  // namespace

bool eventually(const std::function<bool()>& holds, Duration limit) {
  for (const auto end = std::chrono::steady_clock::now() + limit; !holds();
       std::this_thread::sleep_for(5ms)) {
    if (std::chrono::steady_clock::now() > end) return false;
  }
  return true;
}

std::vector<int> processes_with(std::string_view text, const char* file) {
  std::vector<int> found;
  for (const auto& entry : fs::directory_iterator("/proc")) {
    const auto name = entry.path().filename().string();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    if (proc_file(std::stoi(name), file).contains(text)) found.push_back(std::stoi(name));
  }
  return found;
}

std::vector<int> codex_processes(const fs::path& state) {
  auto found = processes_with("CODEX_HOME=" + state.string(), "environ");
  std::erase_if(found, [](int process) {
    const auto line = proc_file(process, "cmdline");
    return !line.ends_with(" app-server ") && !line.ends_with(" -- - ");
  });
  return found;
}

void kill_codex(const fs::path& state) {
  const auto found = codex_processes(state);
  REQUIRE_FALSE(found.empty());
  for (const int process : found) kill(process, SIGKILL);
}

std::size_t Sleeper::count() const {
  const auto found = processes_with(command());
  return static_cast<std::size_t>(std::ranges::count_if(
      found, [&](int process) { return proc_file(process, "cmdline") == command() + ' '; }));
}

Recorder::Recorder(Session& session) {
  session.follow(0, [seen = seen_](const Event& event) {
    const std::lock_guard lock(seen->mutex);
    seen->events.push_back(event);
  });
}

Events Recorder::events() const {
  const std::lock_guard lock(seen_->mutex);
  return seen_->events;
}

void Recorder::await(std::string_view type, std::size_t count) const {
  CAPTURE(type, count);
  REQUIRE(eventually([&] {
    return std::cmp_greater_equal(std::ranges::count(events(), type, &Event::type), count);
  }));
}

}  // namespace drover::test
