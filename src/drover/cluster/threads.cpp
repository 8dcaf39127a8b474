#include <drover/cluster/threads.hpp>
#include <drover/io/log.hpp>
#include <drover/messages/error.hpp>

namespace drover::cluster {
namespace {

void run_logged(const io::Job& job) {
  const auto done = attempt([&] { return job(), Done{}; });
  if (!done.ok() && done.error().code != ErrorCode::closed) io::log_error(done.error().message);
}

}  // namespace

void Strands::post(const SessionId& session, std::function<void(const LetGo&)> job) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return;
  const auto [entry, is_free] = waiting_.try_emplace(session);
  entry->second.push_back(std::move(job));
  if (is_free) start_next(session);
}

void Strands::post(io::Job job) {
  const std::lock_guard lock(mutex_);
  if (!is_closed_) start(std::move(job));
}

void Strands::start_next(const SessionId& session) {
  auto& jobs = waiting_.at(session);
  if (jobs.empty()) return static_cast<void>(waiting_.erase(session));
  start([this, session, job = std::move(jobs.front())] {
    bool holds = true;
    const LetGo let_go = [&] {
      const std::lock_guard lock(mutex_);
      if (std::exchange(holds, false)) start_next(session);
    };
    run_logged([&] { job(let_go); });
    let_go();
  });
  jobs.pop_front();
}

void Strands::start(io::Job job) {
  ++running_;
  threads_.post([this, job = std::move(job)]() mutable {
    run_logged(std::exchange(job, nullptr));
    const std::lock_guard lock(mutex_);
    if (--running_ == 0) idle_.notify_all();
  });
}

void Strands::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  idle_.wait(lock, [this] { return running_ == 0; });
}

Chore::Chore(std::function<Duration()> job)
    : thread_(io::start_thread([this, job = std::move(job)] {
        for (bool goes_on = true; goes_on;) {
          Duration pause = std::chrono::seconds(1);
          run_logged([&] { pause = job(); });
          std::unique_lock lock(mutex_);
          wake_.wait_for(lock, pause, [this] { return is_over_ || is_hurried_; });
          is_hurried_ = false;
          goes_on = !is_over_;
        }
      })) {}

Chore::~Chore() {
  {
    const std::lock_guard lock(mutex_);
    is_over_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Chore::hurry() {
  const std::lock_guard lock(mutex_);
  is_hurried_ = true;
  wake_.notify_one();
}

}  // namespace drover::cluster
