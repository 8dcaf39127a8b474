#pragma once

#include <drover/actors/protocol.hpp>

#include <list>

namespace drover {

/// Decides each call by the session's policy, or has the caller decide. One decision is for one
/// run: that of the call that waits, or, if its process is gone, that of the same call made again.
class Gate {
 public:
  using Then = std::function<void(Result<Verdict>)>;

  Gate(Self& self, SessionHandle session, const std::vector<Event>& earlier);

  void consult(Consult question, Then then);
  void answer(const AnswerApproval& given, Promise<Done> promise);

  /// The calls that wait will not run. Tells whether an approval is still open.
  bool detach();

  /// Calls `then` once none is open.
  void await_decisions(io::Job then);

  /// Refuses what is open, and forgets decisions that no call has used.
  void end_turn();

 private:
  struct Entry {
    ApprovalRequested request;
    TurnId turn;
    std::string agent;
    Then then{};  ///< Null once its call is gone.
    std::optional<Verdict> verdict{};
  };

  void replay(const std::vector<Event>& events);
  void resolve(std::list<Entry>::iterator entry, Verdict verdict);
  void remind();
  bool any_open() const;

  Self& self_;
  SessionHandle session_;
  std::list<Entry> entries_;  ///< Open, or decided and waiting for their call.

  io::Job on_decided_;
  Timer reminder_;
};

}  // namespace drover
