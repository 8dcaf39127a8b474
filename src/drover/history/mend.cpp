#include <drover/codex/fence.hpp>
#include <drover/history/mend.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace drover::history {
namespace {

/// Removes one `key`, and tells whether there was one.
bool take(std::multiset<std::string>& set, const std::string& key) {
  const auto found = set.find(key);
  if (found == set.end()) return false;
  set.erase(found);
  return true;
}

struct Held {
  explicit Held(const codex::Items& items) {
    for (const auto& raw : items) add(JsonView(raw.text));
  }

  void add(const JsonView& item) {
    const auto type = item["type"].text();
    const auto call = item["call_id"].text();
    if (codex::is_prompt(item)) {
      const auto text = codex::message_text(item);
      prompts.insert(text);
      for (auto& id : codex::answered_calls(text)) calls.insert(std::move(id));
    } else if (item["role"].text() == "assistant") {
      const auto text = codex::message_text(item);
      texts.insert(text);
      if (auto split = codex::split_fences(text); !split.fences.empty())
        texts.insert(std::move(split.shown));
    } else if (type == "web_search_call") {
      calls.insert(item["id"].text());
    } else if (type == "function_call" || type == "custom_tool_call") {
      calls.insert(call);
      unanswered.push_back(item);
      runs_code |= item["name"].text() == "exec";
    } else if (type.ends_with("_call_output")) {
      std::erase_if(unanswered,
                    [&](const JsonView& open) { return open["call_id"].text() == call; });
    }
  }

  std::multiset<std::string> prompts;
  std::multiset<std::string> texts;
  std::multiset<std::string> calls;
  std::vector<JsonView> unanswered;
  bool runs_code = false;  ///< In code mode, the calls that have events are inside a held one.
};

std::string text_of(const ChatMessage& message) {
  const auto* text =
      message.content.empty() ? nullptr : std::get_if<TextPart>(&message.content.back());
  return text != nullptr ? text->text : std::string();
}

ToolResult cut_off(const std::string& id) { return {id, false, std::string(unknown_outcome)}; }

/// Gives each call that was open a result, and its receipt if it is a host tool's.
void settle_calls(const Account& account, const std::set<std::string>& host_tools,
                  std::vector<Event::Body>& events, std::vector<std::string>& unknown) {
  for (const auto& deed : account.deeds) {
    const auto* called = std::get_if<Called>(&deed);
    if (called == nullptr) continue;
    const auto& id = called->call.id;
    if (!called->result)
      events.emplace_back(called->waits ? ToolResult{id, false, std::string(not_run)}
                                        : cut_off(id));
    if (!called->has_receipt && host_tools.contains(called->call.name))
      events.emplace_back(
          ToolReceipt{id, called->waits ? ReceiptStatus::withdrawn : ReceiptStatus::unknown});
    if (called->result && called->result->output != unknown_outcome) continue;
    if (!account.reported_calls.contains(id)) unknown.push_back(id);
  }
}

std::optional<std::string> final_answer(const codex::Items& items, bool step_is_over) {
  if (items.empty()) return std::nullopt;
  const JsonView last(items.back().text);
  const auto phase = last["phase"].text();
  if (last["role"].text() != "assistant" || phase == "commentary") return std::nullopt;
  if (!step_is_over && phase != "final_answer") return std::nullopt;
  return codex::message_text(last);
}

bool ends_with_text(const Account& account, const std::string& text) {
  const auto* said = account.deeds.empty() ? nullptr : std::get_if<Said>(&account.deeds.back());
  return said != nullptr && said->text == text;
}

}  // namespace

Mending mend(const codex::Items& held_items, const Account& account) {
  Held held(held_items);
  Mending mending;
  std::map<std::string, const Called*> calls;
  std::size_t last_step = 0;
  for (const auto& deed : account.deeds) {
    if (const auto* called = std::get_if<Called>(&deed)) {
      calls[called->call.id] = called;
      last_step = called->step;
    }
  }

  mending.answered = {held.calls.begin(), held.calls.end()};
  bool code_was_cut = false;
  for (const auto& call : held.unanswered) {
    const auto id = call["call_id"].text();
    mending.answered.erase(id);
    const auto known = calls.find(id);
    if (known == calls.end()) mending.unknown_calls.push_back(id);
    code_was_cut |= known == calls.end();
    mending.missing.push_back(codex::output_for(
        call, known == calls.end() ? cut_off(id) : known->second->result.value_or(cut_off(id))));
  }

  for (const auto& deed : account.deeds) {
    if (const auto* asked = std::get_if<Asked>(&deed)) {
      if (!take(held.prompts, text_of(asked->message)))
        codex::append_items(asked->message, mending.missing);
    } else if (const auto* said = std::get_if<Said>(&deed)) {
      if (take(held.texts, said->text)) continue;
      if (said->whole) {
        codex::append_items({Role::assistant, {TextPart{said->text}}}, mending.missing);
      } else {
        mending.abandoned.push_back(said->id);
      }
    } else {
      const auto& [call, step, result, has_receipt, waits] = std::get<Called>(deed);
      const bool in_code = held.runs_code && !codex::is_fence_id(call.id);
      if (take(held.calls, call.id) || (in_code && (!code_was_cut || step != last_step))) continue;
      codex::append_items({Role::assistant, {call, result.value_or(cut_off(call.id))}},
                          mending.missing);
    }
  }
  return mending;
}

bool ends_with_fence(const codex::Items& items) {
  if (items.empty()) return false;
  const JsonView last(items.back().text);
  return last["role"].text() == "assistant" &&
         !codex::split_fences(codex::message_text(last)).fences.empty();
}

std::vector<Event::Body> loose_ends(const Account& account,
                                    const std::set<std::string>& host_tools) {
  std::vector<Event::Body> events;
  std::vector<std::string> unknown;
  settle_calls(account, host_tools, events, unknown);
  for (const auto& open : account.open_approvals)
    events.emplace_back(ApprovalResolved{open.first, Decision::deny, "turn"});
  for (const auto& input : account.inputs) {
    if (!input.status || input.status == InputStatus::accepted)
      events.emplace_back(InputReceipt{input.id});
  }
  return events;
}

Resumption resume_turn(const codex::Items& held, Account account, bool ended,
                       const std::set<std::string>& host_tools, bool fences) {
  Resumption resumption;
  auto& next = resumption.continuation;
  next = {.usage = account.usage, .recoveries = account.recoveries, .text_ids = account.text_ids};
  const bool was_said_last =
      !account.deeds.empty() && std::holds_alternative<Said>(account.deeds.back());
  const bool step_is_over = ended || (was_said_last && !account.step_open);

  // The thread is known to lack an input that is missing, so adding it repeats nothing.
  std::vector<Event::Body> applied;
  for (const auto& input : account.inputs) {
    if (input.status && input.status != InputStatus::accepted) continue;
    account.deeds.emplace_back(Asked{codex::user_message(JsonView(input.input.text))});
    applied.emplace_back(InputReceipt{input.id, InputStatus::applied});
  }

  auto mending = mend(held, account);
  Notice notice{account.is_paused ? "resumed" : "recovered",
                "The turn goes on from its finished steps."};
  notice.abandoned = account.open_reasoning;
  std::ranges::move(mending.abandoned, std::back_inserter(notice.abandoned));
  settle_calls(account, host_tools, next.events, notice.calls);
  std::ranges::move(mending.unknown_calls, std::back_inserter(notice.calls));
  if (!notice.calls.empty()) {
    notice.message +=
        fmt::format(" These calls have an unknown outcome: {}.", fmt::join(notice.calls, ", "));
  }
  // Their output says that they still run.
  auto in_background = notice.calls;
  std::erase_if(in_background, [&](const auto& call) { return !mending.answered.contains(call); });
  Notice resumed{"resumed", "The turn goes on with the decision on its approval."};
  for (const auto& deed : account.deeds) {
    const auto* called = std::get_if<Called>(&deed);
    const bool was_held = called != nullptr && called->result && called->result->output == not_run;
    if (was_held && !account.reported_calls.contains(called->call.id))
      resumed.calls.push_back(called->call.id);
  }
  const bool was_parked = !resumed.calls.empty();
  if (!was_parked || !notice.calls.empty() || !notice.abandoned.empty())
    next.events.emplace_back(std::move(notice));
  if (was_parked) {
    next.events.emplace_back(std::move(resumed));
    mending.missing.push_back(codex::developer_item(call_again));
  }
  std::ranges::move(applied, std::back_inserter(next.events));

  if (account.is_compaction) {
    next.answer = codex::last_summary(held);
    next.from_prompt = true;
    return resumption;
  }
  next.from_prompt = held.empty() && mending.missing.size() == 1 && !account.has_lost_worker;
  if (next.from_prompt) return resumption;
  resumption.missing = std::move(mending.missing);
  // Events hide fences, so only Codex's own record can show that a text called no tool.
  if (!fences || (resumption.missing.empty() && !ends_with_fence(held)))
    next.answer =
        final_answer(resumption.missing.empty() ? held : resumption.missing, step_is_over);
  if (fences && !next.answer && !was_parked) {
    resumption.missing.push_back(codex::developer_item(
        "A tool_call block that has no result by now was not run. Write it again if you need it."));
  }
  if (next.answer && !ends_with_text(account, *next.answer)) {
    next.events.emplace_back(
        TextDelta{fmt::format("recovered#{}", account.recoveries + 1), *next.answer});
  }
  // Codex aborts its turns when it sees Drover die, and tells the model that someone meant it.
  if (!was_parked && !held.empty() && codex::marks_abort(JsonView(held.back().text))) {
    resumption.missing.push_back(codex::developer_item(
        "Nobody has interrupted you: a process was restarted. Go on with the task."));
  }
  if (account.has_lost_worker && !next.answer) {
    resumption.missing.push_back(codex::developer_item(
        "The machine that you ran on was lost, and with it the record of your last steps. You may "
        "have done more than is shown here, so check before you repeat anything that has "
        "effects."));
  }
  if (!in_background.empty()) {
    resumption.missing.push_back(codex::developer_item(fmt::format(
        "The background commands of these calls were cut off, and their outcome is unknown: {}.",
        fmt::join(in_background, ", "))));
  }
  return resumption;
}

}  // namespace drover::history
