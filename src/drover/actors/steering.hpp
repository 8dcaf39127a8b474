#pragma once

#include <drover/actors/protocol.hpp>

#include <list>

namespace drover {

/// Takes inputs to the running turn: stores each, sends it once, and gives it its receipts.
class Steering {
 public:
  static constexpr std::size_t max_inputs = 256;  ///< In one turn.

  Steering(Self& self, SessionHandle session) : self_(self), session_(std::move(session)) {}

  void steer(SteerTurn command, Promise<InputReceipt> promise);

  /// Inputs are taken for `turn` from now on.
  void begin(TurnId turn);

  /// They are sent while Codex runs the turn.
  void connect(std::string thread, std::string codex_turn);
  void disconnect() { codex_turn_.clear(); }

  /// Codex has failed the turn, and dropped those that it had not applied. They are sent again.
  void take_back();

  /// Publishes the receipt if its input still waits for one, and tells whether it did.
  bool settle(const InputReceipt& receipt);

  /// Settles all that are left. Those that Codex was sent are known to be lost only if
  /// `codex_ended` the turn.
  void end(bool codex_ended);

 private:
  enum class State : std::uint8_t { stored, sent, accepted };

  struct Input {
    std::string id;
    RawJson input;
    State state = State::stored;
    std::vector<Promise<InputReceipt>> waiting{};
  };

  void look_up(const io::StoredInput& given, bool may_add, Promise<InputReceipt> promise);
  void add(const io::StoredInput& given, Promise<InputReceipt> promise);
  void send_stored();
  void answer(Input& input, InputStatus status, const TurnId& turn);
  std::list<Input>::iterator find(const std::string& id);

  Self& self_;
  SessionHandle session_;
  TurnId turn_;
  std::size_t count_ = 0;
  std::string thread_;
  std::string codex_turn_;
  std::list<Input> open_;
};

}  // namespace drover
