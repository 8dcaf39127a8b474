#include <drover/actors/gate.hpp>
#include <drover/actors/tool_runs.hpp>
#include <drover/codex/receipt_ledger.hpp>
#include <drover/codex/server_requests.hpp>
#include <drover/history/lookup.hpp>
#include <drover/messages/schema.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

using Submission = codex::ReceiptLedger::Submission;

/// The relay's calls that have outrun Codex's word of them.
constexpr std::size_t max_early_calls = 256;

ToolAnswer unavailable() { return {false, "This tool is not available here."}; }

/// Takes a session's host tools through the gate, runs them, and gives each call one `tool.call`,
/// `tool.result` and receipt.
class Receipts {
 public:
  Receipts(Self& self, SessionHandle session, const std::vector<Event>& approvals)
      : self_(self),
        session_(std::move(session)),
        gate_(self, session_, approvals),
        runs_(self, session_) {}

  caf::behavior make_behavior() {
    return {
        [this](const ToolRequested& requested) { on_requested(requested); },
        [this](RelayCalled& called) { on_relayed(std::move(called.call)); },
        [this](const AnswerTool& given) { on_answer(given); },
        [this](const AnswerApproval& given) {
          gate_.answer(given, self_.promise<AnswerApproval>());
        },
        [this](Consult& question) {
          gate_.consult(std::move(question), answering(self_.promise<Consult>()));
        },
        [this](Park) { return Result(gate_.detach()); },
        [this](const ToolEnded& ended) {
          settle(ledger_.confirm(JsonView(ended.item.text)));
          return Result(Done{});
        },
        [this](SettleTools request) { on_settle(request.ends_turn); },
    };
  }

 private:
  struct OpenCall {
    ToolRequested asked;
    std::function<void(ToolAnswer)> reply{};  ///< Null until the relay has the call too.
    bool at_gate = false;
    bool announced = false;
    std::optional<ToolAnswer> answer{};
    Timer deadline{};
    std::vector<Promise<ToolReceipt>> waiting{};
  };

  struct EarlyCall {
    io::RelayCall call;
    Timer deadline;
  };

  void on_requested(const ToolRequested& requested) {
    const auto& id = requested.call.id;
    std::function<void(ToolAnswer)> reply;
    if (requested.fenced) {
      reply = requested.fenced->reply;
    } else if (!requested.request_id.empty()) {
      reply = [this, request = requested.request_id,
               lease = requested.lease](const ToolAnswer& answer) {
        tell(session_->process, SendResponse{request, codex::tool_response(answer), lease});
      };
    }
    const auto choices = session_->choices.get();
    const bool offered =
        std::ranges::count(choices->given.tools, requested.call.name, &Tool::name) > 0;
    const auto limit = requested.fenced ? requested.fenced->output_limit
                                        : codex::tool_output_limit(choices->given);
    if (!offered || requested.turn.empty() || !ledger_.open(id, requested.call.name, limit)) {
      if (reply) reply(unavailable());
      return;
    }
    auto& open = open_[id] = {requested, std::move(reply)};
    if (open.reply) return begin(open);
    if (auto early = early_.extract(id)) on_relayed(std::move(early.mapped().call));
  }

  void on_relayed(io::RelayCall call) {
    const auto id = call.id;
    const auto open = open_.find(id);
    if (open != open_.end() && !open->second.reply && open->second.asked.call.name == call.tool) {
      open->second.reply = std::move(call.reply);
      return begin(open->second);
    }
    if (id.empty() || open != open_.end() || early_.contains(id) ||
        early_.size() >= max_early_calls)
      return call.reply(unavailable());
    early_[id] = {std::move(call), self_.after(timeouts().request, [this, id] {
                    early_.extract(id).mapped().call.reply(unavailable());
                  })};
  }

  void begin(OpenCall& open) {
    const auto choices = session_->choices.get();
    const auto& call = open.asked.call;
    const std::shared_ptr<const Tool> tool(
        choices, &*std::ranges::find(choices->given.tools, call.name, &Tool::name));
    const auto input =
        attempt([&] { return matching_schema(tool->input_schema, call.input.text, "the input"); });
    // The caller hears of its own tool only once it may run.
    if (!input.ok() || !tool->is_callers()) announce(open, false);
    if (!input.ok()) return static_cast<void>(submit(call.id, {false, input.error().message}));

    open.at_gate = true;
    Subject subject{{{}, "tool", call.id, call.input, call.name},
                    texts_in(call.input),
                    true,
                    tool->read_only,
                    tool->permission};
    gate_.consult({open.asked.turn, open.asked.agent, std::move(subject)},
                  [this, id = call.id, turn = open.asked.turn, tool](Result<Verdict> verdict) {
                    const auto entry = open_.find(id);
                    // A later turn may use the id again.
                    if (verdict.ok() && entry != open_.end() && entry->second.asked.turn == turn)
                      on_verdict(entry->second, tool, verdict.value());
                  });
  }

  void on_verdict(OpenCall& open, const std::shared_ptr<const Tool>& tool, const Verdict& verdict) {
    const auto id = open.asked.call.id;
    const bool allowed = verdict.decision == Decision::allow;
    open.at_gate = false;
    announce(open, allowed);
    if (!allowed) return static_cast<void>(submit(id, {false, refusal_text(verdict.by)}));
    open.deadline = self_.after(
        timeouts().tool, [this, id] { submit(id, {false, "The tool gave no answer in time."}); });
    if (tool->is_callers()) return;
    if (!open.asked.fenced) return start(open, tool);
    // After a crash, only the journal can tell that a fenced call may have run.
    self_.ask(session_->stream, Flush{}, [this, id, tool](const Result<Done>& stored) {
      const auto entry = open_.find(id);
      if (stored.ok() && entry != open_.end() && !entry->second.answer) start(entry->second, tool);
    });
  }

  void start(const OpenCall& open, const std::shared_ptr<const Tool>& tool) {
    runs_.start(open.asked.call, tool, [this, id = open.asked.call.id](ToolAnswer answer) {
      if (answer.output.size() > max_tool_output_bytes) answer = {false, too_long().message};
      submit(id, answer);
    });
  }

  void announce(OpenCall& open, bool for_caller) {
    if (std::exchange(open.announced, true)) return;
    open.asked.call.host = for_caller;
    publish(*session_, open.asked.turn, open.asked.call, open.asked.agent);
  }

  Submission submit(const std::string& id, const ToolAnswer& answer) {
    const auto submission = ledger_.submit(id, answer);
    if (submission != Submission::send) return submission;
    auto& open = open_.at(id);
    open.answer = answer;
    open.reply(answer);
    runs_.stop(id);
    if (open.asked.fenced) {
      // It goes out with the next prompt, which has its own deadline.
      open.deadline = {};
      return submission;
    }
    // An answer that may or may not have been applied is never sent again.
    open.deadline = self_.after(timeouts().request, [this, id] {
      tell(session_->process, DropLease{{ErrorCode::delivery_unknown,
                                         fmt::format("Codex did not confirm tool call {}", id)}});
    });
    return submission;
  }

  void on_answer(const AnswerTool& given) {
    const auto& [session, id, answer] = given;
    auto promise = self_.promise<AnswerTool>();
    if (answer.output.size() > max_tool_output_bytes) return promise.deliver(too_long());
    const auto open = open_.find(id);
    const auto submission = open != open_.end() && !open->second.asked.call.host
                                ? Submission::unknown_call
                                : submit(id, answer);
    if (submission == Submission::unknown_call) {
      auto repeat = given;
      session_->choices.get()->secrets.redact(repeat.answer.output);
      answer_from_journal(self_, *session_, std::move(promise),
                          [key = session_->key, repeat = std::move(repeat)](io::Store& store) {
                            return history::earlier_receipt(store, key, repeat);
                          });
    } else if (submission == Submission::conflict) {
      promise.deliver(history::another_answer(id));
    } else if (const auto receipt = ledger_.receipt(id)) {
      answer_once_stored(self_, *session_, std::move(promise), *receipt);
    } else if (open->second.asked.fenced && !all_answered()) {
      // The receipt needs the round's other answers, which this caller may have yet to give.
      promise.deliver(ToolReceipt{id, ReceiptStatus::unknown});
    } else {
      open->second.waiting.push_back(std::move(promise));
    }
  }

  bool all_answered() const {
    return std::ranges::all_of(open_, [](const auto& x) { return x.second.answer.has_value(); });
  }

  void on_settle(bool ends_turn) {
    ends_turn ? gate_.end_turn() : static_cast<void>(gate_.detach());
    while (!open_.empty()) settle(ledger_.abandon(open_.begin()->first));
    for (auto& entry : std::exchange(early_, {})) entry.second.call.reply(unavailable());
    runs_.await_ends([this, answer = answering(self_.promise<SettleTools>())] {
      gate_.await_decisions([answer] { answer(Done{}); });
    });
  }

  void settle(const std::optional<ToolReceipt>& receipt) {
    if (!receipt) return;
    auto entry = open_.extract(receipt->id);
    auto& open = entry.mapped();
    runs_.stop(receipt->id);
    auto answer = open.answer
                      ? std::move(*open.answer)
                      : ToolAnswer{false, std::string(open.at_gate ? not_run : unknown_outcome)};
    if (!open.answer && open.reply) open.reply(answer);
    announce(open, false);
    const auto& asked = open.asked;
    tell(session_->stream, Publish{{{ToolResult{receipt->id, answer.ok, std::move(answer.output)},
                                     asked.turn, asked.agent},
                                    {*receipt, asked.turn, asked.agent}}});
    for (auto& promise : open.waiting)
      answer_once_stored(self_, *session_, std::move(promise), *receipt);
  }

  static Error too_long() {
    return {ErrorCode::limit_exceeded,
            fmt::format("a tool's result may have {} bytes", max_tool_output_bytes)};
  }

  const Timeouts& timeouts() const { return session_->services.settings.timeouts; }

  Self& self_;
  SessionHandle session_;
  Gate gate_;
  ToolRuns runs_;
  codex::ReceiptLedger ledger_;
  std::map<std::string, OpenCall> open_;
  std::map<std::string, EarlyCall> early_;
};

}  // namespace

caf::actor spawn_receipts(caf::actor_system& system, SessionHandle session,
                          std::vector<Event> approvals) {
  return spawn<Receipts>(system, std::move(session), std::move(approvals));
}

}  // namespace drover
