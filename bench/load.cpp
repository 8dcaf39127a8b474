// drover-load [SESSIONS [STREAMING [SECONDS]]]: runs `drover serve` on the scripted app-server with
// a reader for each session, while so many of them stream 20,000 deltas a second between them, in
// one turn after another. It fails if a reader misses or repeats anything.

#include <drover/io/files.hpp>
#include <drover/io/process.hpp>
#include <drover/measure/process_tree.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <deque>
#include <future>
#include <iostream>
#include <numeric>
#include <thread>

namespace drover {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::size_t deltas_a_second = 20'000;
constexpr std::size_t replayed_events = 500'000;
constexpr std::size_t stalled_readers = 100;
constexpr std::size_t answer_deltas = 400;

std::string request(std::string_view line, std::string_view body = {}) {
  return fmt::format(
      "{} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer load\r\nContent-Length: "
      "{}\r\n\r\n{}",
      line, body.size(), body);
}

std::string turn(std::string_view session, std::string_view id, std::string_view prompt) {
  return request(fmt::format("PUT /v1/sessions/{}/turns/{}", session, id),
                 JsonWriter().add("prompt", prompt).done().text);
}

class Server {
 public:
  Server() {
    const auto programs = fs::read_symlink("/proc/self/exe").parent_path();
    auto environment = io::current_environment();
    environment["DROVER_TOKEN"] = "load";
    process_ = io::local_launcher(loop_)(
        {{programs / "drover", "serve", "--offline", "--config", "/dev/null", "--listen",
          "127.0.0.1:0", "--state-dir", folder_.path() / "state", "--codex",
          programs / "drover-scripted-codex", "--set", "session.group=load", "--set",
          "session.history=journal", "--set", "timeouts.idle=3600"},
         environment,
         folder_.path()},
        {[this](const std::string& line) { greeting_.set_value(line); },
         [this] { greeting_.set_value(":0"); }, [this](const io::Exit&) { exited_.set_value(); }});
    process_->read();
    const auto line = greeting_.get_future().get();
    port_ = static_cast<std::uint16_t>(std::stoi(line.substr(line.rfind(':') + 1)));
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  ~Server() {
    process_->signal(SIGTERM);
    exited_.get_future().wait();
  }

  io::File send(std::string_view bytes) const {
    io::File connection(socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{AF_INET, htons(port_), {htonl(INADDR_LOOPBACK)}};
    if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      io::throw_errno("the server");
    connection.write(bytes);
    return connection;
  }

  double cpu_seconds() const { return measure::own_cpu_seconds(process_->id()); }

  /// `field` is one of /proc's, such as `VmRSS:`.
  std::size_t mebibytes(std::string_view field) const {
    const auto status = read_file(proc() / "status", 1U << 16U);
    return std::stoul(status.substr(status.find(field) + field.size())) >> 10U;
  }

  /// Listing them would hold up the readers, so it is done only where Linux does not count them.
  std::int64_t descriptors() const {
    struct stat folder{};
    if (stat((proc() / "fd").c_str(), &folder) == 0 && folder.st_size > 0) return folder.st_size;
    return std::distance(fs::directory_iterator(proc() / "fd"), {});
  }

 private:
  fs::path proc() const { return fs::path("/proc") / std::to_string(process_->id()); }

  io::TempDir folder_{"/var/tmp", "drover-load-"};
  std::promise<std::string> greeting_;
  std::promise<void> exited_;
  io::Loop loop_;
  std::unique_ptr<io::Process> process_;
  std::uint16_t port_ = 0;
};

/// How many deltas took so many tenths of a millisecond.
class Delays {
 public:
  void add(std::int64_t microseconds) {
    ++counts_.at(std::min(static_cast<std::size_t>(microseconds) / 100, counts_.size() - 1));
  }

  void add(const Delays& other) {
    std::ranges::transform(counts_, other.counts_, counts_.begin(), std::plus{});
  }

  double count() const { return std::accumulate(counts_.begin(), counts_.end(), 0.0); }

  /// In milliseconds, rounded up.
  double percentile(double share) const {
    std::size_t tenths = 0;
    for (auto left = share * count(); left > 0; ++tenths) left -= counts_.at(tenths);
    return static_cast<double>(tenths) / 10;
  }

 private:
  std::vector<double> counts_ = std::vector<double>(100'000);
};

/// Reads many connections, checks that their events have no gap, and times each delta.
class Readers {
 public:
  io::File& add(io::File connection) {
    epoll_event interest{EPOLLIN, {.ptr = &all_.emplace_back(std::move(connection), all_.size())}};
    epoll_ctl(poller_.get(), EPOLL_CTL_ADD, all_.back().connection.get(), &interest);
    return all_.back().connection;
  }

  void read_until(const std::function<bool()>& is_done) {
    std::array<epoll_event, 256> ready{};
    while (!is_done()) {
      const int count = epoll_wait(poller_.get(), ready.data(), ready.size(), 120'000);
      if (count == 0) throw std::runtime_error("the server has gone silent");
      for (int i = 0; i < count; ++i)
        read_from(*static_cast<Reader*>(ready.at(static_cast<std::size_t>(i)).data.ptr));
      // On loopback the writer pays for waking a reader, as it would not for one on another
      // machine.
      if (std::cmp_less(count, ready.size())) std::this_thread::sleep_for(200us);
    }
  }

  /// Hears of each turn's end, with the number of its connection.
  std::function<void(std::size_t)> on_finished = [](std::size_t) {};
  Delays delays;
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t deltas = 0;
  std::size_t finished = 0;
  std::size_t closed = 0;

 private:
  struct Reader {
    Reader(io::File socket, std::size_t place) : connection(std::move(socket)), number(place) {}

    io::File connection;
    std::size_t number;
    std::string rest;
    std::uint64_t seq = 0;
  };

  void read_from(Reader& reader) {
    const auto size = read(reader.connection.get(), chunk_.data(), chunk_.size());
    if (size <= 0) return ++closed, static_cast<void>(reader.connection = io::File());
    now_ = Clock::now().time_since_epoch() / 1us;
    std::string_view text = reader.rest.append(chunk_.data(), static_cast<std::size_t>(size));
    for (auto end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
      take(reader, text.substr(0, end));
      text.remove_prefix(end + 1);
    }
    reader.rest.erase(0, reader.rest.size() - text.size());
  }

  void take(Reader& reader, std::string_view line) {
    constexpr std::string_view delta = R"("id":"m","text":")";
    if (line.starts_with("id: ")) {
      ++events;
      if (line.substr(4) != std::to_string(++reader.seq))
        throw std::runtime_error("a reader missed or repeated an event");
    } else if (line.starts_with("Content-Type: ")) {
      if (line.ends_with("problem+json\r")) throw std::runtime_error("a request was refused");
      streams += line.ends_with("event-stream\r") ? 1 : 0;
    } else if (const auto at = line.find(delta); at != std::string_view::npos) {
      std::int64_t written = 0;
      for (auto read = std::from_chars(&line[at + delta.size()], line.end(), written);
           read.ec == std::errc{}; read = std::from_chars(read.ptr + 1, line.end(), written)) {
        ++deltas;
        delays.add(now_ - written);
      }
    } else if (line.contains(R"("status":"completed")")) {
      ++finished;
      on_finished(reader.number);
    }
  }

  io::File poller_{epoll_create1(0)};
  std::deque<Reader> all_;
  std::vector<char> chunk_ = std::vector<char>(256U << 10U);
  std::int64_t now_ = 0;
};

class Load {
 public:
  /// Every session has had a turn, so its thread is loaded.
  explicit Load(std::size_t sessions) : sessions_(sessions) {
    while (readers_.streams < sessions) {
      const auto end = std::min(readers_.streams + 500, sessions);
      for (auto i = readers_.streams; i < end; ++i) {
        readers_.add(server_.send(request(fmt::format("PUT /v1/sessions/{}", i)) +
                                  turn(std::to_string(i), "first", "hello") +
                                  request(fmt::format("GET /v1/sessions/{}/events", i))));
      }
      readers_.read_until([&] { return readers_.finished == end; });
    }
    fmt::print("{} live sessions with a reader each: {} MiB\n", sessions,
               server_.mebibytes("VmRSS:"));
  }

  /// Readers who never read ask for a long session, which fills their sockets, and for live ones.
  void stall_readers(std::size_t events) {
    // Deltas of two texts in turn, so that none are merged.
    constexpr std::string_view line =
        R"({{"method":"item/agentMessage/delta","params":{{"threadId":"$thread","turnId":"$turn","itemId":"{}","delta":" word"}}}})"
        "\n";
    const auto flood = JsonWriter()
                           .add("write", fmt::format(line, "a") + fmt::format(line, "b"))
                           .add("times", events / 2)
                           .done();
    Readers writing;
    writing.add(server_.send(request("PUT /v1/sessions/long") +
                             turn("long", "t", "script: [" + flood.text + R"(,{"say":"done"}])") +
                             request("GET /v1/sessions/long/events")));
    writing.read_until([&] { return writing.finished == 1; });
    for (std::size_t i = 0; i < stalled_readers; ++i)
      stalled_.push_back(server_.send(request(fmt::format(
          "GET /v1/sessions/{}/events", i % 10 == 0 ? "long" : std::to_string(i % sessions_)))));
  }

  void stream(std::size_t streaming, std::size_t seconds) {
    interval_ = std::chrono::microseconds(1'000'000 * streaming / deltas_a_second);
    for (auto& connection : senders_)
      connection = &readers_.add(server_.send(request("GET /healthz")));
    const auto start = Clock::now();
    const auto ramp = start_interval * streaming;
    end_ = start + ramp + 2 * margin + std::chrono::seconds(seconds);
    readers_.on_finished = [this](std::size_t session) { start_turn(session, answer_deltas); };
    for (std::size_t i = 0; i < streaming; ++i) {
      // First answers have every length, so that the turns do not end together.
      start_turn(i * sessions_ / streaming, 1 + i * 151 % answer_deltas);
      read_up_to(start + start_interval * i);
    }
    read_up_to(Clock::now() + margin);
    measure(seconds);
    readers_.read_until([&] { return readers_.finished == sessions_ + turns_; });
    if (readers_.deltas != deltas_) throw std::runtime_error("not every delta arrived once");
    fmt::print("\n{} turns; peak RSS: {} MiB\n", turns_, server_.mebibytes("VmHWM:"));
  }

  void replay(std::string_view what, const std::vector<std::string>& sessions) {
    Readers replaying;
    const auto start = Clock::now();
    for (const auto& session : sessions)
      replaying.add(
          server_.send(request(fmt::format("GET /v1/sessions/{}/events?follow=false", session))));
    replaying.read_until([&] { return replaying.closed == sessions.size(); });
    fmt::print("Replay of {}: {} events, {:.0f} a second\n", what, replaying.events,
               static_cast<double>(replaying.events) / Seconds(Clock::now() - start).count());
  }

 private:
  static constexpr auto start_interval = 500us;
  /// All sessions stream so long before they are measured, and afterwards.
  static constexpr auto margin = 1s;

  /// The last turn is cut to end with the run.
  void start_turn(std::size_t session, std::size_t most) {
    const auto left = end_ - Clock::now();
    if (left <= 0s) return;
    const auto count = std::min(most, static_cast<std::size_t>(left / interval_) + 1);
    deltas_ += count;
    ++turns_;
    senders_.at(turns_ % senders_.size())
        ->write(turn(
            std::to_string(session), std::to_string(turns_),
            fmt::format(R"(script: [{{"stream":{},"every_us":{}}}])", count, interval_.count())));
  }

  void measure(std::size_t seconds) {
    fmt::print(
        "\n| Second | Deltas a second | Median, ms | p99, ms | p99.9, ms | Server's CPU | RSS, MiB "
        "| "
        "Descriptors |\n|--:|--:|--:|--:|--:|--:|--:|--:|\n");
    const auto print_row = [this](const auto& name, const Delays& delays, Seconds time,
                                  double cpu) {
      fmt::print("| {} | {:.0f} | {:.1f} | {:.1f} | {:.1f} | {:.0f}% | {} | {} |\n", name,
                 delays.count() / time.count(), delays.percentile(0.5), delays.percentile(0.99),
                 delays.percentile(0.999), 100 * cpu / time.count(), server_.mebibytes("VmRSS:"),
                 server_.descriptors());
      static_cast<void>(std::fflush(stdout));
    };
    const std::size_t rows = std::min<std::size_t>(seconds, 10);
    Delays all;
    readers_.delays = {};
    const auto [start, first_cpu] = std::pair(Clock::now(), server_.cpu_seconds());
    auto [time, cpu] = std::pair(start, first_cpu);
    for (std::size_t row = 1; row <= rows; ++row) {
      read_up_to(start + std::chrono::milliseconds(1000 * seconds * row / rows));
      const auto delays = std::exchange(readers_.delays, {});
      const auto [last_time, last_cpu] =
          std::pair(std::exchange(time, Clock::now()), std::exchange(cpu, server_.cpu_seconds()));
      print_row(seconds * row / rows, delays, time - last_time, cpu - last_cpu);
      all.add(delays);
    }
    print_row("All", all, time - start, cpu - first_cpu);
  }

  void read_up_to(Clock::time_point time) {
    readers_.read_until([&] { return Clock::now() >= time; });
  }

  std::size_t sessions_;
  Server server_;
  Readers readers_;
  std::vector<io::File> stalled_;
  std::array<io::File*, 16> senders_{};
  std::chrono::microseconds interval_{};  ///< Between two deltas of a session.
  Clock::time_point end_;
  std::size_t turns_ = 0;
  std::size_t deltas_ = 0;
};

}  // namespace
}  // namespace drover

int main(int count, char** values) try {
  const std::size_t sessions = count > 1 ? std::stoul(values[1]) : 10'000;
  const std::size_t streaming =
      std::clamp<std::size_t>(count > 2 ? std::stoul(values[2]) : sessions, 1, sessions);
  drover::io::raise_descriptor_limit();
  drover::Load load(sessions);
  load.stall_readers(std::min(drover::replayed_events, 50 * sessions));
  load.stream(streaming, count > 3 ? std::stoul(values[3]) : 20);
  load.replay("one long session", {"long"});
  std::vector<std::string> streamed;
  for (std::size_t i = 0; i < std::min<std::size_t>(streaming, 200); ++i)
    streamed.push_back(std::to_string(i * sessions / streaming));
  load.replay("sessions that were written side by side", streamed);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "drover-load: " << error.what() << '\n';
  return 1;
}
