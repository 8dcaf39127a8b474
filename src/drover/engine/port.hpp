#pragma once

#include <drover/io/loop.hpp>
#include <drover/messages/commands.hpp>
#include <drover/messages/observer.hpp>

namespace drover {

class Gateway;

/// An engine for a front that lives on its event loop. Answers and the observer's calls come on
/// that loop's thread, so the front needs no lock and an event wakes no second thread.
class Port {
 public:
  template <class Command>
  using Then = std::function<void(Result<typename Command::Reply>)>;

  /// Throws `Failure` if the state folder cannot be used. A `gateway` must outlive it.
  Port(io::Loop& loop, Settings settings, Observer& observer, Gateway* gateway = nullptr);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  /// With its folders chosen.
  const Settings& settings() const;

  /// Installs Codex now, if the first turn would have to. It blocks.
  void prepare() const;

  /// Call it on the loop. Commands reach the engine in the order given.
  template <class Command>
  void send(Command command, Then<Command> then);

  enum class Unfinished : std::uint8_t { interrupt, keep };

  /// Blocks until Codex has exited and every command is answered; later ones fail with `closed`.
  /// Call it off the loop.
  void stop(Unfinished turns);

 private:
  struct State;
  io::Loop& loop_;
  Settings settings_;
  std::unique_ptr<State> state_;
  bool stopped_ = false;
};

}  // namespace drover
