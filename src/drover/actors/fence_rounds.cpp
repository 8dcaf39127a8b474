#include <drover/actors/fence_rounds.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

namespace drover {
namespace {

/// For all the results of a round. JSON's escapes may double it, and the blocks add a little.
constexpr std::size_t max_round_bytes = 500'000;
static_assert(2 * max_round_bytes < max_prompt_characters);

/// What Codex would report of a dynamic tool that got this answer.
RawJson completed_item(const ToolCall& call, const ToolAnswer& answer) {
  JsonWriter item;
  item.add("id", call.id).add("tool", call.name).add("success", answer.ok);
  return item.add("contentItems", json_array({JsonWriter().add("text", answer.output).done()}))
      .done();
}

}  // namespace

void FenceRounds::begin_turn() {
  rounds_ = 0;
  drop();
}

void FenceRounds::run(const TurnId& turn, const std::vector<codex::Fence>& fences,
                      std::function<void(Result<codex::Work>)> then) {
  const auto choices = session_->choices.get();
  const auto allowed = choices->given.tool_rounds.value_or(default_rounds);
  if (rounds_++ > allowed) {
    return then(Error{ErrorCode::limit_exceeded,
                      fmt::format("the model still called tools after the {} rounds that "
                                  "`tool_rounds` allows",
                                  allowed)});
  }
  round_ = std::make_shared<Round>(Round{.then = std::move(then)});
  // One result speaks for all that are too many.
  for (std::size_t i = 0; i < fences.size() && i <= max_calls; ++i)
    round_->entries.push_back(admit(fences[i], i, rounds_ > allowed));
  round_->output_limit =
      std::min(codex::tool_output_limit(choices->given), max_round_bytes / round_->entries.size());
  for (auto& entry : round_->entries) {
    if (entry.answer) continue;
    ToolRequested request{turn, {}, entry.call};
    request.fenced = {
        round_->output_limit,
        self_.callback([this, &entry, round = std::weak_ptr(round_)](ToolAnswer answer) {
          if (round.expired()) return;
          entry.answer = std::move(answer);
          go_on_if_answered();
        })};
    tell(session_->receipts, std::move(request));
  }
  go_on_if_answered();
}

FenceRounds::Entry FenceRounds::admit(const codex::Fence& fence, std::size_t index,
                                      bool past_last_round) const {
  const auto not_run_as = [](const std::string& reason) {
    return Entry{.answer = ToolAnswer{false, "Not run: " + reason}};
  };
  if (past_last_round)
    return not_run_as(
        "this turn has no rounds of calls left. Answer now, with no tool_call block.");
  if (index == max_calls)
    return not_run_as(fmt::format("only the first {} calls of a message are run.", max_calls));
  auto call = codex::read_fence(fence);
  if (!call.ok()) return not_run_as("malformed tool_call: " + call.error().message);
  call.value().id = codex::new_fence_id();
  return {std::move(call.value())};
}

void FenceRounds::go_on_if_answered() {
  if (unanswered() > 0 || !round_->then) return;
  Prompt results;
  for (const auto& [call, answer] : round_->entries) {
    // Drover's own reasons are short, and of no use in part.
    results.text += codex::result_block(call, answer.value_or(ToolAnswer{}),
                                        call.id.empty() ? max_round_bytes : round_->output_limit);
  }
  std::exchange(round_->then, nullptr)(codex::Work{codex::input_items(results)});
}

void FenceRounds::confirm(const io::Job& then) {
  const auto round = std::exchange(round_, nullptr);
  const auto left = std::make_shared<std::size_t>(round->entries.size());
  for (const auto& [call, answer] : round->entries) {
    self_.ask(session_->receipts, ToolEnded{completed_item(call, answer.value_or(ToolAnswer{}))},
              [left, then](const auto&) {
                if (--*left == 0) then();
              });
  }
}

std::size_t FenceRounds::unanswered() const {
  if (!round_) return 0;
  return static_cast<std::size_t>(
      std::ranges::count_if(round_->entries, [](const Entry& entry) { return !entry.answer; }));
}

}  // namespace drover
