#include <drover/actors/protocol.hpp>
#include <drover/codex/receipt_ledger.hpp>
#include <drover/codex/server_requests.hpp>
#include <drover/messages/schema.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

using Submission = codex::ReceiptLedger::Submission;

/// Runs a session's host tools, and gives each call one `tool.call`, `tool.result` and receipt.
class Receipts {
 public:
  Receipts(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  caf::behavior make_behavior() {
    return {
        [this](const ToolRequested& requested) { on_requested(requested); },
        [this](const AnswerTool& given) { on_answer(given.call, given.answer); },
        [this](const ToolEnded& ended) {
          settle(ledger_.confirm(JsonView(ended.item.text)));
          return Result(Done{});
        },
        [this](SettleTools) {
          while (!open_.empty()) settle(ledger_.abandon(open_.begin()->first));
          return Result(Done{});
        },
    };
  }

 private:
  struct OpenCall {
    TurnId turn;
    std::string request_id;
    codex::Lease lease{};
    std::optional<ToolAnswer> answer{};
    Timer deadline{};
    std::vector<Promise<ToolReceipt>> waiting{};
  };

  void on_requested(const ToolRequested& requested) {
    const JsonView params(requested.request.body.text);
    const ToolCall call{params["callId"].text(), params["tool"].text(), params["arguments"].copy()};
    const auto choices = session_->choices.get();
    const auto& tools = choices->given.tools;
    const auto tool = std::ranges::find(tools, call.name, &Tool::name);
    if (tool == tools.end() ||
        !ledger_.open(call.id, call.name, codex::tool_output_limit(choices->given))) {
      return tell(session_->process,
                  SendResponse{requested.request.id, codex::answer(codex::tool_call_method),
                               requested.lease});
    }
    auto& open = open_[call.id] = {requested.turn, requested.request.id, requested.lease};
    open.deadline = self_.after(timeouts().tool, [this, id = call.id] {
      submit(id, {false, "The tool gave no answer in time."});
    });

    auto input =
        attempt([&] { return matching_schema(tool->input_schema, call.input.text, "the input"); });
    publish(*session_, open.turn,
            ToolCall{call.id, call.name, call.input, input.ok() && !tool->function});
    if (!input.ok()) {
      submit(call.id, {false, input.error().message});
    } else if (tool->function) {
      run({choices, &*tool}, call, open.turn);
    }
  }

  void run(std::shared_ptr<const Tool> tool, const ToolCall& call, const TurnId& turn) {
    self_.offload(
        session_->services.user_code,
        [tool = std::move(tool), input = call.input] { return tool->function(input); },
        [this, id = call.id, turn](Result<std::string> output) {
          // A later turn may use the id again.
          const auto open = open_.find(id);
          if (open == open_.end() || open->second.turn != turn) return;
          submit(id, {output.ok(), output.ok() ? output.value() : output.error().message});
        });
  }

  Submission submit(const std::string& id, const ToolAnswer& answer) {
    const auto submission = ledger_.submit(id, answer);
    if (submission != Submission::send) return submission;
    auto& open = open_.at(id);
    open.answer = answer;
    tell(session_->process,
         SendResponse{open.request_id, codex::tool_response(answer), open.lease});
    // An answer that may or may not have been applied is never sent again.
    open.deadline = self_.after(timeouts().request, [this, id] {
      tell(session_->process, DropLease{{ErrorCode::delivery_unknown,
                                         fmt::format("Codex did not confirm tool call {}", id)}});
    });
    return submission;
  }

  void on_answer(const std::string& id, const ToolAnswer& answer) {
    auto promise = self_.promise<AnswerTool>();
    const auto submission = submit(id, answer);
    if (submission == Submission::unknown_call) {
      promise.deliver(Error{ErrorCode::not_found, fmt::format("there is no tool call `{}`", id)});
    } else if (submission == Submission::conflict) {
      promise.deliver(Error{ErrorCode::conflict, fmt::format("`{}` has another answer", id)});
    } else if (const auto receipt = ledger_.receipt(id)) {
      promise.deliver(*receipt);
    } else {
      open_.at(id).waiting.push_back(std::move(promise));
    }
  }

  void settle(const std::optional<ToolReceipt>& receipt) {
    if (!receipt) return;
    auto entry = open_.extract(receipt->id);
    auto& open = entry.mapped();
    auto answer = open.answer.value_or(ToolAnswer{false, std::string(unknown_outcome)});
    if (!open.answer) {
      tell(session_->process,
           SendResponse{open.request_id, codex::tool_response(answer), open.lease});
    }
    publish(*session_, open.turn, ToolResult{receipt->id, answer.ok, std::move(answer.output)});
    publish(*session_, open.turn, *receipt);
    for (auto& promise : open.waiting) promise.deliver(*receipt);
  }

  const Timeouts& timeouts() const { return session_->services.settings.timeouts; }

  Self& self_;
  SessionHandle session_;
  codex::ReceiptLedger ledger_;
  std::map<std::string, OpenCall> open_;
};

}  // namespace

caf::actor spawn_receipts(caf::actor_system& system, SessionHandle session) {
  return spawn<Receipts>(system, std::move(session));
}

}  // namespace drover
