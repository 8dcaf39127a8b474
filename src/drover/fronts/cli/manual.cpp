#include <drover/fronts/cli/usage.hpp>

#include <fmt/format.h>

namespace drover::cli {
namespace {

constexpr std::string_view closing_sections = R"(.SH EXIT STATUS
0 if everything completed; 1 if a turn, task or check failed; 2 for bad usage, settings or input;
130 after Ctrl\-C.
.SH ENVIRONMENT
.TP
.B OPENAI_API_KEY
The default endpoint's key. Without it, your codex login is used.
.TP
.B DROVER_TOKEN
The server's token.
.SH FILES
.TP
.I $XDG_CONFIG_HOME/drover/config.toml
Settings.
.TP
.I $XDG_STATE_HOME/drover
Sessions.
.TP
.I $XDG_DATA_HOME/drover\-codex
Installations of Codex.
.SH SEE ALSO
The full manual is in share/doc/drover, below the prefix where Drover is installed.
)";

std::string roff(std::string_view text) {
  std::string escaped = text.starts_with('.') || text.starts_with('\'') ? R"(\&)" : "";
  for (const char c : text) {
    if (c == '-' || c == '\\') escaped += '\\';
    escaped += c == '\\' ? 'e' : c;
  }
  return escaped;
}

std::string entry(const Usage::Option& option) {
  auto head = fmt::format(R"(\f{}{}\fR)", option.is_positional() ? 'I' : 'B', roff(option.name));
  if (!option.is_positional() && !option.value.empty())
    head += fmt::format(R"( \fI{}\fR)", roff(option.value));
  auto text = option.help;
  if (!option.choices.empty()) text += fmt::format(": {}", fmt::join(option.choices, ", "));
  if (!option.preset.empty()) text += fmt::format(" (default: {})", option.preset);
  if (option.required) text += " (required)";
  return fmt::format(".TP\n{}\n{}.\n", head, roff(text));
}

std::string section(const Usage& command) {
  auto head = command.path;
  std::string entries;
  for (const auto& option : command.options) {
    if (option.common) continue;
    if (option.is_positional())
      head += option.required ? ' ' + option.name : fmt::format(" [{}]", option.name);
    entries += entry(option);
  }
  return fmt::format(".SS {}\n{}.\n{}", roff(head), roff(command.help), entries);
}

}  // namespace

std::string manual_page(const Usage& program) {
  auto page = fmt::format(R"(.TH DROVER 1 "" "Drover {}" "User Commands"
.SH NAME
drover \- {}
.SH SYNOPSIS
\fBdrover\fR \fICOMMAND\fR [\fIOPTION\fR]...
.br
\fBdrover \-\-version\fR
.SH OPTIONS
Every command takes these after its name.
)",
                          DROVER_VERSION, roff(program.help));
  for (const auto& option : program.commands.front().options) {
    if (option.common) page += entry(option);
  }
  page += ".SH COMMANDS\n";
  for (const auto& top : program.commands)
    top.walk([&](const Usage& command) { page += section(command); });
  return page.append(closing_sections);
}

}  // namespace drover::cli
