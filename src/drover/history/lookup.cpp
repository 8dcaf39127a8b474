#include <drover/codex/requests.hpp>
#include <drover/history/lookup.hpp>

#include <fmt/core.h>

namespace drover::history {
namespace {

Error no_such_call(const std::string& call) {
  return {ErrorCode::not_found, fmt::format("no tool call `{}` waits for an answer", call)};
}

/// The last event of type `T` that has this id.
template <class T>
std::optional<T> last(io::Store& store, io::SessionKey session, const std::string& id) {
  std::optional<T> found;
  store.scan(session, 0, T::type, [&](const Event& event) {
    if (event.as<T>()->id == id) found = *event.as<T>();
    return true;
  });
  return found;
}

}  // namespace

TurnReport report_turn(io::Store& store, const DescribeTurn& request) {
  const auto key = store.key_of(request.session);
  TurnReport report{store.turn(key, request.turn)};
  const auto work = codex::parse_work(store.prompt(key, request.turn));
  for (const auto& item : JsonView(work.input.text).items()) report.prompt += item["text"].text();
  if (!report.info.status) return report;
  store.scan(key, std::max(report.info.seq, report.info.started), TurnFinished::type,
             [&](Event event) {
               if (event.turn == request.turn) report.finished = std::move(event);
               return !report.finished;
             });
  return report;
}

TurnAccepted earlier_turn(io::Store& store, io::SessionKey session, const TurnId& turn,
                          const RawJson& prompt) {
  const auto first = store.turn(session, turn);
  if (!same_json(store.prompt(session, turn), prompt))
    throw Failure(ErrorCode::conflict, fmt::format("`{}` is the id of another turn", turn.value));
  return {first.id, first.seq, true};
}

ToolReceipt earlier_receipt(io::Store& store, io::SessionKey session, const AnswerTool& repeat) {
  const auto call = last<ToolCall>(store, session, repeat.call);
  if (!call || !call->host) throw Failure(no_such_call(repeat.call));
  const auto result = last<ToolResult>(store, session, repeat.call);
  const auto receipt = last<ToolReceipt>(store, session, repeat.call);
  if (!result || !receipt) throw Failure(no_such_call(repeat.call));
  if (result->output != unknown_outcome && ToolAnswer{result->ok, result->output} != repeat.answer)
    throw Failure(another_answer(repeat.call));
  return *receipt;
}

Done earlier_decision(io::Store& store, io::SessionKey session, const AnswerApproval& repeat) {
  const auto request = last<ApprovalRequested>(store, session, repeat.approval);
  const auto resolved = last<ApprovalResolved>(store, session, repeat.approval);
  if (!request || !request->asks || !resolved)
    throw Failure(ErrorCode::not_found, fmt::format("no approval `{}` is open", repeat.approval));
  if (resolved->decision != repeat.decision) throw Failure(another_answer(repeat.approval));
  return {};
}

Error another_answer(const std::string& id) {
  return {ErrorCode::conflict, fmt::format("`{}` has another answer", id)};
}

}  // namespace drover::history
