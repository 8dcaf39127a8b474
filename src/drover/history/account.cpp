#include <drover/codex/history_items.hpp>
#include <drover/codex/requests.hpp>
#include <drover/history/account.hpp>
#include <drover/messages/cluster_commands.hpp>

#include <algorithm>
#include <ranges>

namespace drover::history {
namespace {

Account open_account(io::Store& store, io::SessionKey session, const TurnId& turn) {
  const auto work = codex::parse_work(store.prompt(session, turn));
  Account account{.inputs = store.inputs(session, turn), .is_compaction = work.compaction};
  if (!work.compaction)
    account.deeds.emplace_back(Asked{codex::user_message(JsonView(work.input.text))});
  return account;
}

void end_text(Account& account) {
  account.open_reasoning.clear();
  if (account.deeds.empty()) return;
  if (auto* said = std::get_if<Said>(&account.deeds.back())) said->whole = true;
}

void add_text(Account& account, const TextDelta& delta) {
  account.step_open = true;
  auto* said = account.deeds.empty() ? nullptr : std::get_if<Said>(&account.deeds.back());
  if (said != nullptr && said->id == delta.id) return static_cast<void>(said->text += delta.text);
  end_text(account);
  account.deeds.emplace_back(Said{delta.id, delta.text});
  account.text_ids.push_back(delta.id);
}

void add_reasoning(Account& account, const ReasoningDelta& delta) {
  account.step_open = true;
  if (!account.open_reasoning.empty() && account.open_reasoning.front() == delta.id) return;
  end_text(account);
  account.open_reasoning = {delta.id};
  account.text_ids.push_back(delta.id);
}

void add_notice(Account& account, const Notice& notice) {
  account.recoveries += notice.kind == "recovered" ? 1 : 0;
  if (notice.kind == worker_lost) account.has_lost_worker = true;
  if (notice.kind == "recovered" || notice.kind == "resumed") account.has_lost_worker = false;
  if (notice.kind == "paused") account.is_paused = true;
  account.reported_calls.insert(notice.calls.begin(), notice.calls.end());
  if (notice.abandoned.empty()) return;
  account.open_reasoning.clear();
  std::erase_if(account.deeds, [&](const auto& deed) {
    const auto* said = std::get_if<Said>(&deed);
    return said != nullptr && std::ranges::count(notice.abandoned, said->id) > 0;
  });
}

/// Each step is an assistant's message, and a tool message with its results.
void append_messages(const Account& account, Transcript& transcript) {
  ChatMessage said{Role::assistant};
  ChatMessage results{Role::tool};
  std::size_t step = 0;
  const auto end_step = [&] {
    for (auto* message : {&said, &results}) {
      if (!message->content.empty())
        transcript.push_back({message->role, std::exchange(message->content, {})});
    }
  };
  for (const auto& deed : account.deeds) {
    if (const auto* called = std::get_if<Called>(&deed)) {
      if (std::exchange(step, called->step) != called->step && !results.content.empty()) end_step();
      said.content.emplace_back(called->call);
      results.content.emplace_back(called->result.value_or(
          ToolResult{called->call.id, false, std::string(unknown_outcome)}));
    } else if (const auto* text = std::get_if<Said>(&deed)) {
      if (!results.content.empty()) end_step();
      said.content.emplace_back(TextPart{text->text});
    } else {
      end_step();
      transcript.push_back(std::get<Asked>(deed).message);
    }
  }
  end_step();
}

}  // namespace

Called* Account::find_call(const std::string& id) {
  for (auto& deed : deeds | std::views::reverse) {
    auto* called = std::get_if<Called>(&deed);
    if (called != nullptr && called->call.id == id) return called;
  }
  return nullptr;
}

void Account::add(const Event& event) {
  if (event.as<Notice>() == nullptr && event.as<Native>() == nullptr) is_paused = false;
  if (const auto* delta = event.as<TextDelta>()) {
    add_text(*this, *delta);
  } else if (const auto* reasoning = event.as<ReasoningDelta>()) {
    add_reasoning(*this, *reasoning);
  } else if (const auto* call = event.as<ToolCall>()) {
    end_text(*this);
    step_open = true;
    deeds.emplace_back(Called{*call, steps});
  } else if (const auto* result = event.as<ToolResult>()) {
    if (auto* called = find_call(result->id)) called->result = *result;
  } else if (const auto* receipt = event.as<ToolReceipt>()) {
    if (auto* called = find_call(receipt->id)) called->has_receipt = true;
  } else if (const auto* request = event.as<ApprovalRequested>();
             request != nullptr && request->asks) {
    open_approvals[request->id] = request->call;
    if (auto* called = find_call(request->call)) called->waits = true;
  } else if (const auto* decided = event.as<ApprovalResolved>()) {
    const auto open = open_approvals.extract(decided->id);
    if (auto* called = open ? find_call(open.mapped()) : nullptr) called->waits = false;
  } else if (const auto* step = event.as<StepFinished>()) {
    if (step->usage) end_text(*this);
    add_usage(usage, step->usage);
    ++steps;
    step_open = false;
  } else if (const auto* input = event.as<InputReceipt>()) {
    const auto stored = std::ranges::find(inputs, input->id, &io::StoredInput::id);
    if (stored == inputs.end() || input->status != InputStatus::applied) return;
    end_text(*this);
    deeds.emplace_back(Asked{codex::user_message(JsonView(stored->input.text))});
  } else if (const auto* notice = event.as<Notice>()) {
    add_notice(*this, *notice);
  } else if (const auto* finished = event.as<TurnFinished>()) {
    if (finished->status == TurnStatus::completed) end_text(*this);
  }
}

Account read_account(io::Store& store, io::SessionKey session, const TurnInfo& turn) {
  auto account = open_account(store, session, turn.id);
  store.scan(session, turn.started, [&](const Event& event) {
    if (event.turn != turn.id) return true;
    account.add(event);
    return event.as<TurnFinished>() == nullptr;
  });
  return account;
}

Transcript read_transcript(io::Store& store, io::SessionKey session, const TurnId& last) {
  std::set<TurnId> sent;
  for (const auto& attempt : store.attempts(session)) sent.insert(attempt.turn);
  std::vector<TurnId> order;
  std::map<TurnId, Account> accounts;
  for (const auto& turn : store.turns(session)) {
    if (sent.contains(turn.id))
      accounts.emplace(order.emplace_back(turn.id), open_account(store, session, turn.id));
    if (turn.id == last) break;
  }

  // A command that outlives its turn has its result outside of any.
  std::map<std::string, TurnId> callers;
  store.scan(session, 0, [&](const Event& event) {
    if (const auto* call = event.as<ToolCall>()) callers[call->id] = event.turn;
    const auto* result = event.as<ToolResult>();
    const auto account = accounts.find(result != nullptr ? callers[result->id] : event.turn);
    if (account != accounts.end()) account->second.add(event);
    return true;
  });

  Transcript transcript;
  for (const auto& message : store.messages(session))
    transcript.push_back(parse_transcript(message.text).at(0));
  for (const auto& turn : order) append_messages(accounts.at(turn), transcript);
  return transcript;
}

}  // namespace drover::history
