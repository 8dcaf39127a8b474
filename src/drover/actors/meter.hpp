#pragma once

#include <drover/actors/fleet_protocol.hpp>
#include <drover/codex/translator.hpp>

namespace drover {

/// Prices a session's steps, its subagents' too, and charges them to its budgets. With no cap, it
/// sends nothing.
class Meter {
 public:
  using Then = std::function<void(Result<Done>)>;

  Meter(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() { stop(); }

  /// `then` hears whether the turn may run at all.
  void begin_turn(const TurnId& turn, const Then& then);

  /// A new thread has this model; empty if Codex did not say.
  void begin_thread(const std::string& model);

  /// Time counts from `start` to `stop`. `then` hears whether the model may be called.
  void start(const Then& then);
  void stop();

  void charge(const StepFinished& step);
  void observe(const codex::Message& message);

  /// Whether the news calls for ending what runs now.
  bool concerns(const OverBudget& news) const;

  /// The model has said its last word, so the turn ends without another request.
  bool has_answer() const { return has_answer_; }

  /// Of a turn whose own agent has had this usage.
  std::optional<double> cost(const std::optional<Usage>& usage) const;

 private:
  std::optional<Error> unenforceable() const;
  void find_accounts();
  void follow_subagent(codex::Message message);

  Self& self_;
  SessionHandle session_;
  TurnId turn_;
  SharedTab tab_;  ///< Null if the latest turn has no cap.
  bool is_open_ = false;
  bool spent_while_closed_ = false;
  bool has_answer_ = false;
  std::string model_;
  const Price* price_ = nullptr;
  std::map<std::string, codex::Translator> subagents_;  ///< They only find the steps.
  std::optional<Usage> subagent_usage_;                 ///< In this turn.
};

}  // namespace drover
