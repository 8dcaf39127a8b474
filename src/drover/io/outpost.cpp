// Drover's end on the far side of a launcher: see `passage.hpp`. It runs one program under a
// keeper, and ends all of that when its stdin ends or falls silent.
//
// `outpost LOCK_FILE BYTE` instead ends the outpost that holds this byte, and waits for that.
//
// A program of its own, linked statically, so that it runs on any Linux of Drover's architecture.

#include <drover/io/files.hpp>
#include <drover/io/frames.hpp>
#include <drover/io/strays.hpp>

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <functional>
#include <map>
#include <span>
#include <system_error>
#include <vector>

namespace drover::io {
namespace {

using Kind = Frame::Kind;
using Clock = std::chrono::steady_clock;
using Strings = std::vector<std::string>;

constexpr int eviction_milliseconds = 20'000;
constexpr int pause_milliseconds = 10;

template <class Number>
Number checked(Number result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

/// Takes a byte of `file` from the outpost that has it, which ends for that.
void take_lock(const File& file, std::uint32_t byte) {
  const struct flock wanted{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  for (int waited = 0; fcntl(file.get(), F_SETLK, &wanted) != 0; waited += pause_milliseconds) {
    if ((errno != EAGAIN && errno != EACCES) || waited > eviction_milliseconds)
      checked(-1, "cannot take over from an earlier run");
    auto held = wanted;
    // A holder in another PID namespace has no id here.
    if (fcntl(file.get(), F_GETLK, &held) == 0 && held.l_type != F_UNLCK && held.l_pid > 0) {
      kill(held.l_pid, SIGTERM);
      kill(held.l_pid, SIGCONT);
    }
    poll(nullptr, 0, pause_milliseconds);
  }
}

std::vector<char*> pointers(Strings& strings) {
  std::vector<char*> list;
  list.reserve(strings.size() + 1);
  for (auto& string : strings) list.push_back(string.data());
  list.push_back(nullptr);
  return list;
}

pid_t spawn(Strings arguments, char* const* variables, const std::array<int, 3>& stdio) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int target = 0; const int source : stdio)
    posix_spawn_file_actions_adddup2(&actions, source, target++);
  pid_t id = 0;
  errno = posix_spawn(&id, arguments[0].c_str(), &actions, nullptr, pointers(arguments).data(),
                      variables);
  if (errno != 0) checked(-1, arguments[0].c_str());
  posix_spawn_file_actions_destroy(&actions);
  return id;
}

/// Its own complaint is on stderr.
void run_script(const std::string& script) {
  if (script.empty()) return;
  const File nothing("/dev/null", O_RDONLY);
  int status = 0;
  waitpid(spawn({"/bin/sh", "-ec", script}, environ, {nothing.get(), STDERR_FILENO, STDERR_FILENO}),
          &status, 0);
  if (status != 0) throw std::runtime_error("cannot prepare the program");
}

/// A descriptor that never blocks, with what waits to be written to it.
struct Stream {
  File file{};
  std::string unwritten{};
  bool closing = false;      ///< Once all is written.
  std::size_t unpassed = 0;  ///< Read from a connection, and not passed on by Drover yet.

  explicit Stream(int descriptor = -1) : file(descriptor) {
    if (descriptor >= 0) fcntl(descriptor, F_SETFL, O_NONBLOCK);
  }

  bool is_open() const { return file.get() >= 0; }

  /// Empty if there is nothing now. At the end it closes.
  std::string_view read() {
    static std::array<char, 65536> chunk;
    const auto size = ::read(file.get(), chunk.data(), chunk.size());
    if (size == 0 || (size < 0 && errno != EAGAIN)) file = File();
    return {chunk.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
  }

  /// Gives the bytes that it wrote. After an error it closes.
  std::size_t flush() {
    const auto size = unwritten.empty() ? 0 : write(file.get(), unwritten.data(), unwritten.size());
    if (size < 0 && errno != EAGAIN) *this = Stream();
    const auto written = size > 0 ? static_cast<std::size_t>(size) : 0;
    unwritten.erase(0, written);
    if (closing && unwritten.empty()) file = File();
    return written;
  }
};

class Outpost {
 public:
  Outpost() {
    // Commands have our user, and must not reach our stdin through /proc.
    prctl(PR_SET_DUMPABLE, 0);
    sigset_t all;
    sigfillset(&all);
    // The keeper wants them blocked too.
    sigprocmask(SIG_SETMASK, &all, nullptr);  // NOLINT(concurrency-mt-unsafe): it has one thread
    signals_ = File(checked(signalfd(-1, &all, SFD_CLOEXEC), "signalfd"));
    to_drover_.unwritten = outpost_greeting;
  }
  Outpost(const Outpost&) = delete;
  Outpost& operator=(const Outpost&) = delete;

  /// The locks go only behind this.
  ~Outpost() {
    if (keeper_ == 0) return;
    kill(keeper_, SIGUSR1);
    waitpid(keeper_, nullptr, 0);
  }

  void run() {
    while (!dismissed_ && silent_beats_ <= beats_of_silence && from_drover_.is_open()) {
      flush();
      if (!to_drover_.is_open()) return;
      wait();
      if (Clock::now() >= next_beat_) beat();
    }
  }

 private:
  void send(const Frame& frame) {
    if (!to_drover_.closing) frame.append_to(to_drover_.unwritten);
  }

  void flush() {
    input_.flush();
    for (auto& [id, connection] : connections_) {
      if (const auto size = connection.flush()) send({Kind::passed, id, std::to_string(size)});
      if (!connection.is_open()) send({Kind::closed, id});
    }
    std::erase_if(connections_, [](const auto& entry) { return !entry.second.is_open(); });
    to_drover_.flush();
  }

  void wait() {
    std::vector<pollfd> sources;
    std::vector<std::function<void()>> handlers;
    const auto watch = [&](const File& file, short events, std::function<void()> handler) {
      sources.push_back({file.get(), events, 0});
      handlers.push_back(std::move(handler));
    };
    const auto watch_for_room = [&](const Stream& stream) {
      if (!stream.unwritten.empty()) watch(stream.file, POLLOUT, [] {});
    };
    if (to_drover_.unwritten.size() < window_bytes) {
      watch(output_.file, POLLIN, [this] { pass_output(); });
      watch(errors_.file, POLLIN, [this] { pass_errors(); });
      for (std::size_t i = 0; i < listeners_.size() && connections_.size() < max_connections; ++i)
        watch(listeners_[i], POLLIN, [this, i] { accept(i); });
    }
    for (auto& entry : connections_) {
      watch_for_room(entry.second);
      if (entry.second.unpassed < window_bytes)
        watch(entry.second.file, POLLIN, [this, &entry] { pass_data(entry.first, entry.second); });
    }
    watch_for_room(input_);
    watch_for_room(to_drover_);
    watch(from_drover_.file, POLLIN, [this] { receive(); });
    watch(signals_, POLLIN, [this] { on_signal(); });
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(next_beat_ - Clock::now());
    poll(sources.data(), sources.size(), static_cast<int>(std::max<long>(left.count(), 0)));
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (sources[i].revents != 0) handlers[i]();
    }
  }

  /// Beats are counted, not the time: a machine that has slept has heard no silence.
  void beat() {
    ++silent_beats_;
    next_beat_ = Clock::now() + beat_;
    if (keeper_ != 0) send({Kind::beat, static_cast<std::uint32_t>(kept_memory(keeper_) >> 10U)});
  }

  void receive() {
    silent_beats_ = 0;
    frames_.feed(from_drover_.read());
    while (const auto frame = frames_.next()) obey(*frame);
  }

  void obey(const Frame& frame) {
    const auto connection = connections_.find(frame.number);
    const bool connected = connection != connections_.end();
    switch (frame.kind) {
      case Kind::lock:
        if (locks_.get() < 0) locks_ = open_locks(text(Kind::lock_file));
        return take_lock(locks_, frame.number);
      case Kind::listen:
        return listen();
      case Kind::start:
        return start(std::chrono::milliseconds(frame.number));
      case Kind::input:
        if (input_.is_open()) input_.unwritten += frame.bytes;
        return;
      case Kind::close_input:
        input_.closing = true;
        return;
      case Kind::signal:
        if (keeper_ != 0)
          kill(keeper_, frame.number == SIGKILL ? SIGUSR1 : static_cast<int>(frame.number));
        return;
      case Kind::sweep:
        if (const auto marks = std::exchange(texts_[Kind::mark], {}); keeper_ != 0)
          end_strays(keeper_, {{marks.begin(), marks.end()}, {}});
        return;
      case Kind::data:
        if (connected) connection->second.unwritten += frame.bytes;
        return;
      case Kind::passed:
        if (connected) connection->second.unpassed -= std::stoul(std::string(frame.bytes));
        return;
      case Kind::closed:
        if (connected) connection->second.closing = true;
        return;
      case Kind::beat:
        return;
      default:
        texts_[frame.kind].emplace_back(frame.bytes);
    }
  }

  static File open_locks(const fs::path& path) {
    make_private_dir(path.parent_path());
    return {path, O_RDWR | O_CREAT};
  }

  const std::string& text(Kind kind) const { return texts_.at(kind).front(); }

  void listen() {
    const auto& listener = listeners_.emplace_back(
        checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-reinterpret-cast): as the socket calls have it
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    checked(bind(listener.get(), generic, size), "cannot listen on loopback");
    checked(::listen(listener.get(), SOMAXCONN), "cannot listen on loopback");
    checked(getsockname(listener.get(), generic, &size), "getsockname");
    send({Kind::port, ntohs(address.sin_port)});
  }

  void start(std::chrono::milliseconds beat) {
    run_script(text(Kind::setup));
    fs::current_path(text(Kind::cwd));
    // As `raise_descriptor_limit` does for a Codex on Drover's machine.
    if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
      limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65536));
      setrlimit(RLIMIT_NOFILE, &limit);
    }
    auto variables = texts_[Kind::variable];
    variables.push_back("KEEPER_PARENT=" + std::to_string(getpid()));
    for (int i = 0; const auto& argument : texts_[Kind::argument])
      variables.push_back("KEEPER_" + std::to_string(i++) + "=" + argument);
    const auto make_pipe = [](Stream& ours, std::size_t our_end) {
      std::array<int, 2> ends{};
      checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
      ours = Stream(ends.at(our_end));
      return File(ends.at(1 - our_end));
    };
    const std::array theirs{make_pipe(input_, 1), make_pipe(output_, 0), make_pipe(errors_, 0)};
    keeper_ = spawn({text(Kind::keeper)}, pointers(variables).data(),
                    {theirs[0].get(), theirs[1].get(), theirs[2].get()});
    beat_ = beat;
    next_beat_ = Clock::now() + beat;
    send({Kind::started});
  }

  /// These two tell whether there was any.
  bool pass_output() {
    if (!output_.is_open()) return false;
    const auto bytes = output_.read();
    if (!output_.is_open()) send({Kind::output_closed});
    if (bytes.empty()) return false;
    if (!std::exchange(has_spoken_, true)) run_script(text(Kind::on_first_output));
    send({Kind::output, 0, bytes});
    return true;
  }

  bool pass_errors() {
    const auto bytes = errors_.read();
    if (!bytes.empty()) send({Kind::errors, 0, bytes});
    return !bytes.empty();
  }

  void accept(std::size_t index) {
    const int descriptor = accept4(listeners_[index].get(), nullptr, nullptr, SOCK_CLOEXEC);
    if (descriptor < 0) return;
    const int on = 1;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    connections_.try_emplace(++last_connection_, descriptor);
    send({Kind::opened, last_connection_, std::string(1, static_cast<char>(index))});
  }

  void pass_data(std::uint32_t id, Stream& connection) {
    const auto bytes = connection.read();
    connection.unpassed += bytes.size();
    if (!bytes.empty()) send({Kind::data, id, bytes});
  }

  void on_signal() {
    signalfd_siginfo signal{};
    checked(read(signals_.get(), &signal, sizeof signal), "signalfd");
    dismissed_ |= signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGHUP;
    int status = 0;
    if (keeper_ == 0 || waitpid(keeper_, &status, WNOHANG) != keeper_) return;
    keeper_ = 0;
    while (pass_output() || pass_errors()) {
    }
    send({Kind::ended, static_cast<std::uint32_t>(status)});
    to_drover_.closing = true;
  }

  Stream from_drover_{STDIN_FILENO};
  Stream to_drover_{STDOUT_FILENO};
  Stream input_;
  Stream output_;
  Stream errors_;
  File signals_;
  File locks_;
  FrameReader frames_;
  std::map<Kind, Strings> texts_;
  std::vector<File> listeners_;
  std::map<std::uint32_t, Stream> connections_;
  std::uint32_t last_connection_ = 0;
  pid_t keeper_ = 0;
  std::chrono::milliseconds beat_ = std::chrono::seconds(30);
  Clock::time_point next_beat_ = Clock::now() + beat_;
  int silent_beats_ = 0;
  bool has_spoken_ = false;
  bool dismissed_ = false;
};

}  // namespace
}  // namespace drover::io

int main(int count, char** values) try {
  const std::span arguments(values, static_cast<std::size_t>(count));
  if (count != 3) {
    drover::io::Outpost().run();
  } else if (access(arguments[1], F_OK) == 0) {
    drover::io::take_lock({arguments[1], O_RDWR},
                          static_cast<std::uint32_t>(std::stoul(arguments[2])));
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
