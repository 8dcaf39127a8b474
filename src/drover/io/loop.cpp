#include <drover/io/loop.hpp>
#include <drover/io/workers.hpp>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include <future>

namespace drover::io {

namespace asio = boost::asio;

struct Loop::State {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  std::thread thread = start_thread([this] { context.run(); });
};

Loop::Loop() : state_(std::make_unique<State>()) {}

Loop::~Loop() { join(); }

void Loop::join() {
  state_->work.reset();
  if (state_->thread.joinable()) state_->thread.join();
}

void Loop::call(const Job& job) {
  const auto task = std::make_shared<std::packaged_task<void()>>(job);
  auto done = task->get_future();
  post([task] { (*task)(); });
  done.get();
}

void Loop::post(Job job) { asio::post(state_->context, std::move(job)); }

asio::io_context& Loop::context() { return state_->context; }

struct Alarm::State {
  asio::steady_timer timer;
  Job job{};
  std::uint64_t generation = 0;
};

Alarm::Alarm(Loop& loop)
    : state_(std::make_shared<State>(State{asio::steady_timer(loop.context())})) {}

void Alarm::set(std::chrono::milliseconds delay, Job job) {
  state_->job = std::move(job);
  state_->timer.expires_after(delay);
  state_->timer.async_wait(
      [weak = std::weak_ptr(state_), generation = ++state_->generation](const auto&) {
        const auto state = weak.lock();
        if (state && state->generation == generation) std::exchange(state->job, nullptr)();
      });
}

void Alarm::cancel() {
  ++state_->generation;
  state_->timer.cancel();
  const auto dropped = std::exchange(state_->job, nullptr);
}

}  // namespace drover::io
