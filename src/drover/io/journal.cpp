#include <drover/io/journal.hpp>

#include <thread>

namespace drover::io {

void Journal::when_ready(Job job) {
  {
    const std::lock_guard lock(mutex_);
    if (backlog_bytes_ > max_backlog_bytes) return held_back_.push_back(std::move(job));
  }
  job();
}

void Journal::enqueue(Entry entry) {
  {
    const std::lock_guard lock(mutex_);
    backlog_bytes_ += entry.bytes;
    queue_.push_back(std::move(entry));
    if (std::exchange(draining_, true)) return;
  }
  writer_([this] { drain(); });
}

void Journal::drain() {
  for (;;) {
    const auto next = std::chrono::steady_clock::now() + pause_;
    std::vector<Entry> group;
    {
      const std::lock_guard lock(mutex_);
      group.swap(queue_);
      draining_ = !group.empty();
    }
    if (group.empty()) return;
    commit(std::move(group));
    std::this_thread::sleep_until(next);
  }
}

void Journal::commit(std::vector<Entry> group) {
  std::optional<Error> failure;
  try {
    store_.transact([&] {
      for (const auto& entry : group) entry.work(store_);
    });
  } catch (...) {
    failure = current_error();
  }

  std::size_t bytes = 0;
  for (auto& entry : group) {
    bytes += entry.bytes;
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
