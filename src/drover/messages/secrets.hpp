#pragma once

#include <drover/messages/error.hpp>

#include <string>
#include <vector>

namespace drover {

/// Keys that must not be stored or shown, even when an endpoint or a command repeats one.
class Secrets {
 public:
  /// Ignores what could be ordinary text: under 8 characters, or one plain word or number.
  void add(std::string_view secret);

  /// Replaces each secret in plain text or in JSON. Tells whether there was one.
  bool redact(std::string& text) const;

 private:
  std::vector<std::string> spellings_;
};

}  // namespace drover
