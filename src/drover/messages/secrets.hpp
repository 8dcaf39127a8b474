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

  /// Replaces each secret in plain text or in JSON, from byte `from` on. Tells whether there was
  /// one.
  bool redact(std::string& text, std::size_t from = 0) const;

  /// The length of the longest end of `text` that a secret begins with.
  std::size_t begun_in(std::string_view text) const;

 private:
  std::vector<std::string> spellings_;
};

/// Redacts one text that comes in pieces. It holds back only what is very likely a secret's
/// beginning, so up to five characters of one get through.
class PieceRedactor {
 public:
  /// Gives what may be shown now.
  std::string feed(const Secrets& secrets, std::string_view piece);

  std::string flush() { return std::exchange(begun_, {}).substr(std::exchange(shown_, 0)); }
  bool is_idle() const { return begun_.empty(); }

 private:
  std::string begun_;
  std::size_t shown_ = 0;  ///< Of `begun_`.
};

}  // namespace drover
