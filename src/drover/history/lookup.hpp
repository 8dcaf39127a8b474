#pragma once

// What the journal says of one turn, call or approval. Each throws `not_found` if it has no such
// thing.

#include <drover/io/store.hpp>

namespace drover::history {

TurnReport report_turn(io::Store& store, const DescribeTurn& request);

/// These answer a repeat that no actor remembers. They throw `conflict` if it
/// differs from the first.
TurnAccepted earlier_turn(io::Store& store, io::SessionKey session, const TurnId& turn,
                          const RawJson& prompt);
ToolReceipt earlier_receipt(io::Store& store, io::SessionKey session, const AnswerTool& repeat);
Done earlier_decision(io::Store& store, io::SessionKey session, const AnswerApproval& repeat);

Error another_answer(const std::string& id);

}  // namespace drover::history
