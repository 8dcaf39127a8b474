#include <drover/io/frames.hpp>
#include <drover/io/passage.hpp>
#include <drover/io/shell_word.hpp>
#include <drover/io/url.hpp>
#include <drover/messages/error.hpp>

#include <fmt/core.h>
#include <sys/wait.h>
#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>

#include <atomic>
#include <csignal>

namespace drover::io {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using asio::ip::tcp;
using Kind = Frame::Kind;

constexpr Duration kill_grace = 1s;      // For the outpost to confirm a kill.
constexpr Duration last_frames = 250ms;  // A grandchild can hold the shell's stdout open.
constexpr Duration exit_grace = 20s;     // For the shell to follow its outpost.
constexpr std::size_t chunk_bytes = 64U << 10U;

[[noreturn]] void nonsense() { throw std::runtime_error("it sent what no outpost sends"); }

/// A connection that the far side has opened, carried on to this machine's loopback.
class Tunnel : public std::enable_shared_from_this<Tunnel> {
 public:
  Tunnel(asio::io_context& context, std::function<void(Kind, std::string_view)> send)
      : socket_(context), send_(std::move(send)) {}

  void open(const Url& url) {
    const auto port = static_cast<std::uint16_t>(std::stoul(url.port));
    std::vector<tcp::endpoint> places;
    for (const auto& host : url.host == "localhost" ? std::vector<std::string>{"127.0.0.1", "::1"}
                                                    : std::vector{url.host})
      places.emplace_back(asio::ip::make_address(host), port);
    asio::async_connect(socket_, places, [self = shared_from_this()](auto error, const auto&) {
      if (error || !self->send_) return self->finish();
      self->socket_.set_option(tcp::no_delay(true), error);
      self->connected_ = true;
      self->read();
      self->flush();
    });
  }

  void write(std::string_view bytes) {
    queued_ += bytes;
    if (queued_.size() > window_bytes + max_frame_bytes) nonsense();
    flush();
  }

  void on_passed(std::size_t size) {
    if (size > unpassed_) nonsense();
    unpassed_ -= size;
    read();
  }

  /// Nothing more is sent for it.
  void close() {
    send_ = nullptr;
    boost::system::error_code ignored;
    socket_.close(ignored);
  }

 private:
  void read() {
    if (!connected_ || unpassed_ >= window_bytes || std::exchange(reading_, true)) return;
    socket_.async_read_some(asio::buffer(chunk_),
                            [self = shared_from_this()](const auto& error, std::size_t size) {
                              if (error || !self->send_) return self->finish();
                              self->reading_ = false;
                              self->unpassed_ += size;
                              self->send_(Kind::data, {self->chunk_.data(), size});
                              self->read();
                            });
  }

  void flush() {
    if (!connected_ || !writing_.empty() || queued_.empty()) return;
    writing_ = std::exchange(queued_, {});
    // After an error, the reader still gets what the server has answered, and then the end.
    asio::async_write(socket_, asio::buffer(writing_),
                      [self = shared_from_this()](const auto& error, std::size_t size) {
                        if (error || !self->send_) return;
                        self->writing_.clear();
                        self->send_(Kind::passed, std::to_string(size));
                        self->flush();
                      });
  }

  void finish() {
    if (send_) send_(Kind::closed, {});
    close();
  }

  tcp::socket socket_;
  std::function<void(Kind, std::string_view)> send_;
  std::string queued_;
  std::string writing_;
  std::array<char, chunk_bytes> chunk_{};
  std::size_t unpassed_ = 0;
  bool connected_ = false;
  bool reading_ = false;
};

/// Drover's end of a passage, for the loop's thread alone. The far side is not trusted: it can
/// reach only the passage's URLs, and whatever it sends is bounded.
class NearEnd : public std::enable_shared_from_this<NearEnd> {
 public:
  NearEnd(Loop& loop, Executor blocking, Command command, ProcessEvents events)
      : loop_(loop),
        blocking_(std::move(blocking)),
        command_(std::move(command)),
        passage_(*command_.passage),
        events_(std::move(events)),
        beat_(std::in_place, loop),
        deadline_(std::in_place, loop) {}

  /// They keep this alive for as long as the shell runs.
  ProcessEvents shell_events() {
    const auto self = shared_from_this();
    return {[self](const std::string& bytes) { self->on_bytes(bytes); },
            [self] { self->on_shell_closed(); },
            [self](Exit exit) { self->on_shell_exit(std::move(exit)); }};
  }

  void begin(std::shared_ptr<Process> shell) {
    if (phase_ == Phase::gone) return;
    shell_ = std::move(shell);
    shell_->write(fmt::format("exec {}\n", shell_word(passage_.outpost.string())));
    if (!shell_exit_) deadline_->set(passage_.silence, [this] { give_up("it does not answer"); });
    pump();
  }

  void read() {
    wanted_ = true;
    pump();
  }

  /// What comes before the start waits for it, since the input needs the ports.
  void order(Kind kind, std::uint32_t number = 0, std::string bytes = {}) {
    if (phase_ < Phase::running) return held_.push_back({kind, number, std::move(bytes)});
    if (kind != Kind::input) return send({kind, number, bytes});
    for (const auto& [ours, theirs] : spellings_) {
      for (auto at = bytes.find(ours); at != std::string::npos;
           at = bytes.find(ours, at + theirs.size()))
        bytes.replace(at, ours.size(), theirs);
    }
    for (std::size_t at = 0; at < bytes.size(); at += max_frame_bytes)
      send({kind, 0, std::string_view(bytes).substr(at, max_frame_bytes)});
  }

  void signal(int number) {
    order(Kind::signal, static_cast<std::uint32_t>(number));
    if (number != SIGKILL || phase_ > Phase::running || shell_exit_) return;
    if (phase_ < Phase::running) return give_up("it was stopped while it started");
    deadline_->set(kill_grace, [this] { give_up("it did not confirm a kill"); });
  }

  void abandon() {
    events_ = {};
    if (phase_ != Phase::ended) release();
  }

  std::atomic<std::size_t> memory = 0;

 private:
  enum class Phase : std::uint8_t { calling, starting, running, ended, gone };

  struct Held {
    Kind kind;
    std::uint32_t number;
    std::string bytes;
  };

  void send(const Frame& frame) {
    if (!shell_ || phase_ > Phase::running) return;
    std::string bytes;
    frame.append_to(bytes);
    shell_->write(std::move(bytes));
  }

  void pump() {
    if (wanted_ && events_.output && (!output_.empty() || output_closed_)) {
      wanted_ = false;
      output_.empty() ? events_.output_closed() : events_.output(std::exchange(output_, {}));
    }
    if (shell_ && !shell_closed_ && output_.size() < chunk_bytes && !std::exchange(reading_, true))
      shell_->read();
  }

  void on_bytes(std::string_view bytes) {
    reading_ = false;
    silent_beats_ = 0;
    if (phase_ == Phase::calling) {
      preamble_ += bytes;
      const auto at = preamble_.find(outpost_greeting);
      if (at == std::string::npos) {
        preamble_.erase(0, preamble_.size() - std::min(preamble_.size(), outpost_greeting.size()));
        return pump();
      }
      bytes = std::string_view(preamble_).substr(at + outpost_greeting.size());
      send_command();
    }
    try {
      if (cause_.empty() && phase_ <= Phase::running) frames_.feed(bytes);
      for (std::optional<Frame> frame;
           cause_.empty() && phase_ <= Phase::running && (frame = frames_.next());)
        on_frame(*frame);
    } catch (const std::exception& error) {
      give_up(error.what());
    }
    pump();
  }

  void send_command() {
    phase_ = Phase::starting;
    for (const auto& argument : command_.arguments) send({Kind::argument, 0, argument});
    for (const auto& [name, value] : command_.environment)
      send({Kind::variable, 0, fmt::format("{}={}", name, value)});
    send({Kind::cwd, 0, command_.cwd.native()});
    send({Kind::keeper, 0, command_.keeper.native()});
    send({Kind::setup, 0, passage_.setup});
    send({Kind::on_first_output, 0, passage_.on_first_output});
    send({Kind::lock_file, 0, passage_.lock_file.native()});
    for (const auto byte : passage_.locks) send({Kind::lock, byte});
    for (std::size_t i = 0; i < passage_.urls.size(); ++i) send({Kind::listen});
    send({Kind::start, static_cast<std::uint32_t>(beat_time().count())});
  }

  Duration beat_time() const {
    return std::clamp<Duration>(passage_.silence / beats_of_silence, 1ms, 1h);
  }

  void on_frame(const Frame& frame) {
    const auto found = connections_.find(frame.number);
    const auto connection = found == connections_.end() ? nullptr : found->second;
    switch (frame.kind) {
      case Kind::port:
        return add_spelling(frame.number);
      case Kind::started:
        return on_started();
      case Kind::output:
        output_ += frame.bytes;
        return;
      case Kind::output_closed:
        output_closed_ = true;
        return;
      case Kind::errors:
        return exit_.add_errors(frame.bytes);
      case Kind::ended:
        return on_ended(static_cast<int>(frame.number));
      case Kind::beat:
        memory = std::size_t{frame.number} << 10U;
        return;
      case Kind::opened:
        return connect(frame);
      case Kind::data:
        if (connection) connection->write(frame.bytes);
        return;
      case Kind::passed:
        if (connection) connection->on_passed(std::stoul(std::string(frame.bytes)));
        return;
      case Kind::closed:
        if (connection) connections_.extract(found).mapped()->close();
        return;
      default:
        nonsense();
    }
  }

  void add_spelling(std::uint32_t port) {
    if (spellings_.size() >= passage_.urls.size()) nonsense();
    const auto& ours = passage_.urls[spellings_.size()];
    const auto url = parse_url(ours, "a URL");
    const auto path = std::min(ours.find('/', ours.find("//") + 2), ours.size());
    // Text in JSON has its quotes escaped, so only a member is spelled this way.
    spellings_.emplace_back(
        fmt::format(R"(url":"{}")", ours),
        fmt::format(R"(url":"{}://{}:{}{}")", url.tls ? "https" : "http",
                    url.host == "localhost" ? url.host : "127.0.0.1", port, ours.substr(path)));
  }

  void on_started() {
    if (phase_ != Phase::starting) nonsense();
    phase_ = Phase::running;
    if (!shell_exit_) deadline_->cancel();
    for (auto& held : std::exchange(held_, {}))
      order(held.kind, held.number, std::move(held.bytes));
    beat();
  }

  void beat() {
    // While our reader holds output back, we cannot hear anything.
    if (reading_ && silent_beats_++ > beats_of_silence) return give_up("it fell silent");
    send({Kind::beat});
    beat_->set(beat_time(), [this] { beat(); });
  }

  void connect(const Frame& frame) {
    const std::size_t index = frame.bytes.empty() ? 0 : static_cast<unsigned char>(frame.bytes[0]);
    if (index >= passage_.urls.size() || connections_.contains(frame.number) ||
        connections_.size() >= max_connections + passage_.urls.size())
      nonsense();
    const auto connection = connections_[frame.number] = std::make_shared<Tunnel>(
        loop_.context(),
        [this, id = frame.number](Kind kind, std::string_view bytes) { send({kind, id, bytes}); });
    connection->open(parse_url(passage_.urls[index], "a URL"));
  }

  /// The shell may take long to clear up, which nobody need wait for.
  void on_ended(int status) {
    phase_ = Phase::ended;
    if (WIFEXITED(status)) exit_.code = WEXITSTATUS(status);
    if (WIFSIGNALED(status)) exit_.signal = WTERMSIG(status);
    shell_->close_input();
    beat_->cancel();
    if (!shell_exit_) deadline_->set(exit_grace, [this] { release(); });
    report();
  }

  void report() {
    output_closed_ = true;
    pump();
    if (events_.exited) events_.exited(exit_);
  }

  void give_up(std::string cause) {
    if (cause_.empty()) cause_ = std::move(cause);
    if (shell_) shell_->signal(SIGKILL);
  }

  void on_shell_closed() {
    shell_closed_ = true;
    if (shell_exit_) return on_shell_gone();
    if (phase_ < Phase::ended)
      deadline_->set(exit_grace, [this] { give_up("it closed its output"); });
  }

  void on_shell_exit(Exit exit) {
    shell_exit_ = std::move(exit);
    if (shell_closed_) return on_shell_gone();
    if (deadline_) deadline_->set(last_frames, [this] { on_shell_gone(); });
  }

  void on_shell_gone() {
    const auto last = phase_;
    release();
    if (last > Phase::running) return;
    exit_.errors = fmt::format("the launcher `{}`{} {}", passage_.name, cause_.empty() ? "" : ":",
                               cause_.empty() ? shell_exit_.value_or(Exit{}).describe() : cause_);
    // A command that has had no input has done nothing, and ends with its outpost.
    if (last < Phase::running) return report();
    blocking_([self = shared_from_this()]() mutable {
      auto ended = attempt(self->passage_.end);
      auto& loop = self->loop_;
      loop.post([self = std::move(self), confirmed = ended.ok() && ended.value()] {
        self->exit_.may_run_on = !confirmed;
        self->report();
      });
    });
  }

  /// Leaves nothing of the loop's, so that any thread may destroy this.
  void release() {
    phase_ = Phase::gone;
    beat_.reset();
    deadline_.reset();
    for (const auto& entry : std::exchange(connections_, {})) entry.second->close();
    shell_.reset();
  }

  Loop& loop_;
  Executor blocking_;
  Command command_;
  const Passage& passage_;
  ProcessEvents events_;
  std::shared_ptr<Process> shell_;
  Phase phase_ = Phase::calling;
  std::optional<Alarm> beat_;
  std::optional<Alarm> deadline_;
  std::string preamble_;
  FrameReader frames_;
  std::vector<Held> held_;
  std::vector<std::pair<std::string, std::string>> spellings_;
  std::map<std::uint32_t, std::shared_ptr<Tunnel>> connections_;
  std::string output_;
  Exit exit_;
  std::optional<Exit> shell_exit_;
  std::string cause_;  ///< Why we have given the shell up.
  int silent_beats_ = 0;
  bool wanted_ = false;
  bool reading_ = false;
  bool output_closed_ = false;
  bool shell_closed_ = false;
};

class FarProcess final : public Process {
 public:
  FarProcess(Loop& loop, Executor blocking, const Command& command, ProcessEvents events)
      : loop_(loop),
        end_(std::make_shared<NearEnd>(loop, std::move(blocking), command, std::move(events))) {
    std::shared_ptr shell = local_launcher(loop)(command.passage->shell, end_->shell_events());
    id_ = shell->id();
    loop_.post([end = end_, shell = std::move(shell)] { end->begin(shell); });
  }
  FarProcess(const FarProcess&) = delete;
  FarProcess& operator=(const FarProcess&) = delete;

  ~FarProcess() override {
    loop_.post([end = std::move(end_)] { end->abandon(); });
  }

  void read() override {
    loop_.post([end = end_] { end->read(); });
  }
  void write(std::string bytes) override {
    loop_.post([end = end_, bytes = std::move(bytes)] { end->order(Kind::input, 0, bytes); });
  }
  void close_input() override {
    loop_.post([end = end_] { end->order(Kind::close_input); });
  }
  void signal(int number) override {
    loop_.post([end = end_, number] { end->signal(number); });
  }
  int id() const override { return id_; }
  std::size_t memory() const override { return end_->memory; }

  /// The outpost does that before all that follows, but gives no answer.
  std::function<bool(const Marks&)> stray_ender() const override {
    return [&loop = loop_, end = end_](const Marks& marks) {
      loop.post([end, marks] {
        for (const auto& mark : marks.ours) end->order(Kind::mark, 0, mark);
        end->order(Kind::sweep);
      });
      return false;
    };
  }

 private:
  Loop& loop_;
  std::shared_ptr<NearEnd> end_;
  int id_ = 0;
};

}  // namespace

Launcher passage_launcher(Loop& loop, Executor blocking) {
  return [&loop, blocking = std::move(blocking), local = local_launcher(loop)](
             const Command& command, ProcessEvents events) -> std::unique_ptr<Process> {
    if (!command.passage) return local(command, std::move(events));
    return std::make_unique<FarProcess>(loop, blocking, command, std::move(events));
  };
}

bool is_loopback_url(std::string_view url) {
  const auto host = parse_url(url, "the URL").host;
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && is_ip_address(host));
}

}  // namespace drover::io
