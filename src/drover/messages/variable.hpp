#pragma once

#include <drover/messages/text.hpp>

#include <cstdlib>

namespace drover {

/// One of this process's own variables, trimmed; empty if it is not set.
inline std::string variable(const std::string& name) {
  const char* value = secure_getenv(name.c_str());
  return std::string(trim(value != nullptr ? value : ""));
}

}  // namespace drover
