#include <drover/actors/gate.hpp>
#include <drover/history/lookup.hpp>
#include <drover/messages/text.hpp>

namespace drover {
namespace {

/// Before the id of the approval whose decision a repeated call has used.
constexpr std::string_view by_earlier = "approval:";

bool is_form(const ApprovalRequested& request) {
  return request.kind == "question" || request.kind == "elicitation";
}

bool same_call(const ApprovalRequested& first, const ApprovalRequested& second) {
  return first.name == second.name && first.escalation == second.escalation &&
         same_json(first.input, second.input);
}

Error call_is_gone() { return {ErrorCode::closed, "the call is gone"}; }

}  // namespace

Gate::Gate(Self& self, SessionHandle session, const std::vector<Event>& earlier)
    : self_(self), session_(std::move(session)) {
  replay(earlier);
}

void Gate::replay(const std::vector<Event>& events) {
  std::set<std::string> held;
  for (const auto& event : events) {
    if (const auto* request = event.as<ApprovalRequested>(); request != nullptr && request->asks) {
      entries_.push_back({*request, event.turn, event.agent});
    } else if (const auto* result = event.as<ToolResult>()) {
      held.insert(result->id);
    } else if (const auto* resolved = event.as<ApprovalResolved>()) {
      entries_.remove_if([&](const Entry& entry) {
        return resolved->by == std::string(by_earlier) + entry.request.id;
      });
      for (auto& entry : entries_) {
        if (entry.request.id != resolved->id) continue;
        entry.verdict = {resolved->decision, resolved->by};
      }
    }
  }
  entries_.remove_if(
      [&](const Entry& entry) { return entry.verdict && !held.contains(entry.request.call); });
}

void Gate::consult(Consult question, Then then) {
  const auto choices = session_->choices.get();
  auto& request = question.subject.request;
  const auto permission =
      is_form(request) ? Permission::ask : judge(question.subject, choices->given);
  if (!permission) return then(Verdict{Decision::allow, "policy"});

  Verdict verdict{permission == Permission::allow ? Decision::allow : Decision::deny,
                  permission == Permission::ask ? "nobody" : "policy"};
  if (permission == Permission::ask) {
    const auto earlier = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.verdict && same_call(entry.request, request);
    });
    if (earlier != entries_.end()) {
      verdict = {earlier->verdict->decision, std::string(by_earlier) + earlier->request.id};
      entries_.erase(earlier);
    } else {
      request.asks =
          !question.turn.empty() && (is_form(request) || answers_approvals(choices->given));
    }
  }
  // Codex's own ids start again with each process.
  request.id = "a-" + random_name();
  publish(*session_, question.turn, request, question.agent);
  const auto entry =
      entries_.insert(entries_.end(), {request, question.turn, question.agent, std::move(then)});
  request.asks ? remind() : resolve(entry, std::move(verdict));
}

void Gate::answer(const AnswerApproval& given, Promise<Done> promise) {
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& open) {
    return open.request.id == given.approval && !open.verdict;
  });
  if (entry != entries_.end()) {
    auto content = attempt([&] { return compact_json(given.content.text, "the answer"); });
    if (!content.ok() || !content.value().text.starts_with('{'))
      return promise.deliver(
          Error{ErrorCode::invalid_input, "an answer's content must be a JSON object"});
    resolve(entry, {given.decision, "user", content.value()});
    return answer_once_stored(self_, *session_, std::move(promise), Done{});
  }
  answer_from_journal(self_, *session_, std::move(promise),
                      [key = session_->key, given](io::Store& store) {
                        return history::earlier_decision(store, key, given);
                      });
}

/// No call runs before the journal holds its decision.
void Gate::resolve(std::list<Entry>::iterator entry, Verdict verdict) {
  publish(*session_, entry->turn, ApprovalResolved{entry->request.id, verdict.decision, verdict.by},
          entry->agent);

  if (entry->then) {
    self_.ask(session_->stream, Flush{},
              [then = std::move(entry->then), verdict](const Result<Done>& stored) {
                then(stored.ok() ? Result(verdict) : stored.error());
              });
    entries_.erase(entry);
  } else {
    entry->verdict = std::move(verdict);
  }
  if (any_open()) return;
  reminder_ = {};
  if (on_decided_) std::exchange(on_decided_, nullptr)();
}

/// A form, or a subagent's call, cannot be asked for again, so it keeps its process.
void Gate::remind() {
  reminder_ = self_.after(session_->services.settings.timeouts.park, [this] {
    const auto is_bound = [](const Entry& entry) {
      return entry.then && (is_form(entry.request) || !entry.agent.empty());
    };
    const auto waiting =
        std::ranges::count_if(entries_, [](const Entry& entry) { return entry.then != nullptr; });
    if (std::ranges::none_of(entries_, is_bound))
      tell(session_->turn, LongWait{static_cast<std::size_t>(waiting)});
    remind();
  });
}

bool Gate::detach() {
  reminder_ = {};
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->then) std::exchange(entry->then, nullptr)(call_is_gone());
    if (!entry->verdict && (is_form(entry->request) || !entry->agent.empty()))
      resolve(entry, {Decision::deny, "turn"});
  }
  entries_.remove_if(
      [](const Entry& entry) { return entry.verdict && entry.verdict->by == "turn"; });
  return any_open();
}

void Gate::await_decisions(io::Job then) {
  on_decided_ = nullptr;
  if (!any_open()) return then();
  on_decided_ = std::move(then);
}

void Gate::end_turn() {
  on_decided_ = nullptr;
  detach();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (!entry->verdict) resolve(entry, {Decision::deny, "turn"});
  }
  entries_.clear();
}

bool Gate::any_open() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) { return !entry.verdict; });
}

}  // namespace drover
