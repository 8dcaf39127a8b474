#pragma once

// The operations that HTTP and the WebSocket share. `openapi.json` describes them.

#include <drover/fronts/http/feeds.hpp>
#include <drover/fronts/http/openings.hpp>
#include <drover/fronts/http/turn_waits.hpp>

namespace drover::http {

/// What the operations work with. All of it is for the loop's thread alone.
struct Api {
  Port& port;
  Fleet& fleet;
  Feeds& feeds;
  Openings& openings;
  TurnWaits& waits;
  bool is_draining = false;

  void refuse_if_draining() const {
    if (is_draining) throw Failure(ErrorCode::closed, "the server is shutting down");
  }
};

/// One request, on its way to its one answer.
struct Call : std::enable_shared_from_this<Call> {
  Call(Api& context, const Caller& who) : api(context), caller(who) {}

  Api& api;
  const Caller& caller;
  std::function<void(Result<RawJson>)> reply;
  /// Answers with the session's events instead.
  std::function<void(const SessionId&, std::uint64_t after, bool follow)> reply_with_events;

  std::function<bool()> is_abandoned;  ///< By its client.

  io::Target target;
  RawJson body{"{}"};  ///< An object.
  SessionId session;
  std::vector<std::string> ids;  ///< The path's further parameters.

  void fail(Error error) const;

  /// Runs a step of the operation, and answers with what it throws.
  template <class Step>
  void guard(const Step& step) {
    if (const auto done = attempt([&] { return step(), Done{}; }); !done.ok()) fail(done.error());
  }

  /// A handler for a `Result` that goes on to `step` with its value, or answers with its error.
  template <class Step>
  auto next(Step step) {
    return [call = shared_from_this(), step = std::move(step)](auto result) {
      call->guard([&] { step(result.value()); });
    };
  }

  template <class Command, class Step>
  void ask(Command command, Step step) {
    api.port.send(std::move(command), next(std::move(step)));
  }

  /// As `ask`, for a command that needs the session to be open. It is sent even if that fails,
  /// since the journal can answer a repeat.
  template <class Command, class Step>
  void ask_open(Command command, Step step) {
    api.openings.need(session, [this, shared = std::make_shared<Command>(std::move(command)),
                                then = next(std::move(step))](const Result<Done>& opened,
                                                              const Openings::Hold& hold) {
      // What follows must find a new turn stored. Other answers may wait for what follows.
      const auto kept = std::same_as<typename Command::Reply, TurnAccepted> ? hold : nullptr;
      api.port.send(
          std::move(*shared), [opened, kept, then](Result<typename Command::Reply> result) {
            if (!opened.ok() && !result.ok() && result.error().code == ErrorCode::not_found)
              result = opened.error();
            then(std::move(result));
          });
    });
  }

  /// Runs `step` with a hold on the session, behind the requests for it that came before.
  template <class Step>
  void exclusively(Step step) {
    api.openings.exclusively(session,
                             [call = shared_from_this(), step](const Openings::Hold& hold) {
                               call->guard([&] { step(hold); });
                             });
  }

  /// As `ask`, behind the requests for the session that came before, and ahead of those to come.
  template <class Command, class Step>
  void ask_in_order(Command command, Step step) {
    exclusively([this, command, step](const Openings::Hold& hold) {
      ask(command, [step, hold](auto& value) { step(value); });
    });
  }

  // These throw `invalid_input`.

  /// The body, which may have no other keys.
  JsonView fields(std::initializer_list<std::string_view> known) const;
  std::string_view parameter(std::string_view name) const;
  std::uint64_t number(std::string_view name, std::uint64_t usual, std::uint64_t least,
                       std::uint64_t most) const;
  std::size_t page_size(std::size_t usual = 100) const {
    return number("limit", usual, 1, std::max<std::size_t>(usual, 1000));
  }
};

/// Finds the operation for a request and starts it.
void dispatch(const std::shared_ptr<Call>& call, std::string_view method, std::string_view body);

unsigned status_of(const Error& error);

/// As RFC 9457 has it, with `code` and `retryable`.
RawJson problem(const Error& error, unsigned status);

/// Throws `invalid_input` unless a caller may choose `id`. `whose` is such as "a session".
std::string checked_name(std::string id, std::string_view whose);

/// The text under `key`, which is empty if it is left out. Throws `invalid_input` for another type.
std::string text_in(const JsonView& body, std::string_view key);

/// One page of a list. `next` is the `after` that gives the following one, or empty at the end.
RawJson page(std::string_view key, const std::vector<RawJson>& items, std::string_view next);

RawJson event_for(const Caller& caller, std::string_view json);

using Operation = void(Call&);
Operation list_sessions, put_session, get_session, patch_session, delete_session, fork_session,
    stop_session, wake_session, get_messages, get_events, get_patch;
Operation list_turns, put_turn, get_turn, cancel_turn, put_input, compact_session, put_tool_result,
    put_approval;
Operation get_fleet, get_tree, get_session_tree, list_approvals, list_tool_calls, list_endpoints,
    list_models, list_workers;

}  // namespace drover::http
