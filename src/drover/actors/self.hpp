#pragma once

// The part of CAF that Drover's actors use, and that yours can. An actor is a plain class:
//
//     class Counter {
//      public:
//       Counter(Self& self, Arguments...);
//       caf::behavior make_behavior();  // One handler for each type of message.
//       void stop();                    // Optional: wind down, then call `self.quit()`.
//     };

#include <drover/io/executor.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/settings.hpp>

#include <caf/all.hpp>

namespace drover {

/// Found by argument-dependent lookup, which makes every type of this namespace a message.
template <class T>
void is_local_message(const T&);

}  // namespace drover

template <class T>
  requires requires(const T& value) { is_local_message(value); }
struct caf::allowed_unsafe_message_type<T> : std::true_type {};

namespace drover {

class Self;

/// The duty to answer a request. CAF leaves the sender waiting for ever when a promise is dropped;
/// this one then answers `closed`.
template <class T>
class Promise {
 public:
  explicit Promise(caf::response_promise promise) : promise_(std::move(promise)) {}
  Promise(Promise&& other) noexcept : promise_(std::exchange(other.promise_, {})) {}
  Promise& operator=(Promise&& other) noexcept {
    std::swap(promise_, other.promise_);
    return *this;
  }
  ~Promise() { deliver(Error{ErrorCode::closed, "the session is closed"}); }

  bool pending() const { return promise_.pending(); }

  /// Only the first answer counts.
  void deliver(Result<T> result) {
    if (promise_.pending()) std::exchange(promise_, {}).deliver(std::move(result));
  }

 private:
  caf::response_promise promise_;
};

/// A handler that answers `promise` with the `Result` that it gets.
template <class T>
auto answering(Promise<T> promise) {
  return [shared = std::make_shared<Promise<T>>(std::move(promise))](Result<T> result) {
    shared->deliver(std::move(result));
  };
}

/// A pending call of `Self::after`. Destroying or overwriting it cancels the call.
class Timer {
 public:
  Timer() = default;
  Timer(Timer&& other) noexcept : self_(std::exchange(other.self_, nullptr)), id_(other.id_) {}
  Timer& operator=(Timer&& other) noexcept {
    std::swap(self_, other.self_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~Timer();

 private:
  friend class Self;
  Timer(Self* self, caf::message_id id) : self_(self), id_(id) {}

  Self* self_ = nullptr;
  caf::message_id id_;
};

/// Sends a message that needs no answer. One to no actor, or to one that has ended, is dropped.
template <class Message>
void tell(const caf::actor& receiver, Message message) {
  if (receiver) caf::anon_send(receiver, std::move(message));
}

/// Work to be done inside an actor.
struct Invoke {
  io::Job job;
};

/// An actor's view of itself. Every function given to it runs inside the actor, and never after
/// the actor has ended.
class Self : public caf::event_based_actor {
 public:
  explicit Self(caf::actor_config& config);

  /// Sends a request, and calls `then` with the `Result` of its `Reply`: `closed` if the receiver
  /// has ended. Receivers hold a `Promise` and keep the deadlines, so none is set here.
  template <class Message, class Then>
  void ask(const caf::actor& receiver, Message message, Then then) {
    using Answer = Result<typename Message::Reply>;
    auto shared = std::make_shared<Then>(std::move(then));
    request(receiver, caf::infinite, std::move(message))
        .then([shared](Answer& answer) { (*shared)(std::move(answer)); },
              [shared](const caf::error&) {
                (*shared)(Answer(Error{ErrorCode::closed, "the session is closed"}));
              });
  }

  /// Takes on the answer to the `Message` being handled.
  template <class Message>
  Promise<typename Message::Reply> promise() {
    return Promise<typename Message::Reply>(make_response_promise());
  }

  [[nodiscard]] Timer after(Duration delay, io::Job job);

  /// Calls `on_end` when `other` ends, with no error if it ended as it should.
  void watch(const caf::actor& other, std::function<void(const caf::error&)> on_end);
  void unwatch(const caf::actor& other);

  /// Gives a handle through which any thread may call `function`. The actor keeps the function
  /// until the last handle is gone, so what it captures is never touched elsewhere.
  template <class Function>
  auto callback(Function function) {
    auto kept = std::make_shared<Function>(std::move(function));
    auto* target = kept.get();
    return [keeper = keep(std::move(kept)), target](auto... arguments) {
      tell(*keeper, Invoke{[target, ... arguments = std::move(arguments)]() mutable {
        (*target)(std::move(arguments)...);
      }});
    };
  }

  /// Runs `work`, which may block and must not touch the actor, and calls `then` with its `Result`.
  template <class Work, class Then>
  void offload(const io::Executor& executor, Work work, Then then) {
    executor([work = std::move(work), done = callback(std::move(then))] { done(attempt(work)); });
  }

  std::chrono::steady_clock::time_point now() { return clock().now(); }

 protected:
  /// The supervisor, or anyone else, asks this actor to end.
  virtual void on_stop() = 0;

  void on_exit() override;

 private:
  friend class Timer;
  void cancel(caf::message_id timer);

  /// Holds `object` until the handle that this gives is gone, or the actor ends.
  std::shared_ptr<const caf::actor> keep(std::shared_ptr<void> object);

  std::map<const void*, std::shared_ptr<void>> kept_;
  std::map<caf::actor_addr, std::function<void(const caf::error&)>> watched_;
};

template <class State>
class Hosted final : public Self {
 public:
  using Construct = std::function<void(std::optional<State>&, Self&)>;

  Hosted(caf::actor_config& config, Construct construct)
      : Self(config), construct_(std::move(construct)) {}

 private:
  /// The state is built by the first message, so that what it throws ends this actor alone.
  caf::behavior make_behavior() override {
    return {[this](caf::spawn_atom) {
      std::exchange(construct_, nullptr)(state_, *this);
      become(state_->make_behavior());
    }};
  }

  void on_stop() override {
    if constexpr (requires { state_->stop(); }) {
      state_->stop();
    } else {
      quit();
    }
  }

  void on_exit() override {
    state_.reset();
    Self::on_exit();
  }

  Construct construct_;
  std::optional<State> state_;
};

/// Starts an actor whose state is `State(self, arguments...)`.
template <class State, class... Arguments>
caf::actor spawn(caf::actor_system& system, Arguments... arguments) {
  const typename Hosted<State>::Construct construct =
      [... arguments = std::move(arguments)](std::optional<State>& state, Self& self) mutable {
        state.emplace(self, std::move(arguments)...);
      };
  caf::actor actor = system.spawn<Hosted<State>>(construct);
  // CAF 0.17 leaves a reference with the spawning thread, and its shutdown waits for that thread.
  caf::logger::set_current_actor_system(nullptr);
  tell(actor, caf::spawn_atom::value);
  return actor;
}

}  // namespace drover
