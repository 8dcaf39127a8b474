#pragma once

#include <drover/io/executor.hpp>
#include <drover/io/store.hpp>

#include <condition_variable>
#include <mutex>

namespace drover::io {

/// The one writer of a `Store`. Work runs in the order given, and all that gathers during one
/// commit shares the next. Any thread may call it.
class Journal {
 public:
  /// Past this many unwritten bytes, `when_ready` holds its callers back.
  static constexpr std::size_t max_backlog_bytes = 16U << 20U;

  /// The least time from one commit to the next. A commit costs far more than its rows, so this
  /// bounds the cost under load; one that follows a lull starts at once.
  struct Pace {
    std::chrono::microseconds urgent{};
    std::chrono::microseconds relaxed{};
  };

  struct Load {
    std::size_t bytes = 0;
    bool urgent = true;  ///< False if no work waits for it, as for the middle of an answer.
  };

  /// Commits run on `writer`, and under load checkpoints run beside them on `tidier`. Both must
  /// finish their jobs before this is destroyed, the writer first.
  Journal(const fs::path& state_dir, Executor writer, Pace pace, bool on_mount = false,
          Executor tidier = {})
      : state_dir_(state_dir),
        store_(state_dir, on_mount),
        writer_(std::move(writer)),
        tidier_(std::move(tidier)),
        pace_(pace) {}

  /// Calls `work(store)`, and once that is committed or has failed, `done(Result)`, both on the
  /// writer. `work` may throw `Failure` before it writes; any other error fails its whole group.
  template <class Work, class Then>
  void submit(Work work, Then done, Load load = {0, true}) {
    auto result = std::make_shared<Result<decltype(work(store_))>>();
    enqueue({[work = std::move(work), result](Store& store) {
               try {
                 *result = work(store);
               } catch (const Failure& failure) {
                 *result = failure.error();
               }
             },
             [done = std::move(done), result](const std::optional<Error>& failure) {
               if (failure) *result = *failure;
               done(std::move(*result));
             },
             load});
  }

  /// Gives what `work(store)` makes of all that is committed now. It blocks, on the caller's thread
  /// and a connection of its own, so that a long read holds up no commit.
  template <class Work>
  auto read(const Work& work) {
    auto reader = take_reader();
    decltype(work(*reader)) result;
    reader->transact([&] { result = work(*reader); }, Store::Access::read);
    return result;
  }

  /// Runs `job` as soon as the backlog is within its bound: usually before returning.
  void when_ready(Job job);

 private:
  struct Entry {
    std::function<void(Store&)> work;
    std::function<void(const std::optional<Error>&)> done;
    Load load;
  };

  /// It is kept for the next read once the handle is gone.
  std::shared_ptr<Store> take_reader();
  void enqueue(Entry entry);
  void drain();
  void commit(std::vector<Entry> group);
  void tidy(std::size_t work);

  fs::path state_dir_;
  Store store_;
  std::mutex reader_mutex_;
  std::vector<std::unique_ptr<Store>> readers_;
  Executor writer_;
  Executor tidier_;
  std::mutex checkpoint_mutex_;
  std::mutex commit_mutex_;
  std::size_t work_since_checkpoint_ = 0;
  Pace pace_;
  std::mutex mutex_;
  std::condition_variable hurry_;
  std::vector<Entry> queue_;
  std::vector<Job> held_back_;
  std::size_t backlog_bytes_ = 0;
  bool draining_ = false;
  bool urgent_ = false;
  std::chrono::steady_clock::time_point last_commit_;
};

}  // namespace drover::io
