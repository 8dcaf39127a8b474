#include <drover/codex/shell.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace drover::codex {
namespace {

constexpr std::string_view punctuation = ";&|<>(){}`$\n";

/// None of these has an option that writes or runs anything.
constexpr std::array readers{"cat", "grep", "head", "ls", "nl", "pwd", "stat", "tail", "wc"};

bool is_system_shell(std::string_view program) {
  if (program.starts_with("/usr/")) program.remove_prefix(4);
  return program == "/bin/bash" || program == "/bin/sh" || program == "/bin/zsh";
}

}  // namespace

std::vector<std::string> split_command(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    const bool separates = quote == 0 && (c == ' ' || c == '\t');
    if (!std::exchange(in_word, !separates) && !separates) words.emplace_back();
    if (separates) continue;
    const bool escapes = c == '\\' && i + 1 < command.size() && quote != '\'' &&
                         (quote == 0 || std::string_view("\"\\$`").contains(command[i + 1]));
    if (escapes) {
      words.back() += command[++i];
    } else if (quote == 0 ? c == '\'' || c == '"' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  return words;
}

CommandReading read_command(std::string_view command) {
  const auto arguments = split_command(command);
  const bool is_script = arguments.size() == 3 && (arguments[1] == "-c" || arguments[1] == "-lc");
  std::string_view script = is_script ? arguments[2] : command;
  CommandReading reading{.plain = is_script && is_system_shell(arguments[0]) &&
                                  script.find_first_of(punctuation) == std::string_view::npos};
  while (!script.empty()) {
    const auto part = script.substr(0, script.find_first_of(punctuation));
    script.remove_prefix(std::min(part.size() + 1, script.size()));
    const auto words = split_command(part);
    if (words.empty()) continue;
    reading.parts.push_back(fmt::format("{}", fmt::join(words, " ")));
    reading.read_only = reading.plain && std::ranges::count(readers, words[0]) > 0;
    // `"ls x"` is one word, and names another program.
    reading.plain &= !words[0].contains(' ');
  }
  return reading;
}

}  // namespace drover::codex
