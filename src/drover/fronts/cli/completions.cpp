// Each script finds the command that is being typed by following the words that name one, and then
// offers what that command takes.

#include <drover/fronts/cli/usage.hpp>
#include <drover/io/shell_word.hpp>

#include <fmt/format.h>

namespace drover::cli {
namespace {

using io::shell_word;

constexpr std::string_view bash_script = R"(_drover() {{
  local command=drover word words='' kind='' previous=${{COMP_WORDS[COMP_CWORD-1]}} current=$2
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$command $word" in {paths}) command+=" $word" ;; esac
  done
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD-2]}}
  case "$command $previous" in
{cases}  esac
  [[ $current != -* ]] || kind=''
  [[ -z $kind ]] || compopt -o filenames 2>/dev/null
  mapfile -t COMPREPLY < <(if [[ -n $kind ]]; then compgen "$kind" -- "$current"; else compgen -W "$words" -- "$current"; fi)
}}
complete -F _drover drover
)";

constexpr std::string_view zsh_script = R"(#compdef drover
local command=drover word
local -a rest=(drover)
for word in "${{(@)words[2,CURRENT-1]}}"; do
  case "$command $word" in
    ({paths}) command+=" $word" ;;
    (*) rest+=("$word") ;;
  esac
done
words=("${{rest[@]}}" "${{(@)words[CURRENT,-1]}}")
CURRENT=$(($#rest + 1))
case $command in
{cases}esac
)";

constexpr std::string_view fish_script = R"(function __drover_at
  set -l command drover
  for word in (commandline -opc)[2..]
    contains -- "$command $word" {paths}; and set command "$command $word"
  end
  test "$command" = "$argv"
end
complete -c drover -f
{cases})";

/// With a backslash before each backslash and each of `special`.
std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (c == '\\' || special.contains(c)) result += '\\';
    result += c;
  }
  return result;
}

std::string choices_of(const Usage::Option& option) {
  return fmt::to_string(fmt::join(option.choices, " "));
}

std::string bash_kind(const Usage::Option& option) {
  if (option.takes_folder()) return "-d";
  return option.takes_file() ? "-f" : "";
}

std::string bash_cases(const Usage& command) {
  const auto line = [](const std::string& pattern, const std::string& words,
                       const std::string& kind) {
    return fmt::format("    {}) words={} kind={} ;;\n", pattern, shell_word(words), kind);
  };
  std::string cases;
  std::string words;
  std::string kind;
  // A command's own cases must come before the one for all that starts with its path.
  for (const auto& below : command.commands) {
    cases += bash_cases(below);
    words += below.name() + ' ';
  }
  for (const auto& option : command.options) {
    if (option.is_positional()) {
      words += choices_of(option) + ' ';
      if (kind.empty()) kind = bash_kind(option);
      continue;
    }
    words += option.name + ' ';
    if (!option.value.empty())
      cases +=
          line(shell_word(command.path + ' ' + option.name), choices_of(option), bash_kind(option));
  }
  return cases + line(shell_word(command.path + ' ') + '*', words, kind);
}

std::string zsh_case(const Usage& command) {
  std::string specs;
  const auto add = [&](const std::string& spec) { specs += " \\\n    " + shell_word(spec); };
  for (const auto& option : command.options) {
    auto action = option.choices.empty() ? " " : '(' + choices_of(option) + ')';
    if (option.takes_file()) action = "_files";
    if (option.takes_folder()) action = "_files -/";
    if (option.is_positional()) {
      add(fmt::format(":{}:{}", option.name, action));
    } else if (const auto help = escaped(option.help, "[]:"); option.value.empty()) {
      add(fmt::format("{}[{}]", option.name, help));
    } else {
      add(fmt::format("*{}=[{}]:{}:{}", option.name, help, escaped(option.value, ":"), action));
    }
  }
  std::string names;
  for (const auto& below : command.commands)
    names += fmt::format(R"({}\:"{}" )", below.name(), escaped(below.help, "\"$`:"));
  if (!names.empty()) add(fmt::format(":command:(({}))", names));
  return fmt::format("  ({}) _arguments{} ;;\n", shell_word(command.path), specs);
}

std::string fish_word(std::string_view text) { return '\'' + escaped(text, "'") + '\''; }

std::string fish_case(const Usage& command) {
  std::string lines;
  const auto add = [&](const std::string& what, const std::string& help) {
    lines += fmt::format("complete -c drover -n '__drover_at {}'{} -d {}\n", command.path, what,
                         fish_word(help));
  };
  for (const auto& below : command.commands) add(" -a " + below.name(), below.help);
  for (const auto& option : command.options) {
    std::string what;
    if (!option.is_positional())
      what = " -l " + option.name.substr(2) + (option.value.empty() ? "" : " -r");
    if (option.takes_file()) {
      what += " -F";
    } else if (option.takes_folder()) {
      what += " -f -a '(__fish_complete_directories)'";
    } else {
      what += " -f -a " + fish_word(choices_of(option));
    }
    add(what, option.help);
  }
  return lines;
}

}  // namespace

std::string completions(const Usage& program, const std::string& shell) {
  std::vector<std::string> paths;
  std::string cases;
  program.walk([&](const Usage& command) {
    paths.push_back(shell_word(command.path));
    cases += shell == "zsh" ? zsh_case(command) : fish_case(command);
  });
  const auto filled = [&](std::string_view script, std::string_view separator) {
    return fmt::format(fmt::runtime(script),
                       fmt::arg("paths", fmt::to_string(fmt::join(paths, separator))),
                       fmt::arg("cases", cases));
  };
  if (shell == "zsh") return filled(zsh_script, "|");
  if (shell == "fish") return filled(fish_script, " ");
  cases = bash_cases(program);
  return filled(bash_script, "|");
}

}  // namespace drover::cli
