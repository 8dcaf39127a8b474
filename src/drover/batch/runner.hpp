#pragma once

#include <drover/batch/identity.hpp>
#include <drover/batch/result.hpp>
#include <drover/batch/workplaces.hpp>
#include <drover/engine/engine.hpp>

namespace drover::batch {

/// Whether this would fail every other task too. The task is left for the next run to take up.
bool stops_batch(const std::optional<Error>& error);

/// Runs attempts: each has a workplace, a session, its turns and its check. Any thread may use it.
class Runner {
 public:
  struct Listener {
    std::function<void(const std::optional<Usage>&)> step;
    std::function<void(const std::string&)> notice;
  };

  Runner(Engine& engine, const Identity& identity, Workplaces& workplaces, Listener listener)
      : engine_(engine),
        identity_(identity),
        workplaces_(workplaces),
        listener_(std::move(listener)) {}

  /// `number` counts from 0. Whatever goes wrong is in the outcome.
  Attempt run(const QueuedTask& queued, const Task& task, std::size_t number);

  /// Before any `run`: the attempt that had this session starts anew, although it has completed.
  void give_up(std::string session) { given_up_.insert(std::move(session)); }

  /// Interrupts what runs, and whatever would.
  void cancel();
  bool is_cancelled() const;

 private:
  struct Work;

  std::pair<std::string, std::filesystem::path> find_session(const QueuedTask& queued,
                                                             const Task& task,
                                                             std::size_t number) const;
  void converse(Work& work);
  void conclude(Work& work);
  void check(Work& work);
  void observe(const Work& work, const Event& event) const;

  /// What the future from `start` gives; nothing if the batch was cancelled before.
  template <class Start>
  auto unless_cancelled(Session& session, const Start& start)
      -> std::optional<decltype(start().get())>;

  Engine& engine_;
  const Identity& identity_;
  Workplaces& workplaces_;
  Listener listener_;
  std::set<std::string> given_up_;
  mutable std::mutex mutex_;
  std::set<Session*> running_;
  bool cancelled_ = false;
};

}  // namespace drover::batch
