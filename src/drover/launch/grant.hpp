#pragma once

// When Codex 0.177 asks about every command, it asks about one that leaves the sandbox in the same
// words, unless the model has given a reason. So there, the sandbox shim lets a command leave only
// if it can remove a grant: a file that Drover makes when an escalation is allowed.

#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace drover::launch {

/// In a command's environment: the folder of the grants, if it needs one.
inline constexpr const char* grants_variable = "DROVER_GRANTS";

/// For the last argument of a command in `thread`. It ends with a null character.
inline std::array<char, 24> grant_name(std::string_view thread, std::string_view script) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a: the shim links no library.
  for (const auto text : {thread, script}) {
    for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  }
  std::array<char, 24> name{};
  std::to_chars(name.begin(), name.end() - 1, hash, 16);
  return name;
}

}  // namespace drover::launch
