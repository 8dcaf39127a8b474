#include <drover/fronts/acp/wire.hpp>
#include <drover/io/files.hpp>

#include <fcntl.h>
#include <unistd.h>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/write.hpp>

#include <array>
#include <utility>
#include <vector>

namespace drover::acp {
namespace {

namespace asio = boost::asio;

constexpr std::size_t full_bytes = 1U << 20U;
constexpr std::size_t deaf_bytes = 32U << 20U;
constexpr std::chrono::seconds last_chance{2};

/// A standard stream, moved to a descriptor that no child inherits.
struct Stream {
  Stream(io::Loop& loop, int number, int replacement)
      : flags(fcntl(number, F_GETFL)), descriptor(loop.context()) {
    const int copy = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (copy < 0) io::throw_errno(number == STDIN_FILENO ? "stdin" : "stdout");
    descriptor.assign(copy);
    dup2(replacement, number);
  }

  /// A shell that shares the stream expects it to block.
  void close() {
    if (!descriptor.is_open()) return;
    fcntl(descriptor.native_handle(), F_SETFL, flags);
    boost::system::error_code ignored;
    descriptor.close(ignored);
  }

  int flags;
  asio::posix::stream_descriptor descriptor;
};

}  // namespace

struct Wire::State {
  explicit State(io::Loop& on)
      : loop(on),
        in(on, STDIN_FILENO, io::File("/dev/null", O_RDONLY).get()),
        out(on, STDOUT_FILENO, STDERR_FILENO),
        deadline(on) {}

  std::size_t backlog() const { return writing.size() + waiting.size(); }

  void read() {
    if (backlog() > deaf_bytes) return on_drained.emplace_back([this] { read(); }), void();
    in.descriptor.async_read_some(asio::buffer(buffer), [this](auto failed, std::size_t size) {
      if (failed || finishing) return end();
      framer.feed({buffer.data(), size}, on_line);
      read();
    });
  }

  void write() {
    writing = std::exchange(waiting, {});
    if (writing.empty()) return drained();
    asio::async_write(out.descriptor, asio::buffer(writing), [this](auto failed, std::size_t) {
      if (failed) {
        broken = true;
        waiting.clear();
        end();
      }
      write();
    });
  }

  void drained() {
    busy = false;
    for (const auto& job : std::exchange(on_drained, {})) job();
    if (finishing && !busy) close();
  }

  void end() {
    if (on_end) std::exchange(on_end, nullptr)();
  }

  void close() {
    broken = true;
    deadline.cancel();
    in.close();
    out.close();
  }

  io::Loop& loop;
  Stream in;
  Stream out;
  io::Alarm deadline;
  LineFramer framer{max_message_bytes};
  LineFramer::Sink on_line;
  io::Job on_end;
  std::vector<io::Job> on_drained;
  std::array<char, 1U << 16U> buffer{};
  std::string writing;
  std::string waiting;
  bool busy = false;  ///< A write is under way, or due.
  bool broken = false;
  bool finishing = false;
};

Wire::Wire(io::Loop& loop) : state_(std::make_unique<State>(loop)) {}

Wire::~Wire() = default;

void Wire::start(LineFramer::Sink on_line, io::Job on_end) {
  state_->on_line = std::move(on_line);
  state_->on_end = std::move(on_end);
  state_->read();
}

void Wire::send(std::string_view line) {
  if (state_->broken) return;
  state_->waiting.append(line).push_back('\n');
  // Lines that are made together share a write.
  if (!std::exchange(state_->busy, true)) state_->loop.post([this] { state_->write(); });
}

bool Wire::is_full() const { return state_->backlog() > full_bytes; }

void Wire::when_drained(io::Job job) {
  state_->busy ? state_->on_drained.push_back(std::move(job)) : state_->loop.post(std::move(job));
}

void Wire::finish() {
  state_->finishing = true;
  if (!state_->busy) return state_->close();
  state_->deadline.set(last_chance, [this] { state_->close(); });
}

}  // namespace drover::acp
