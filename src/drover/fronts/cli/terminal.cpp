#include <drover/fronts/cli/terminal.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/json.hpp>

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>
#include <mutex>

namespace drover::cli {
namespace {

constexpr std::string_view clear_line = "\r\x1b[K";

struct Screen {
  std::mutex mutex;
  std::string status;
};

Screen& screen() {
  static Screen instance;
  return instance;
}

bool uses_colour() {
  const char* opt_out = secure_getenv("NO_COLOR");
  return stderr_is_terminal() && (opt_out == nullptr || *opt_out == '\0');
}

}  // namespace

bool stderr_is_terminal() {
  const char* kind = secure_getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string printable(std::string_view text) {
  std::string safe;
  for (const char c : to_utf8(text)) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_c1 = byte >= 0x80 && byte < 0xa0 && safe.ends_with('\xc2');
    if (is_c1) safe.pop_back();
    if (is_c1 || byte == 0x7f || (byte < 0x20 && c != '\n' && c != '\t')) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += c;
    }
  }
  return safe;
}

void print(std::string_view text) {
  if (std::cout << text << std::flush) return;
  throw Failure(ErrorCode::storage_error, "cannot write to stdout");
}

void print_answer(std::string text) {
  if (!text.ends_with('\n')) text += '\n';
  print(isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
}

void report_error(const Error& error) {
  report(fmt::format("error: {}: {}", name_of(error.code), error.message), Tone::error);
}

void report(std::string_view message, Tone tone) {
  auto line = printable(message);
  if (tone != Tone::plain && uses_colour()) {
    line = fmt::format("\x1b[{}m{}\x1b[0m", tone == Tone::quiet ? 2 : 31, line);
  }
  const std::lock_guard lock(screen().mutex);
  const auto& status = screen().status;
  std::cerr << fmt::format("{}{}\n{}", status.empty() ? "" : clear_line, line, status);
}

void show_status(std::string status) {
  if (!stderr_is_terminal()) return;
  // A line that wraps cannot be redrawn.
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 &&
      status.size() >= size.ws_col) {
    status.resize(size.ws_col - 1U);
  }
  const std::lock_guard lock(screen().mutex);
  screen().status = std::move(status);
  std::cerr << fmt::format("{}{}", clear_line, screen().status);
}

}  // namespace drover::cli
