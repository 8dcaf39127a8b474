// Stands in for Codex's `codex-linux-sandbox` link, and passes each call on to the real one.
//
// Once any path is hidden from commands, Codex 0.177 builds a whole sandbox before every turn just
// to learn that the project has no skills folder, at three times the CPU of the turn itself. What
// does not exist outside a sandbox does not exist inside it, so this answers that one question.
//
// It also gives the real one a name that is visible in the sandbox: with bubblewrap before 0.9,
// Codex starts itself there by that name, and its own link lies in the hidden home.
//
// And it keeps a command in its sandbox unless it has a grant: see `grant.hpp`. One that
// leaves it may get the network too: see `escalation.hpp`.
//
// A program of its own, linked statically and using only the C library, to start quickly.

#include <drover/codex/escalation.hpp>
#include <drover/launch/grant.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>

namespace {

using namespace std::string_view_literals;
using Buffer = std::array<char, PATH_MAX>;

constexpr std::array questions{R"({"operation":"fs/getMetadata","params":{"path":"file://)"sv,
                               R"({"operation":"fs/canonicalize","params":{"path":"file://)"sv,
                               R"({"operation":"fs/walk","params":{"path":"file://)"sv};

/// Only these names, so that the answer tells nothing about hidden files.
constexpr std::array subjects{"/.agents/skills"sv, "/.codex/skills"sv, "/AGENTS.md"sv,
                              "/AGENTS.override.md"sv};

constexpr auto not_found =
    R"json({"status":"error","payload":{"code":-32004,"message":"No such file or directory (os error 2)"}})json"
    "\n"sv;

/// What waits on stdin, left there for the real helper.
std::string_view peek(Buffer& buffer) {
  std::array<int, 2> copy{};
  if (pipe2(copy.data(), O_CLOEXEC) != 0) return {};
  if (tee(STDIN_FILENO, copy[1], buffer.size(), 0) <= 0) return {};
  const auto size = read(copy[0], buffer.data(), buffer.size());
  return {buffer.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
}

bool is_absent(std::string_view url_path) {
  Buffer path{};
  auto* out = path.begin();
  for (const auto* in = url_path.begin(); in < url_path.end(); ++in) {
    auto byte = static_cast<unsigned char>(*in);
    if (byte == '%') {
      if (url_path.end() - in < 3 || std::from_chars(in + 1, in + 3, byte, 16).ptr != in + 3)
        return false;
      in += 2;
    }
    *out++ = static_cast<char>(byte);
  }
  struct stat status{};
  return lstat(path.data(), &status) != 0 && errno == ENOENT;
}

bool asks_about_absent_path(std::string_view request) {
  for (const auto question : questions) {
    if (!request.starts_with(question)) continue;
    request.remove_prefix(question.size());
    const auto end = request.find_first_of("\"\\");
    if (end == std::string_view::npos || request[end] != '"') return false;
    const std::string_view path(request.begin(), request.begin() + end);
    return std::ranges::any_of(subjects, [&](auto name) { return path.ends_with(name); }) &&
           is_absent(path);
  }
  return false;
}

/// The permission profile of a command that Codex has escalated; else empty.
std::span<char> escalated_profile(std::span<char*> arguments) {
  const auto option = std::ranges::find(arguments, "--permission-profile"sv);
  if (arguments.end() - option < 2) return {};
  const std::string_view profile(option[1]);
  if (!profile.contains(R"("kind":"root"}},"access":"write")")) return {};
  return {option[1], profile.size()};
}

void add_network(std::span<char> profile) {
  constexpr auto restricted = R"("network":"restricted")"sv;
  constexpr auto enabled = R"("network":"enabled"   )"sv;
  static_assert(restricted.size() == enabled.size());
  const auto found = std::ranges::search(profile, restricted);
  if (found.empty()) return;
  std::ranges::copy(enabled, found.begin());
  unsetenv("CODEX_SANDBOX_NETWORK_DISABLED");  // NOLINT(concurrency-mt-unsafe): it has one thread
}

bool lacks_grant(std::span<char*> arguments) {
  const char* folder = secure_getenv(drover::launch::grants_variable);
  if (folder == nullptr) return false;
  const char* thread = secure_getenv("CODEX_THREAD_ID");
  const auto name = drover::launch::grant_name(thread != nullptr ? thread : "", arguments.back());
  return unlinkat(open(folder, O_PATH | O_CLOEXEC), name.data(), 0) != 0;
}

}  // namespace

int main(int count, char** values) {
  const std::span arguments(values, static_cast<std::size_t>(count));
  Buffer buffer{};
  if (arguments.back() == "--codex-run-as-fs-helper"sv && asks_about_absent_path(peek(buffer))) {
    return write(STDOUT_FILENO, not_found.data(), not_found.size()) < 0 ? 1 : 0;
  }

  const auto escalated = escalated_profile(arguments);
  if (!escalated.empty() && lacks_grant(arguments)) {
    static_cast<void>(
        std::fputs("This command was approved for the sandbox only. To leave it, ask again with a "
                   "justification.\n",
                   stderr));
    return 126;
  }
  if (secure_getenv(drover::codex::escalated_network_variable) != nullptr) add_network(escalated);

  constexpr auto real_name = "/bin/codex-linux-sandbox"sv;
  const auto size = readlink("/proc/self/exe", buffer.data(), buffer.size() - real_name.size() - 1);
  if (size > 0) {
    const auto folder = std::string_view(buffer.data(), static_cast<std::size_t>(size)).rfind('/');
    *std::ranges::copy(real_name, buffer.begin() + folder).out = '\0';
    arguments.front() = buffer.data();
    execv(buffer.data(), values);
  }
  std::perror("cannot start Codex's sandbox");
  return 127;
}
