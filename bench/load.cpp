// drover-load [SESSIONS [STREAMING [SECONDS]]]: runs `drover serve` on the scripted app-server with
// a reader for each session, while so many of them stream 20,000 deltas a second between them. It
// fails if a reader misses or repeats anything.

#include <drover/io/files.hpp>
#include <drover/io/process.hpp>
#include <drover/measure/process_tree.hpp>
#include <drover/messages/text.hpp>

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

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

  auto descriptors() const { return std::distance(fs::directory_iterator(proc() / "fd"), {}); }

 private:
  fs::path proc() const { return fs::path("/proc") / std::to_string(process_->id()); }

  io::TempDir folder_{"/var/tmp", "drover-load-"};
  std::promise<std::string> greeting_;
  std::promise<void> exited_;
  io::Loop loop_;
  std::unique_ptr<io::Process> process_;
  std::uint16_t port_ = 0;
};

/// Reads many connections, checks that their events have no gap, and times each delta.
class Readers {
 public:
  void add(io::File connection) {
    epoll_event interest{EPOLLIN, {.ptr = &all_.emplace_back(std::move(connection))}};
    epoll_ctl(poller_.get(), EPOLL_CTL_ADD, all_.back().connection.get(), &interest);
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

  /// In milliseconds, of the deltas since `delays` was cleared.
  double delay(double share) const {
    auto left = share * std::accumulate(delays.begin(), delays.end(), 0.0);
    std::size_t tenths = 0;
    for (; left > 0; ++tenths) left -= delays.at(tenths);
    return static_cast<double>(tenths) / 10;
  }

  std::vector<double> delays =
      std::vector<double>(100'000);  ///< How many took so many tenths of a millisecond.
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t deltas = 0;
  std::size_t finished = 0;
  std::size_t closed = 0;

 private:
  struct Reader {
    explicit Reader(io::File socket) : connection(std::move(socket)) {}

    io::File connection;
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
        ++delays.at(std::min(static_cast<std::size_t>(now_ - written) / 100, delays.size() - 1));
      }
    } else if (line.find(R"("status":"completed")") != std::string_view::npos) {
      ++finished;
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
    const auto interval = 1'000'000 * streaming / deltas_a_second;
    const auto count = (seconds + margin_seconds) * deltas_a_second / streaming;
    std::vector<std::string> requests(std::min<std::size_t>(streaming, 100));
    for (std::size_t i = 0; i < streaming; ++i)
      requests[i % requests.size()] +=
          turn(std::to_string(i * sessions_ / streaming), "paced",
               fmt::format(R"(script: [{{"stream":{},"every_us":{}}}])", count, interval));
    for (const auto& bytes : requests) readers_.add(server_.send(bytes));

    fmt::print(
        "\n| Second | Deltas a second | Median, ms | p99, ms | Server's CPU | RSS, MiB | "
        "Descriptors |\n|--:|--:|--:|--:|--:|--:|--:|\n");
    read_for(Seconds(margin_seconds - 1));
    constexpr std::size_t rows = 5;
    for (std::size_t row = 1; row <= rows; ++row) {
      std::ranges::fill(readers_.delays, 0);
      const auto [deltas, cpu] = std::pair(readers_.deltas, server_.cpu_seconds());
      const auto time = read_for(Seconds(seconds) / rows).count();
      fmt::print("| {} | {:.0f} | {:.1f} | {:.1f} | {:.0f}% | {} | {} |\n", seconds * row / rows,
                 static_cast<double>(readers_.deltas - deltas) / time, readers_.delay(0.5),
                 readers_.delay(0.99), 100 * (server_.cpu_seconds() - cpu) / time,
                 server_.mebibytes("VmRSS:"), server_.descriptors());
      static_cast<void>(std::fflush(stdout));
    }
    readers_.read_until([&] { return readers_.finished == sessions_ + streaming; });
    if (readers_.deltas != count * streaming)
      throw std::runtime_error("not every delta arrived once");
    fmt::print("\nPeak RSS: {} MiB\n", server_.mebibytes("VmHWM:"));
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
  /// The turns stream so much longer than they are measured, as they do not all begin at once.
  static constexpr std::size_t margin_seconds = 10;

  Seconds read_for(Seconds time) {
    const auto start = Clock::now();
    readers_.read_until([&] { return Clock::now() - start >= time; });
    return Clock::now() - start;
  }

  std::size_t sessions_;
  Server server_;
  Readers readers_;
  std::vector<io::File> stalled_;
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
