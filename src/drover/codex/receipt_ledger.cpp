#include <drover/codex/receipt_ledger.hpp>
#include <drover/messages/text.hpp>

namespace drover::codex {
namespace {

constexpr std::size_t max_mcp_echo = 1U << 20U;

std::string fingerprint(bool ok, std::string_view output) {
  return (ok ? "+" : "-") + digest(to_utf8(output));
}

}  // namespace

bool ReceiptLedger::open(const std::string& call, std::string tool, std::size_t output_limit) {
  if (find_open(call) != nullptr) return false;
  entries_[call] = {std::move(tool), output_limit};
  return true;
}

ReceiptLedger::Submission ReceiptLedger::submit(const std::string& call, const ToolAnswer& answer) {
  const auto found = entries_.find(call);
  if (found == entries_.end()) return Submission::unknown_call;
  auto& entry = found->second;
  auto given = fingerprint(answer.ok, answer.output);
  if (entry.answer) return entry.answer == given ? Submission::repeated : Submission::conflict;
  if (entry.status) return Submission::too_late;
  entry.answer = std::move(given);
  entry.size = answer.output.size();
  if (entry.size > max_mcp_echo / 2) {
    const auto head = json_string(answer.output.substr(0, 256)).text;
    entry.head = head.substr(1, 200);
  }
  return Submission::send;
}

std::optional<ToolReceipt> ReceiptLedger::confirm(const JsonView& item) {
  const auto call = item["id"].text();
  auto* entry = find_open(call);
  if (entry == nullptr || !entry->answer) return abandon(call);
  const bool is_mcp = item["type"].text() == "mcpToolCall";
  const auto content = (is_mcp ? item["result"]["content"] : item["contentItems"]).items();
  const bool ok = is_mcp ? item["status"].text() == "completed" : item["success"].is_true();
  const auto text = content.size() == 1 ? content[0]["text"].text() : std::string();
  // Codex echoes only the two ends of a long MCP result.
  const bool same_ends = is_mcp && entry->size > max_mcp_echo / 2 &&
                         text.size() > max_mcp_echo / 4 &&
                         entry->answer->starts_with(ok ? '+' : '-') && text.contains(entry->head);
  const bool same = item["tool"].text() == entry->tool && content.size() == 1 &&
                    (same_ends || fingerprint(ok, text) == entry->answer);
  entry->status = same ? ReceiptStatus::applied : ReceiptStatus::mismatched;
  return receipt(call);
}

std::optional<ToolReceipt> ReceiptLedger::abandon(const std::string& call) {
  auto* entry = find_open(call);
  if (entry == nullptr) return std::nullopt;
  entry->status = entry->answer ? ReceiptStatus::unknown : ReceiptStatus::withdrawn;
  return receipt(call);
}

std::optional<ToolReceipt> ReceiptLedger::receipt(const std::string& call) const {
  const auto found = entries_.find(call);
  if (found == entries_.end()) return std::nullopt;
  const auto& entry = found->second;
  if (!entry.status) return std::nullopt;
  return ToolReceipt{call, *entry.status,
                     entry.size > entry.output_limit && entry.status == ReceiptStatus::applied};
}

ReceiptLedger::Entry* ReceiptLedger::find_open(const std::string& call) {
  const auto found = entries_.find(call);
  return found == entries_.end() || found->second.status ? nullptr : &found->second;
}

}  // namespace drover::codex
