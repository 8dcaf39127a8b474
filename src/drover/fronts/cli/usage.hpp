#pragma once

// The command line as plain data, from which its manual page and completions are written.

#include <string>
#include <vector>

namespace drover::cli {

struct Usage {
  struct Option {
    std::string name;   ///< With its dashes; a positional argument has none.
    std::string value;  ///< Such as FILE or N. Empty for a flag.
    std::string help;
    std::vector<std::string> choices{};
    std::string preset{};
    bool required = false;
    bool common = false;  ///< Every command has it.

    bool is_positional() const { return !name.starts_with('-'); }
    bool takes_folder() const { return value == "DIR"; }
    bool takes_file() const { return value == "FILE" || value == "PATH"; }
  };

  std::string path;  ///< Such as "drover sessions list".
  std::string help;
  std::vector<Option> options{};
  std::vector<Usage> commands{};

  std::string name() const { return path.substr(path.rfind(' ') + 1); }

  /// Calls `visit` with this and every command below it.
  template <class Visit>
  void walk(const Visit& visit) const {
    visit(*this);
    for (const auto& command : commands) command.walk(visit);
  }
};

/// In roff, for section 1.
std::string manual_page(const Usage& program);

/// `shell` is bash, zsh or fish.
std::string completions(const Usage& program, const std::string& shell);

}  // namespace drover::cli
