// What a client asks of an open session.

#include <drover/fronts/acp/content.hpp>
#include <drover/fronts/acp/session.hpp>
#include <drover/fronts/acp/updates.hpp>
#include <drover/messages/text.hpp>

#include <utility>

namespace drover::acp {
namespace {

constexpr std::size_t max_title_bytes = 4096;

RawJson outcome(std::string_view name) { return JsonWriter().add("outcome", name).done(); }

TurnId new_turn_id() { return {"t-" + random_name()}; }

}  // namespace

Session::Session(Link& link, SessionId id, Choices choices, std::uint64_t seq)
    : link_(link),
      id_(std::move(id)),
      choices_(std::move(choices)),
      tools_(link.client_has_terminals),
      sent_(seq),
      stored_(seq) {}

void Session::announce(const RequestHandle& request) {
  JsonWriter out;
  if (request->method() == "session/new" || request->method() == "session/fork")
    out.add("sessionId", id_.value);
  request->reply(
      out.add("modes", choices_.modes()).add("configOptions", choices_.options()).done());
  constexpr auto commands =
      R"([{"name":"compact","description":"Summarise the conversation to free its context"}])";
  update(update_of("available_commands_update").splice("availableCommands", commands).done());
  if (std::exchange(announced_, true)) return;
  held_ = false;
  catch_up();
}

void Session::replay(const RequestHandle& request) {
  link_.send(ExportSession{id_}, [this, self = shared_from_this(), request](auto history) {
    if (history.ok())
      return replay_from(request, std::make_shared<Transcript>(std::move(history.value())), 0);
    link_.send(CloseSession{id_},
               [request, error = history.error()](const auto&) { request->fail(error); });
  });
}

void Session::replay_from(const RequestHandle& request, const std::shared_ptr<Transcript>& history,
                          std::size_t index) {
  for (; index < history->size() && !link_.wire.is_full(); ++index) {
    for (const auto& each : updates_for((*history)[index], index, tools_)) update(each);
  }
  if (index == history->size()) return announce(request);
  link_.wire.when_drained([self = shared_from_this(), request, history, index] {
    self->replay_from(request, history, index);
  });
}

void Session::change(const RequestHandle& request, Choices next, io::Job then) {
  link_.send(request, UpdateSession{id_, next.settings()},
             [this, self = shared_from_this(), next, then = std::move(then)](Done) {
               if (next.title != choices_.title)
                 update(update_of("session_info_update").add("title", next.title).done());
               choices_ = next;
               context_window_ = choices_.context_window();
               then();
             });
}

void Session::choose(const RequestHandle& request, std::string_view option,
                     const std::string& value) {
  auto next = choices_;
  next.set(option, value);
  change(request, std::move(next), [this, request, before = choices_.mode()] {
    always_allowed_.clear();
    if (const auto mode = choices_.mode(); mode != before)
      update(update_of("current_mode_update").add("currentModeId", mode).done());
    if (request->method() == "session/set_config_option")
      return request->reply(JsonWriter().add("configOptions", choices_.options()).done());
    update(update_of("config_option_update").add("configOptions", choices_.options()).done());
    request->reply();
  });
}

void Session::set_mode(const RequestHandle& request) {
  choose(request, "mode", text_of(request->params(), "modeId"));
}

void Session::set_model(const RequestHandle& request) {
  choose(request, "model", text_of(request->params(), "modelId"));
}

void Session::set_option(const RequestHandle& request) {
  choose(request, text_of(request->params(), "configId"), text_of(request->params(), "value"));
}

void Session::set_title(const RequestHandle& request) {
  const std::string title(trim(text_of(request->params(), "title")));
  if (title.empty() || title.size() > max_title_bytes)
    refuse_params("`title` must have 1 to " + std::to_string(max_title_bytes) + " bytes");
  auto next = choices_;
  next.title = title;
  change(request, std::move(next),
         [request, title] { request->reply(JsonWriter().add("title", title).done()); });
}

void Session::prompt(const RequestHandle& request) {
  const auto blocks = list_of(request->params(), "prompt");
  auto prompt = checked(read_prompt(blocks));
  auto next = choices_;
  if (next.title.empty()) next.title = title_from(blocks);
  if (has_lost_thread()) next.keep_thread();
  if (next.title == choices_.title && next.keeps_thread() == choices_.keeps_thread())
    return submit(request, std::move(prompt));
  change(request, std::move(next),
         [this, request, prompt = std::move(prompt)] { submit(request, prompt); });
}

bool Session::has_lost_thread() const {
  const auto pause = std::chrono::floor<Duration>(std::chrono::steady_clock::now() - last_turn_);
  return was_interrupted_ || (!is_working() && choices_.sleeps_after(pause));
}

void Session::submit(const RequestHandle& request, Prompt prompt) {
  const auto turn = new_turn_id();
  turns_[turn] = {request};
  const auto then = [self = shared_from_this(), turn](const Result<TurnAccepted>& accepted) {
    if (!accepted.ok()) self->finish(turn, failed_turn(accepted.error()));
  };
  if (trim(prompt.text) == "/compact" && prompt.images.empty()) {
    link_.send(CompactSession{id_, turn}, then);
  } else {
    link_.send(SubmitTurn{id_, std::move(prompt), turn}, then);
  }
  request->settle();
}

void Session::steer(const RequestHandle& request) {
  auto prompt = checked(read_prompt(list_of(request->params(), "prompt")));
  if (!is_working()) return steer_idle(request, std::move(prompt));
  link_.send(SteerTurn{id_, "i-" + random_name(), prompt},
             [this, self = shared_from_this(), request, prompt,
              cancels = cancels_](Result<InputReceipt> receipt) {
               if (!receipt.ok() && receipt.error().code != ErrorCode::not_found)
                 return request->fail(receipt.error());
               const auto status = receipt.ok() ? receipt.value().status : InputStatus::withdrawn;
               if (status == InputStatus::accepted || status == InputStatus::applied)
                 return request->reply(outcome("injected"));
               // What the model may have seen is not sent again, nor what a cancel has overtaken.
               if (status == InputStatus::unknown || cancels != cancels_)
                 return request->reply(outcome("failed"));
               steer_idle(request, prompt);
             });
  request->settle();
}

void Session::steer_idle(const RequestHandle& request, Prompt prompt) {
  if (request->params()["_meta"]["steering"]["idleBehavior"].text() == "promptRequired")
    return request->reply({R"({"outcome":"promptRequired","reason":"noRunningTurn"})"});
  const auto turn = new_turn_id();
  turns_[turn] = {};
  link_.send(SubmitTurn{id_, std::move(prompt), turn},
             [self = shared_from_this(), request, turn](const Result<TurnAccepted>& accepted) {
               if (accepted.ok()) return request->reply(outcome("startedNewTurn"));
               self->turns_.erase(turn);
               request->fail(accepted.error());
             });
}

void Session::cancel(const RequestHandle& request) {
  ++cancels_;
  for (auto& entry : turns_) entry.second.cancelled = true;
  was_interrupted_ |= is_working();
  if (is_working()) link_.send(CancelTurn{id_}, [](const auto&) {});
  request->reply();
}

void Session::cancel_request(std::string_view id) {
  for (auto& [turn, open] : turns_) {
    if (!open.request || open.request->id() != id) continue;
    open.cancelled = true;
    link_.send(CancelTurn{id_, turn}, [](const auto&) {});
  }
}

}  // namespace drover::acp
