#include <drover/fronts/cli/asking.hpp>
#include <drover/fronts/cli/terminal.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

namespace drover::cli {
namespace {

std::string details(const ApprovalRequested& request) {
  const JsonView input(request.input.text);
  if (request.kind == "command")
    return fmt::format("$ {}\nin {}", input["command"].text(), input["cwd"].text());
  if (request.kind != "patch") return fmt::format("{} {}", request.name, request.input.text);
  std::string text;
  for (const auto& change : input["changes"].items()) {
    const auto target = change["kind"]["move_path"];
    text += fmt::format("{} {}{}\n{}\n", change["kind"]["type"].text(), change["path"].text(),
                        target.exists() ? " -> " + target.text() : "", change["diff"].text());
  }
  return std::string(trim(text));
}

}  // namespace

bool is_attended() { return isatty(STDIN_FILENO) != 0 && isatty(STDERR_FILENO) != 0; }

Decision ask(const ApprovalRequested& request, const std::atomic<bool>& give_up) {
  show_status({});
  // What was typed before the question is no answer to it.
  tcflush(STDIN_FILENO, TCIFLUSH);
  report("\n" + details(request));
  if (!request.reason.empty()) report("The model's reason: " + request.reason);
  report(request.escalation ? "Allow this OUTSIDE the sandbox? [y/N]" : "Allow this? [y/N]");
  for (pollfd input{STDIN_FILENO, POLLIN, 0}; !give_up;) {
    if (poll(&input, 1, 100) <= 0) continue;
    std::array<char, 256> line{};
    const auto size = read(STDIN_FILENO, line.data(), line.size());
    const auto word = lowercase(trim({line.data(), size > 0 ? static_cast<std::size_t>(size) : 0}));
    return word == "y" || word == "yes" ? Decision::allow : Decision::deny;
  }
  return Decision::deny;
}

}  // namespace drover::cli
