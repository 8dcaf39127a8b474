#include <drover/io/loop.hpp>
#include <drover/io/workers.hpp>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

namespace drover::io {

namespace asio = boost::asio;

struct Loop::State {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  std::thread thread = start_thread([this] { context.run(); });
};

Loop::Loop() : state_(std::make_unique<State>()) {}

Loop::~Loop() {
  state_->work.reset();
  state_->thread.join();
}

void Loop::post(Job job) { asio::post(state_->context, std::move(job)); }

asio::io_context& Loop::context() { return state_->context; }

}  // namespace drover::io
