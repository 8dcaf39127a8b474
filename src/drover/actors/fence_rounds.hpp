#pragma once

#include <drover/actors/protocol.hpp>
#include <drover/codex/fence.hpp>
#include <drover/codex/requests.hpp>

namespace drover {

/// The fenced calls of one turn. A round hands the calls of one answer to the receipts actor, and
/// makes the next prompt of their results.
class FenceRounds {
 public:
  static constexpr std::size_t default_rounds = 10;
  static constexpr std::size_t max_calls = 32;  ///< In one round. More come back unrun.

  FenceRounds(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  void begin_turn();

  /// Calls `then` once all have their answers. The round past the last runs nothing, and tells the
  /// model so; one more is `limit_exceeded`.
  void run(const TurnId& turn, const std::vector<codex::Fence>& fences,
           std::function<void(Result<codex::Work>)> then);

  /// Codex has taken the results. Calls `then` once their events are published.
  void confirm(const io::Job& then);

  /// Forgets the round. The receipts actor settles its calls.
  void drop() { round_.reset(); }

  bool has_results() const { return round_ && unanswered() == 0; }
  std::size_t unanswered() const;

 private:
  struct Entry {
    ToolCall call{};  ///< With no id if it is not run.
    std::optional<ToolAnswer> answer{};
  };

  struct Round {
    std::vector<Entry> entries;
    std::size_t output_limit = 0;
    std::function<void(Result<codex::Work>)> then;
  };

  Entry admit(const codex::Fence& fence, std::size_t index, bool past_last_round) const;
  void go_on_if_answered();

  Self& self_;
  SessionHandle session_;
  std::size_t rounds_ = 0;
  std::shared_ptr<Round> round_;
};

}  // namespace drover
