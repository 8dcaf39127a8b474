#include <drover/io/files.hpp>
#include <drover/io/memory_file.hpp>
#include <drover/io/process.hpp>
#include <drover/messages/error.hpp>
#include <drover/messages/text.hpp>

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/resource.h>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/process/v2/process.hpp>

#include <future>

namespace drover::io {
namespace {

namespace asio = boost::asio;
using Descriptor = asio::posix::stream_descriptor;

using Clock = std::chrono::steady_clock;

constexpr std::size_t kept_error_bytes = 2048;

/// Codex writes each line by itself, and waking for one costs many times what handling it does.
/// After so many small reads in quick succession, a pipe is read only once in each `rest_time`.
constexpr std::size_t max_trickles = 3;
constexpr std::chrono::milliseconds rest_time{2};

[[noreturn]] void cannot_start(const Command& command, int error) {
  throw Failure(ErrorCode::process_exited,
                fmt::format("cannot start {}: {}", command.arguments.at(0),
                            std::generic_category().message(error)));
}

struct Pipe {
  explicit Pipe(const Command& command) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) cannot_start(command, errno);
    reader = File(ends[0]);
    writer = File(ends[1]);
  }

  File reader;
  File writer;
};

std::vector<char*> pointers(std::vector<std::string>& strings) {
  std::vector<char*> list;
  list.reserve(strings.size() + 1);
  for (auto& string : strings) list.push_back(string.data());
  list.push_back(nullptr);
  return list;
}

/// The launchers of Boost.Process 1.81 fork, which is slow from a large parent, and leak
/// descriptors.
pid_t spawn(const Command& command, const File& input, const File& output, const File& errors) {
  auto arguments = command.arguments;
  std::vector<std::string> variables;
  for (const auto& [name, value] : command.environment) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  const bool kept = !command.keeper.empty();
  const auto program = kept ? command.keeper.string() : arguments.at(0);
  if (kept) {
    variables.push_back(fmt::format("KEEPER_PARENT={}", getpid()));
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      variables.push_back(fmt::format("KEEPER_{}={}", i, arguments[i]));
    }
    if (command.lent) variables.push_back("KEEPER_LINK=" + command.lent->link().string());
    arguments = {"keeper"};
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  int last = STDERR_FILENO;
  if (kept && command.lent)
    posix_spawn_file_actions_adddup2(&actions, command.lent->descriptor(), ++last);
  posix_spawn_file_actions_addclosefrom_np(&actions, last + 1);
  posix_spawn_file_actions_addchdir_np(&actions, command.cwd.c_str());

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  kept ? sigfillset(&signals) : sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t id = 0;
  const int error = posix_spawnp(&id, program.c_str(), &actions, &attributes,
                                 pointers(arguments).data(), pointers(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) cannot_start(command, error);
  return id;
}

/// A running child. Once started, it is touched on the loop's thread alone.
class Child : public std::enable_shared_from_this<Child> {
 public:
  Child(asio::io_context& context, const Command& command, ProcessEvents events)
      : events_(std::move(events)),
        kept_(!command.keeper.empty()),
        input_(context),
        output_(context),
        errors_(context),
        rest_(context) {
    Pipe input(command);
    Pipe output(command);
    Pipe errors(command);
    process_.emplace(context.get_executor(),
                     spawn(command, input.reader, output.writer, errors.writer));
    input_.assign(input.writer.release());
    output_.assign(output.reader.release());
    errors_.assign(errors.reader.release());
    output_.non_blocking(true);
    errors_.non_blocking(true);
  }

  int id() const { return process_->id(); }

  void start() {
    watch_errors();
    process_->async_wait(
        [self = shared_from_this()](const auto& error, int /*code*/) { self->on_exit(!error); });
  }

  void read() {
    if (abandoned_) return;
    if (trickles_ < max_trickles) return read_now();
    // The pipe leaves the loop meanwhile, or each write to it would still wake the thread.
    rest_.expires_after(rest_time);
    rest_.async_wait(
        [self = shared_from_this(), pipe = File(output_.release())](const auto&) mutable {
          if (self->abandoned_) return;
          self->output_.assign(pipe.release());
          self->read_now();
        });
  }

  void write(const std::string& bytes) {
    queued_ += bytes;
    flush();
  }

  void close_input() {
    closing_ = true;
    flush();
  }

  void signal(int number) {
    if (process_) ::kill(-process_->id(), kept_ && number == SIGKILL ? SIGUSR1 : number);
  }

  void abandon() {
    abandoned_ = true;
    events_ = {};
    signal(SIGKILL);
    boost::system::error_code ignored;
    for (auto* pipe : {&input_, &output_, &errors_}) pipe->close(ignored);
  }

 private:
  void read_now() {
    output_.async_read_some(asio::buffer(chunk_), [self = shared_from_this(), asked = Clock::now()](
                                                      const auto& error, std::size_t size) {
      if (self->abandoned_) return;
      if (error) return self->events_.output_closed();
      const bool trickle = size < self->chunk_.size() / 2 && Clock::now() - asked < rest_time;
      self->trickles_ = trickle ? self->trickles_ + 1 : 0;
      self->events_.output(std::string(self->chunk_.data(), size));
    });
  }

  void flush() {
    if (!writing_.empty()) return;
    if (queued_.empty()) {
      boost::system::error_code ignored;
      if (closing_) input_.close(ignored);
      return;
    }
    writing_ = std::exchange(queued_, {});
    // A child that stops reading shows in its exit or in a deadline, so errors need no report.
    asio::async_write(input_, asio::buffer(writing_), [self = shared_from_this()](auto&&...) {
      std::string().swap(self->writing_);
      self->flush();
    });
  }

  void watch_errors() {
    errors_.async_wait(Descriptor::wait_read, [self = shared_from_this()](const auto& error) {
      if (!error && self->take_errors()) self->watch_errors();
    });
  }

  /// Takes what stderr holds, up to a full pipe. Tells whether more can come.
  bool take_errors() {
    boost::system::error_code error;
    for (std::size_t taken = 0; !error && taken < pipe_bytes;) {
      const auto size = errors_.read_some(asio::buffer(error_chunk_), error);
      exit_.add_errors({error_chunk_.data(), size});
      taken += size;
    }
    return !error || error == asio::error::would_block;
  }

  void on_exit(bool status_known) {
    const int status = process_->native_exit_code();
    if (status_known && WIFEXITED(status)) exit_.code = WEXITSTATUS(status);
    if (status_known && WIFSIGNALED(status)) exit_.signal = WTERMSIG(status);
    // Its destructor would otherwise signal whichever child has the id by then.
    process_->detach();
    process_.reset();
    asio::post(errors_.get_executor(), [self = shared_from_this()] {
      self->take_errors();
      if (!self->abandoned_) self->events_.exited(self->exit_);
    });
  }

  static constexpr std::size_t pipe_bytes = 65536;

  ProcessEvents events_;
  bool kept_;
  std::optional<boost::process::v2::process> process_;  ///< Empty once it has exited.
  Descriptor input_;
  Descriptor output_;
  Descriptor errors_;
  asio::steady_timer rest_;
  std::size_t trickles_ = 0;
  std::string queued_;
  std::string writing_;
  Exit exit_;
  std::array<char, pipe_bytes> chunk_{};
  std::array<char, 4096> error_chunk_{};
  bool closing_ = false;
  bool abandoned_ = false;
};

class LocalProcess final : public Process {
 public:
  LocalProcess(Loop& loop, const Command& command, ProcessEvents events)
      : loop_(loop),
        child_(std::make_shared<Child>(loop.context(), command, std::move(events))),
        id_(child_->id()) {
    loop_.post([child = child_] { child->start(); });
  }
  LocalProcess(const LocalProcess&) = delete;
  LocalProcess& operator=(const LocalProcess&) = delete;

  ~LocalProcess() override {
    loop_.post([child = child_] { child->abandon(); });
  }

  void read() override {
    loop_.post([child = child_] { child->read(); });
  }
  void write(std::string bytes) override {
    loop_.post([child = child_, bytes = std::move(bytes)] { child->write(bytes); });
  }
  void close_input() override {
    loop_.post([child = child_] { child->close_input(); });
  }
  void signal(int number) override {
    loop_.post([child = child_, number] { child->signal(number); });
  }
  int id() const override { return id_; }
  std::size_t memory() const override { return kept_memory(id_); }
  std::function<bool(const Marks&)> stray_ender() const override {
    return [id = id_](const Marks& marks) { return end_strays(id, marks); };
  }

 private:
  Loop& loop_;
  std::shared_ptr<Child> child_;
  int id_;
};

}  // namespace

void Exit::add_errors(std::string_view bytes) {
  errors += bytes;
  if (errors.size() <= kept_error_bytes) return;
  // Whole lines go, so that no part of a secret is left where redaction cannot know it.
  const auto line_end = errors.find('\n', errors.size() - kept_error_bytes);
  errors.erase(0, line_end == std::string::npos ? line_end : line_end + 1);
}

std::string Exit::describe() const {
  if (code < 0 && signal == 0 && !errors.empty()) return fmt::format("was lost: {}", trim(errors));
  auto text = signal != 0 ? fmt::format("was killed by signal {}", signal)
                          : fmt::format("exited with status {}", code);
  if (const auto said = trim(errors); !said.empty()) text += fmt::format(": {}", said);
  return text;
}

Launcher local_launcher(Loop& loop) {
  return [&loop](const Command& command, ProcessEvents events) {
    return std::make_unique<LocalProcess>(loop, command, std::move(events));
  };
}

Finished run_command(const Command& command, Duration deadline, std::string input,
                     const std::function<void()>& on_reply) {
  const auto end = std::chrono::steady_clock::now() + deadline;
  std::string output;
  std::promise<void> closed;
  std::promise<Exit> exited;
  Finished finished;
  {
    Loop loop;
    bool awaiting_reply = on_reply != nullptr;
    std::shared_ptr<Child> child;
    const auto on_output = [&](const std::string& bytes) {
      output += bytes;
      if (bytes.contains('\n') && std::exchange(awaiting_reply, false)) {
        on_reply();
        child->close_input();
      }
      child->read();
    };
    child = std::make_shared<Child>(
        loop.context(), command,
        ProcessEvents{on_output, [&] { closed.set_value(); },
                      [&](Exit exit) { exited.set_value(std::move(exit)); }});
    loop.post([&] {
      child->start();
      child->write(input);
      if (!awaiting_reply) child->close_input();
      child->read();
    });

    auto exit = exited.get_future();
    if (exit.wait_until(end) == std::future_status::timeout)
      loop.post([&] { child->signal(SIGKILL); });
    finished.exit = exit.get();
    // A grandchild may hold stdout open for ever.
    closed.get_future().wait_for(std::chrono::seconds(1));
    std::promise<void> abandoned;
    loop.post([&] {
      child->abandon();
      abandoned.set_value();
    });
    abandoned.get_future().wait();
  }
  finished.output = std::move(output);
  return finished;
}

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    if (const auto sign = text.find('='); sign != std::string_view::npos) {
      environment.emplace(text.substr(0, sign), text.substr(sign + 1));
    }
  }
  return environment;
}

void raise_descriptor_limit() {
  // Some programs loop over every possible descriptor, so more is not better.
  constexpr rlim_t enough = 65536;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= enough) return;
  limit.rlim_cur = std::min(limit.rlim_max, enough);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace drover::io
