#pragma once

#include <string>
#include <vector>

namespace drover {

/// A model that Codex knows.
struct Model {
  std::string name;
  std::int64_t context_window = 0;
  std::vector<std::string> efforts;
  bool has_verbosity = false;
  bool code_mode = false;  ///< It calls tools from scripts, unless that is turned off.
  bool hidden = false;     ///< Codex does not offer it.
};

}  // namespace drover
