#include <drover/io/journal.hpp>

namespace drover::io {

void Journal::when_ready(Job job) {
  {
    const std::lock_guard lock(mutex_);
    if (backlog_bytes_ > max_backlog_bytes) return held_back_.push_back(std::move(job));
  }
  job();
}

std::shared_ptr<Store> Journal::take_reader() {
  const std::lock_guard lock(reader_mutex_);
  if (readers_.empty()) readers_.push_back(std::make_unique<Store>(state_dir_));
  auto* reader = readers_.back().release();
  readers_.pop_back();
  return {reader, [this](Store* done) {
            const std::lock_guard returning(reader_mutex_);
            readers_.emplace_back(done);
          }};
}

void Journal::enqueue(Entry entry) {
  {
    const std::lock_guard lock(mutex_);
    backlog_bytes_ += entry.load.bytes;
    if (entry.load.urgent && !std::exchange(urgent_, true)) hurry_.notify_one();
    queue_.push_back(std::move(entry));
    if (std::exchange(draining_, true)) return;
  }
  writer_([this] { drain(); });
}

void Journal::drain() {
  std::unique_lock lock(mutex_);
  while (!queue_.empty()) {
    hurry_.wait_until(lock, last_commit_ + pace_.relaxed, [this] { return urgent_; });
    hurry_.wait_until(lock, last_commit_ + pace_.urgent, [] { return false; });
    // After a lull a few need not wait, such as those between a new session and its first turn.
    constexpr int burst = 4;
    const auto now = std::chrono::steady_clock::now();
    last_commit_ =
        urgent_ ? std::max(last_commit_ + pace_.urgent, now - burst * pace_.urgent) : now;
    urgent_ = false;
    auto group = std::exchange(queue_, {});
    lock.unlock();
    commit(std::move(group));
    lock.lock();
  }
  draining_ = false;
}

/// The writer's own checkpoint would hold up every reader until the disk has all of it. So the
/// tidier catches up with the log, and keeps the writer waiting only for the last few commits.
void Journal::tidy(std::size_t work) {
  constexpr std::size_t work_per_checkpoint = 16384;
  if (store_.has_traces()) {
    const std::lock_guard lock(checkpoint_mutex_);
    store_.wipe_traces();
  }
  work_since_checkpoint_ += work;
  if (!tidier_ || work_since_checkpoint_ < work_per_checkpoint) return;
  work_since_checkpoint_ = 0;
  tidier_([this] {
    const std::lock_guard lock(checkpoint_mutex_);
    attempt([this] {
      const auto store = take_reader();
      store->checkpoint();
      store->checkpoint();
      const std::lock_guard between_commits(commit_mutex_);
      return store->checkpoint(), Done{};
    });
  });
}

void Journal::commit(std::vector<Entry> group) {
  std::optional<Error> failure;
  try {
    const std::lock_guard committing(commit_mutex_);
    store_.transact([&] {
      for (const auto& entry : group) entry.work(store_);
    });
  } catch (...) {
    failure = current_error();
  }

  tidy(group.size());

  std::size_t bytes = 0;
  for (auto& entry : group) {
    bytes += entry.load.bytes;
    entry.work = nullptr;
    std::exchange(entry.done, nullptr)(failure);
  }
  std::vector<Job> released;
  {
    const std::lock_guard lock(mutex_);
    backlog_bytes_ -= bytes;
    if (backlog_bytes_ <= max_backlog_bytes / 2) released.swap(held_back_);
  }
  for (const auto& job : released) job();
}

}  // namespace drover::io
