#include <drover/fronts/http/api.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace drover::http {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double max_wait_seconds = 3600;

/// Nothing tells of the end of a turn that another process runs.
constexpr Duration look_interval = std::chrono::milliseconds(500);

TurnId turn_of(const Call& call) { return {checked_name(call.ids.at(0), "a turn")}; }

Prompt read_prompt(const JsonView& body) {
  Prompt prompt{text_in(body, "prompt")};
  const auto images = body["images"];
  const auto items = images.items();
  if (images.exists() &&
      (!images.raw().starts_with('[') || !std::ranges::all_of(items, &JsonView::is_string)))
    throw Failure(ErrorCode::invalid_input, "`images` must be a list of data: URLs");
  for (const auto& image : items) prompt.images.push_back(decode_image(image.text()));
  if (body["output_schema"].exists()) prompt.output_schema = body["output_schema"].copy();
  return prompt;
}

Duration read_wait(const Call& call) {
  const auto text = call.parameter("wait");
  double seconds = 0;
  if (!text.empty() &&
      (std::from_chars(text.begin(), text.end(), seconds).ptr != text.end() || !(seconds >= 0)))
    throw Failure(ErrorCode::invalid_input, "`wait` must be a number of seconds");
  return std::chrono::ceil<Duration>(
      std::chrono::duration<double>(std::min(seconds, max_wait_seconds)));
}

JsonWriter summary(Call& call, const TurnInfo& turn) {
  const auto* live = call.api.fleet.find(call.session);
  const bool waits = !turn.status && live != nullptr && live->running == turn.id &&
                     live->state() == SessionState::waiting;
  JsonWriter out;
  out.add("id", turn.id.value).add("session", name_of_session(call.session)).add("seq", turn.seq);
  out.add("status", waits ? "waiting" : state_of(turn));
  return out;
}

void reply_with_turn(Call& call, const TurnReport& report) {
  const auto outcome = report.finished ? *report.finished->as<TurnFinished>() : TurnFinished{};
  auto out = summary(call, report.info);
  out.add("prompt", report.prompt)
      .add("text", outcome.text)
      .add("output", outcome.output.value_or(RawJson{}));
  if (outcome.cost) out.add("cost", json_number(*outcome.cost));
  call.reply(out.add("usage", to_json(outcome.usage)).add("error", to_json(outcome.error)).done());
}

void describe_turn(Call& call) {
  call.ask(DescribeTurn{call.session, turn_of(call)},
           [&call](const TurnReport& report) { reply_with_turn(call, report); });
}

void await_turn(Call& call, const TurnReport& report, Clock::time_point deadline) {
  const auto left = std::chrono::ceil<Duration>(deadline - Clock::now());
  if (report.finished || left <= Duration{}) return reply_with_turn(call, report);
  const auto* live = call.api.fleet.find(call.session);
  // It may have finished since it was read.
  if (live != nullptr && !live->unanswered.contains(report.info.id)) return describe_turn(call);
  const bool looks = live == nullptr;
  call.api.waits.add(
      call.session, report.info.id, looks ? std::min(left, look_interval) : left, call.is_abandoned,
      [&call, kept = call.shared_from_this(), looks, deadline] {
        if (!looks || call.api.is_draining || call.is_abandoned()) return describe_turn(call);
        call.ask(DescribeTurn{call.session, turn_of(call)},
                 [&call, deadline](const TurnReport& next) { await_turn(call, next, deadline); });
      });
}

template <class Command>
void queue(Call& call, Command command) {
  const auto most = call.api.port.settings().server.max_turns;
  const auto submit = [&call, shared = std::make_shared<Command>(command)] {
    call.ask_open(std::move(*shared), [&call](const TurnAccepted& accepted) {
      call.reply(JsonWriter()
                     .add("id", accepted.turn.value)
                     .add("session", name_of_session(call.session))
                     .add("seq", accepted.seq)
                     .done());
    });
  };
  if (!call.api.is_draining && call.api.fleet.unfinished_turns() < most) return submit();
  const auto refusal = call.api.is_draining
                           ? Error{ErrorCode::closed, "the server is shutting down"}
                           : Error{ErrorCode::overloaded,
                                   fmt::format("the server has {} unfinished turns already", most)};
  // A repeat adds no work, and is owed its answer.
  call.exclusively([&call, turn = command.turn, submit, refusal](const Openings::Hold& hold) {
    call.api.port.send(
        DescribeTurn{call.session, turn},
        [kept = call.shared_from_this(), submit, refusal, hold](const Result<TurnReport>& known) {
          known.ok() ? submit() : kept->reply(refusal);
        });
  });
}

}  // namespace

void list_turns(Call& call) {
  const auto after = call.number("after", 0, 0, std::numeric_limits<std::int64_t>::max());
  call.ask_in_order(DescribeSession{call.session}, [&call, after, most = call.page_size()](
                                                       const SessionInfo& session) {
    std::vector<RawJson> items;
    auto turn = std::ranges::upper_bound(session.turns, after, {}, &TurnInfo::seq);
    for (; turn != session.turns.end() && items.size() < most; ++turn)
      items.push_back(summary(call, *turn).done());
    call.reply(page("turns", items,
                    turn == session.turns.end() ? "" : std::to_string(std::prev(turn)->seq)));
  });
}

void put_turn(Call& call) {
  queue(call,
        SubmitTurn{call.session, read_prompt(call.fields({"prompt", "images", "output_schema"})),
                   turn_of(call)});
  call.body = {};
}

void compact_session(Call& call) {
  queue(call, CompactSession{call.session,
                             {checked_name(text_in(call.fields({"turn"}), "turn"), "a turn")}});
}

void get_turn(Call& call) {
  call.ask_in_order(DescribeTurn{call.session, turn_of(call)},
                    [&call, deadline = Clock::now() + read_wait(call)](const TurnReport& report) {
                      await_turn(call, report, deadline);
                    });
}

void cancel_turn(Call& call) {
  call.fields({});
  call.ask_in_order(DescribeTurn{call.session, turn_of(call)}, [&call](const TurnReport& report) {
    if (report.finished) return reply_with_turn(call, report);
    call.ask_open(CancelTurn{call.session, report.info.id}, [&call](Done) { describe_turn(call); });
  });
}

void put_input(Call& call) {
  call.ask_open(
      SteerTurn{call.session, call.ids.at(1), read_prompt(call.fields({"prompt", "images"})),
                turn_of(call)},
      [&call](const InputReceipt& receipt) {
        call.reply(JsonWriter().add("id", receipt.id).add("status", receipt.status).done());
      });
}

void put_tool_result(Call& call) {
  const auto body = call.fields({"ok", "output"});
  const auto ok = body["ok"];
  const auto output = body["output"];
  if (!ok.raw().empty() && !ok.is_true() && ok.raw() != "false")
    throw Failure(ErrorCode::invalid_input, "`ok` must be true or false");
  if (output.raw().empty()) throw Failure(ErrorCode::invalid_input, "`output` is missing");
  call.ask_open(AnswerTool{call.session,
                           call.ids.at(0),
                           {ok.raw() != "false",
                            output.is_string() ? output.text() : std::string(output.raw())}},
                [&call](const ToolReceipt& receipt) {
                  call.reply(JsonWriter()
                                 .add("id", receipt.id)
                                 .add("status", receipt.status)
                                 .add("truncated", receipt.truncated)
                                 .done());
                });
}

void put_approval(Call& call) {
  const auto body = call.fields({"decision", "content"});
  const auto decision = from_name<Decision>(text_in(body, "decision"));
  if (!decision) throw Failure(ErrorCode::invalid_input, "`decision` must be allow or deny");
  call.ask_open(
      AnswerApproval{call.session, call.ids.at(0), *decision,
                     body["content"].exists() ? body["content"].copy() : RawJson{"{}"}},
      [&call, decision](Done) {
        call.reply(JsonWriter().add("id", call.ids.at(0)).add("decision", *decision).done());
      });
}

}  // namespace drover::http
