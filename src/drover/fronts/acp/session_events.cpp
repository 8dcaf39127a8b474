// What an open session tells its client.

#include <drover/fronts/acp/session.hpp>
#include <drover/fronts/acp/updates.hpp>
#include <drover/io/log.hpp>
#include <drover/messages/text.hpp>

#include <algorithm>
#include <utility>

namespace drover::acp {
namespace {

RawJson option(std::string_view kind, std::string_view name) {
  return JsonWriter().add("optionId", kind).add("name", name).add("kind", kind).done();
}

bool is_tool(const ApprovalRequested& approval) {
  return approval.kind == "mcp" || approval.kind == "tool";
}

/// What "always" covers: every call of a tool, or one command in one folder. Empty for a call that
/// is asked about each time.
std::string scope_of(const ApprovalRequested& approval) {
  if (is_tool(approval)) return approval.name;
  return approval.kind == "command" && !approval.escalation ? digest(approval.input.text) : "";
}

}  // namespace

void Session::update(const RawJson& update) {
  link_.rpc.notify("session/update",
                   JsonWriter().add("sessionId", id_.value).add("update", update).done());
}

void Session::notify(const Notice& notice) {
  link_.client_has_notices ? update(notice_update(notice)) : io::log_info(notice.message, id_);
}

void Session::stored(const std::vector<Event>& events) {
  if (!held_) deliver(events);
  stored_through(events.back().seq);
}

void Session::stored_through(std::uint64_t seq) {
  stored_ = std::max(stored_, seq);
  catch_up();
}

void Session::deliver(const std::vector<Event>& events) {
  for (const auto& event : events) {
    if (link_.wire.is_full()) return;
    if (event.seq != sent_ + 1) continue;
    ++sent_;
    deliver(event);
  }
}

void Session::catch_up() {
  if (held_) return;
  if (sent_ >= stored_) {
    for (const auto& job : std::exchange(on_caught_up_, {})) job();
    return;
  }
  held_ = true;
  link_.wire.when_drained([this, self = shared_from_this()] {
    link_.send(ReadEvents{id_, sent_, false}, [this, self](Result<EventBatch> batch) {
      held_ = false;
      if (batch.ok() && !batch.value().events->empty()) {
        deliver(*batch.value().events);
        return catch_up();
      }
      sent_ = stored_;
      end(batch.ok() ? Error{ErrorCode::closed, "the session is gone"} : batch.error());
    });
  });
}

void Session::when_caught_up(io::Job job) {
  on_caught_up_.push_back(std::move(job));
  catch_up();
}

void Session::end(const Error& error) {
  when_caught_up([this, error] {
    while (!turns_.empty()) finish(turns_.begin()->first, failed_turn(error));
  });
}

void Session::deliver(const Event& event) {
  if (const auto shown = update_for(event, tools_, context_window_)) {
    update(*shown);
  } else if (const auto* outcome = event.as<TurnFinished>()) {
    finish(event.turn, *outcome);
  } else if (const auto* notice = event.as<Notice>()) {
    notify(*notice);
  } else if (const auto* approval = event.as<ApprovalRequested>()) {
    if (approval->asks) ask(*approval);
  } else if (const auto* resolved = event.as<ApprovalResolved>()) {
    link_.rpc.withdraw(resolved->id);
  } else if (const auto* receipt = event.as<InputReceipt>()) {
    if (receipt->status == InputStatus::withdrawn || receipt->status == InputStatus::unknown)
      notify({"warning", "The turn ended before the model was known to have a steering input."});
  }
}

void Session::finish(const TurnId& id, const TurnFinished& outcome) {
  const auto entry = turns_.extract(id);
  if (!entry) return;
  const auto& [request, cancelled] = entry.mapped();
  last_turn_ = std::chrono::steady_clock::now();
  was_interrupted_ |= outcome.status == TurnStatus::interrupted;
  // The protocol wants `cancelled` after a cancel, however the turn has ended.
  const bool stopped = cancelled || outcome.status == TurnStatus::interrupted;
  const bool over_budget = outcome.error && outcome.error->code == ErrorCode::budget_exceeded;
  if (outcome.error && request && (!stopped || (over_budget && !cancelled)))
    return request->fail(*outcome.error);
  if (outcome.error) notify({"warning", outcome.error->message});
  if (request) request->reply(prompt_result(stopped ? "cancelled" : "end_turn", outcome.usage));
}

void Session::ask(const ApprovalRequested& approval) {
  const auto scope = scope_of(approval);
  if (always_allowed_.contains(scope)) return decide(approval, Decision::allow);
  std::vector options{option("allow_once", "Allow"), option("reject_once", "Refuse")};
  if (!scope.empty()) {
    options.insert(
        options.begin() + 1,
        option("allow_always", is_tool(approval) ? "Allow this tool in this session"
                                                 : "Allow this command in this session"));
  }
  JsonWriter params;
  params.add("sessionId", id_.value).add("toolCall", tools_.describe(approval));
  params.add("options", json_array(options));
  if (approval.kind == "mcp") params.splice("_meta", R"({"is_mcp_tool_approval":true})");
  link_.rpc.call(
      approval.id, "session/request_permission", params.done(),
      [this, self = shared_from_this(), approval, scope](const JsonView& result) {
        const auto answer = result["outcome"];
        const auto chosen = answer["outcome"].text() == "selected" ? answer["optionId"].text() : "";
        const bool always = chosen == "allow_always" && !scope.empty();
        if (always) always_allowed_.insert(scope);
        decide(approval, always || chosen == "allow_once" ? Decision::allow : Decision::deny);
      });
}

void Session::decide(const ApprovalRequested& approval, Decision decision) {
  if (const auto running = tools_.allow(approval.call); running && decision == Decision::allow)
    update(*running);
  // It fails only where the turn has ended, or is about to.
  link_.send(AnswerApproval{id_, approval.id, decision}, [](const auto&) {});
}

}  // namespace drover::acp
