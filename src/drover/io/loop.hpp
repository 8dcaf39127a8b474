#pragma once

#include <drover/io/executor.hpp>

#include <memory>

namespace boost::asio {
class io_context;
}

namespace drover::io {

/// An event loop on a thread of its own.
class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  /// Waits for the work that is under way.
  ~Loop();

  void post(Job job);
  boost::asio::io_context& context();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::io
