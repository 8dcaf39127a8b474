#include <drover/actors/server_requests.hpp>
#include <drover/codex/history_items.hpp>
#include <drover/codex/requests.hpp>
#include <drover/launch/workspace.hpp>

namespace drover {

void ServerRequests::take(const codex::Message& request, const TurnId& turn, codex::Lease lease) {
  const auto choices = session_->choices.get();
  auto subject = reader_.read(request, *choices);
  if (!subject) {
    publish(*session_, turn, Native{request.method, request.body}, request.agent);
    return tell(session_->process, SendResponse{request.id, codex::answer(request.method), lease});
  }
  if (subject->request.kind == "patch") launch::place_patch(*subject, *choices);
  const Handle handle =
      *open_.insert(std::make_shared<const Open>(Open{request, lease, subject->request})).first;
  self_.ask(session_->receipts, Consult{turn, request.agent, std::move(*subject)},
            [this, handle](Result<Verdict> verdict) {
              // Else its turn or its process is ending.
              if (verdict.ok()) on_verdict(handle, verdict.value());
            });
}

void ServerRequests::on_verdict(const Handle& handle, const Verdict& verdict) {
  const auto open = handle.lock();
  if (!open) return;
  const auto thread = JsonView(open->request.body.text)["threadId"].text();
  if (verdict.decision == Decision::deny && (verdict.by == "policy" || verdict.by == "nobody")) {
    // Codex blames the user for every refusal.
    self_.ask(session_->rpc,
              Call{codex::inject_items(thread, {codex::developer_item(refusal_text(verdict.by))})},
              [this, handle](const auto&) { respond(handle, Decision::deny); });
  } else if (verdict.decision == Decision::allow && open->subject.kind == "command") {
    self_.offload(
        session_->services.blocking,
        [session = session_, thread, granted = open->subject.escalation,
         command = JsonView(open->subject.input.text)["command"].text()] {
          return session->services.provisioner.grant(session->id, *session->choices.get(), thread,
                                                     command, granted),
                 Done{};
        },
        [this, handle](const Result<Done>& set) {
          respond(handle, set.ok() ? Decision::allow : Decision::deny);
        });
  } else {
    respond(handle, verdict.decision, verdict.content);
  }
}

void ServerRequests::respond(const Handle& handle, Decision decision, const RawJson& content) {
  const auto open = handle.lock();
  if (open_.erase(open) == 0) return;
  tell(session_->process,
       SendResponse{open->request.id, codex::answer(open->request.method, decision, content),
                    open->lease});
}

bool ServerRequests::holds(const std::string& call) const {
  return std::ranges::any_of(open_, [&](const auto& open) { return open->subject.call == call; });
}

void ServerRequests::forget() {
  for (const auto& open : std::exchange(open_, {})) {
    tell(session_->process,
         SendResponse{open->request.id, codex::answer(open->request.method), open->lease});
  }
  reader_ = {};
}

}  // namespace drover
