#pragma once

#include <drover/messages/event.hpp>
#include <drover/messages/settings.hpp>

#include <map>

namespace drover::codex {

/// The life of each host tool call: asked, answered once, then settled. Writing an answer is not
/// applying it: only Codex's completed item with the same content is.
class ReceiptLedger {
 public:
  enum class Submission : std::uint8_t { send, repeated, conflict, too_late, unknown_call };

  /// False if a call with this id is still open. `output_limit` is the length in bytes past which
  /// Codex cuts its result for the model.
  bool open(const std::string& call, std::string tool, std::size_t output_limit);

  Submission submit(const std::string& call, const ToolAnswer& answer);

  /// Settles an open call by Codex's completed item.
  std::optional<ToolReceipt> confirm(const JsonView& item);

  /// Settles an open call with no word from Codex.
  std::optional<ToolReceipt> abandon(const std::string& call);

  std::optional<ToolReceipt> receipt(const std::string& call) const;

 private:
  struct Entry {
    std::string tool;
    std::size_t output_limit = 0;
    std::optional<std::string> answer{};  ///< A fingerprint.
    std::size_t size = 0;
    std::string head{};  ///< Of a long answer, as JSON spells it.
    std::optional<ReceiptStatus> status{};
  };

  Entry* find_open(const std::string& call);

  std::map<std::string, Entry> entries_;
};

}  // namespace drover::codex
