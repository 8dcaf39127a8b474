#include <drover/actors/steering.hpp>
#include <drover/codex/requests.hpp>
#include <drover/messages/backends.hpp>

#include <fmt/core.h>

namespace drover {
namespace {

RawJson checked_input(SteerTurn& command) {
  check_id(command.id, "an input");
  if (command.id.empty() || command.prompt.output_schema) {
    throw Failure(ErrorCode::invalid_input,
                  "an input needs an id, and cannot change its turn's schema");
  }
  return codex::input_items(checked(std::move(command.prompt)));
}

Error conflict(const std::string& id) {
  return {ErrorCode::conflict, fmt::format("`{}` is the id of another input", id)};
}

}  // namespace

void Steering::steer(SteerTurn command, Promise<InputReceipt> promise) {
  auto input = attempt([&] {
    require(session_->choices.get()->given, Feature::steering);
    return checked_input(command);
  });
  if (!input.ok()) return promise.deliver(input.error());
  if (const auto known = find(command.id); known != open_.end()) {
    if (known->input != input.value()) return promise.deliver(conflict(command.id));
    if (known->state == State::accepted)
      return promise.deliver(InputReceipt{command.id, InputStatus::accepted});
    return known->waiting.push_back(std::move(promise));
  }
  const bool runs = !turn_.empty() && (command.turn.empty() || command.turn == turn_);
  if (runs && count_ >= max_inputs) {
    return promise.deliver(
        Error{ErrorCode::limit_exceeded, fmt::format("a turn takes {} inputs", max_inputs)});
  }
  // The receipt of an earlier use of the id may still be on its way to the journal.
  self_.ask(session_->stream, Flush{},
            [this, given = io::StoredInput{command.id, turn_, input.value()}, runs,
             promise = std::move(promise)](const auto&) mutable {
              if (const auto twin = find(given.id); twin != open_.end()) {
                return twin->input == given.input ? twin->waiting.push_back(std::move(promise))
                                                  : promise.deliver(conflict(given.id));
              }
              look_up(given, runs && given.turn == turn_, std::move(promise));
            });
}

void Steering::look_up(const io::StoredInput& given, bool may_add, Promise<InputReceipt> promise) {
  auto stored = given;
  session_->services.secrets.redact(stored.input.text);
  session_->services.journal.submit(
      [key = session_->key, stored, may_add](io::Store& store) {
        auto earlier = store.input(key, stored.id);
        if (!earlier && may_add) store.add_input(key, stored);
        if (!earlier && !may_add) throw Failure(ErrorCode::not_found, "no such turn is running");
        if (earlier && earlier->input != stored.input) throw Failure(conflict(stored.id));
        return earlier;
      },
      self_.callback([this, given, promise = std::move(promise)](
                         Result<std::optional<io::StoredInput>> earlier) mutable {
        if (!earlier.ok()) return promise.deliver(earlier.error());
        if (const auto twin = find(given.id); twin != open_.end())
          return twin->waiting.push_back(std::move(promise));
        if (earlier.value()) {
          return promise.deliver(
              InputReceipt{given.id, earlier.value()->status.value_or(InputStatus::unknown)});
        }
        add(given, std::move(promise));
      }));
}

void Steering::add(const io::StoredInput& given, Promise<InputReceipt> promise) {
  if (given.turn != turn_) {
    Input late{given.id, given.input};
    late.waiting.push_back(std::move(promise));
    return answer(late, InputStatus::withdrawn, {});
  }
  ++count_;
  open_.emplace_back(Input{given.id, given.input}).waiting.push_back(std::move(promise));
  send_stored();
}

void Steering::begin(TurnId turn) {
  turn_ = std::move(turn);
  count_ = 0;
}

void Steering::connect(std::string thread, std::string codex_turn) {
  thread_ = std::move(thread);
  codex_turn_ = std::move(codex_turn);
  send_stored();
}

void Steering::send_stored() {
  if (codex_turn_.empty()) return;
  for (auto& input : open_) {
    if (input.state != State::stored) continue;
    input.state = State::sent;
    self_.ask(session_->rpc, Call{codex::steer_turn(thread_, codex_turn_, input.id, input.input)},
              [this, id = input.id](const Result<RawJson>& reply) {
                const auto sent = find(id);
                if (sent == open_.end()) return;
                if (reply.ok()) {
                  sent->state = State::accepted;
                  answer(*sent, InputStatus::accepted, turn_);
                } else if (codex::is_refusal(reply.error())) {
                  settle({id, InputStatus::withdrawn});
                }
              });
  }
}

void Steering::take_back() {
  disconnect();
  for (auto& input : open_) input.state = State::stored;
}

bool Steering::settle(const InputReceipt& receipt) {
  const auto input = find(receipt.id);
  if (input == open_.end()) return false;
  answer(*input, receipt.status, turn_);
  open_.erase(input);
  return true;
}

void Steering::end(bool codex_ended) {
  for (auto& input : std::exchange(open_, {})) {
    answer(
        input,
        codex_ended || input.state == State::stored ? InputStatus::withdrawn : InputStatus::unknown,
        turn_);
  }
  turn_ = {};
  disconnect();
}

/// Callers hear of a receipt once the journal holds it.
void Steering::answer(Input& input, InputStatus status, const TurnId& turn) {
  const InputReceipt receipt{input.id, status};
  publish(*session_, turn, receipt);
  for (auto& promise : std::exchange(input.waiting, {}))
    answer_once_stored(self_, *session_, std::move(promise), receipt);
}

std::list<Steering::Input>::iterator Steering::find(const std::string& id) {
  return std::ranges::find(open_, id, &Input::id);
}

}  // namespace drover
