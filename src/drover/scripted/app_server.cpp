// `drover-scripted-codex`: stands in for `codex app-server`, to measure the engine alone and to do
// what real Codex cannot be made to do. Its steps are listed in docs/testing.md.

#include <drover/io/files.hpp>
#include <drover/messages/text.hpp>
#include <drover/scripted/script.hpp>
#include <drover/scripted/tool_client.hpp>

#include <fmt/format.h>
#include <unistd.h>
#include <boost/algorithm/string/replace.hpp>

#include <condition_variable>
#include <iostream>
#include <mutex>
#include <random>
#include <thread>

namespace drover::scripted {
namespace {

std::string setting(const char* name, const char* usual) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : usual;
}

class AppServer {
 public:
  AppServer() = default;
  AppServer(const AppServer&) = delete;
  AppServer& operator=(const AppServer&) = delete;

  ~AppServer() {
    {
      const std::lock_guard lock(mutex_);
      is_over_ = true;
    }
    changed_.notify_one();
    if (pacer_.joinable()) pacer_.join();
  }

  void handle(const JsonView& message) {
    const std::lock_guard lock(mutex_);
    const auto method = message["method"].text();
    if (method.empty() || !message["id"].exists()) return;
    id_ = message["id"].copy();
    const auto params = message["params"];
    thread_ = params["threadId"].text();
    if (method == "initialize") {
      reply(
          JsonWriter().add("userAgent", "drover/" + setting("SCRIPTED_CODEX_VERSION", "0.177.4")));
    } else if (method == "thread/start" || method == "thread/resume") {
      if (thread_.empty()) thread_ = random_name();
      if (const auto server = params["config"]["mcp_servers"]["drover"]; server.exists())
        relay_.emplace(server);
      reply(JsonWriter().add("thread", JsonWriter().add("id", thread_).done()));
    } else if (method == "turn/start") {
      // A turn that goes on after a crash has no input.
      const auto input = params["input"].items();
      run_turn(input.empty() ? "" : input.back()["text"].text());
    } else {
      if (method == "thread/unsubscribe") turns_.erase(thread_);
      send(JsonWriter().add("id", id_).splice("result", "{}"));
      if (method == "turn/interrupt")
        std::erase_if(streams_, [&](const auto& entry) { return entry.second.thread == thread_; });
      if (method == "turn/interrupt") notify("turn/completed", "turn", turn("interrupted"));
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::string_view delta_tail = "\"}}\n";

  struct Stream {
    std::string thread;
    std::int64_t left;
    std::chrono::microseconds interval;
    std::string head;  ///< Of each line, up to the delta's text.
    std::string text{};
  };

  void begin_stream(const JsonView& step) {
    const std::chrono::microseconds interval(step["every_us"].integer().value_or(1000));
    notify("item/started", "item", message_item({}));
    const auto line = notification("item/agentMessage/delta", "delta", json_string("")).done().text;
    streams_.emplace(Clock::now() + interval * (random_() % 1000) / 1000,
                     Stream{thread_, step["stream"].integer().value_or(1), interval,
                            line.substr(0, line.size() - delta_tail.size() + 1)});
    if (!pacer_.joinable()) pacer_ = std::thread([this] { pace(); });
    changed_.notify_one();
  }

  /// Each delta is the time of its writing. Those that are due within a millisecond go together.
  void pace() {
    std::string line;
    for (std::unique_lock lock(mutex_); !is_over_;) {
      while (!streams_.empty() && streams_.begin()->first <= Clock::now()) {
        auto due = streams_.extract(streams_.begin());
        auto& stream = due.mapped();
        const auto delta =
            std::to_string(Clock::now().time_since_epoch() / std::chrono::microseconds(1)) + ' ';
        write(line.assign(stream.head).append(delta).append(delta_tail));
        stream.text += delta;
        due.key() += stream.interval;
        if (--stream.left > 0) {
          streams_.insert(std::move(due));
        } else {
          thread_ = stream.thread;
          complete_turn(stream.text);
        }
      }
      if (streams_.empty()) {
        changed_.wait(lock);
      } else {
        changed_.wait_until(
            lock, std::max(streams_.begin()->first, Clock::now() + std::chrono::milliseconds(1)));
      }
    }
  }

  void run_turn(const std::string& prompt) {
    const auto number = ++turns_[thread_];
    reply(JsonWriter().add("turn", turn("inProgress")));
    notify("turn/started", "turn", turn("inProgress"));
    const auto steps = steps_of(prompt);
    if (steps.empty()) return answer(answer_pieces(number, prompt, deltas_));
    for (const auto& step : steps) perform(step);
  }

  void perform(const JsonView& step) {
    if (step["write"].exists()) {
      auto text = step["write"].text();
      boost::replace_all(text, "$thread", thread_);
      boost::replace_all(text, "$turn", turn_id());
      const auto padding = static_cast<std::size_t>(step["pad"].integer().value_or(0));
      if (const auto at = text.find("$pad"); at != std::string::npos)
        text.replace(at, 4, padding, 'x');
      const auto chunk = step["bytewise"].is_true() ? 1 : text.size();
      for (auto times = step["times"].integer().value_or(1); times > 0; --times) {
        for (std::size_t at = 0; at < text.size(); at += chunk) {
          output_.write(std::string_view(text).substr(at, chunk));
        }
      }
    }
    if (step["call"].exists()) time_calls(step);
    if (step["stream"].exists()) begin_stream(step);
    if (step["say"].exists()) answer({step["say"].text()});
    if (step["close_output"].is_true()) output_ = io::File();
    if (step["leave_child"].is_true() && fork() == 0) {
      // It holds stdout open until Drover lets go of stdin.
      while (std::cin.get() != EOF) {
      }
      _exit(0);
    }
    if (const auto status = step["exit"].integer()) _exit(static_cast<int>(*status));
  }

  /// Answers with the microseconds that each call took. It takes no request meanwhile.
  void time_calls(const JsonView& step) {
    const auto tool = step["call"].text();
    const auto arguments = step["arguments"].copy();
    std::vector<std::int64_t> times;
    for (auto left = step["times"].integer().value_or(1); left > 0; --left) {
      std::this_thread::sleep_for(std::chrono::milliseconds(step["pause"].integer().value_or(0)));
      const auto id = random_name();
      JsonWriter item;
      item.add("type", relay_ ? "mcpToolCall" : "dynamicToolCall")
          .add("id", id)
          .add("tool", tool)
          .add("arguments", arguments);
      if (relay_) item.add("server", "drover");
      const auto start = std::chrono::steady_clock::now();
      notify("item/started", "item", JsonWriter(item).done());
      const auto reply =
          relay_ ? relay_->call(id, tool, arguments) : call_dynamic(id, tool, arguments);
      times.push_back((std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1));
      const auto result = JsonView(reply)["result"];
      item.add("status", "completed").add("success", true);
      relay_ ? item.add("result", result.copy())
             : item.add("contentItems", result["contentItems"].copy());
      notify("item/completed", "item", item.done());
    }
    answer({fmt::format("[{}]", fmt::join(times, ","))});
  }

  std::string call_dynamic(const std::string& id, const std::string& tool,
                           const RawJson& arguments) {
    JsonWriter params;
    params.add("threadId", thread_)
        .add("turnId", turn_id())
        .add("callId", id)
        .add("tool", tool)
        .add("arguments", arguments);
    send(JsonWriter().add("id", id).add("method", "item/tool/call").add("params", params.done()));
    std::string reply;
    std::getline(std::cin, reply);
    return reply;
  }

  static RawJson message_item(const std::string& text) {
    return JsonWriter().add("type", "agentMessage").add("id", "m").add("text", text).done();
  }

  void answer(const std::vector<std::string>& pieces) {
    notify("item/started", "item", message_item({}));
    std::string text;
    for (const auto& piece : pieces) {
      notify("item/agentMessage/delta", "delta", json_string(piece));
      text += piece;
    }
    complete_turn(text);
  }

  void complete_turn(const std::string& text) {
    notify("item/completed", "item", message_item(text));
    const auto count = turns_[thread_];
    const auto total =
        JsonWriter().add("inputTokens", 100 * count).add("outputTokens", 10 * count).done();
    notify("thread/tokenUsage/updated", "tokenUsage", JsonWriter().add("total", total).done());
    notify("turn/completed", "turn", turn("completed"));
  }

  std::string turn_id() { return fmt::format("turn-{}", turns_[thread_]); }
  RawJson turn(std::string_view status) {
    return JsonWriter().add("id", turn_id()).add("status", status).done();
  }

  JsonWriter notification(std::string_view method, std::string_view key, const RawJson& value) {
    JsonWriter params;
    params.add("threadId", thread_).add("turnId", turn_id());
    if (key == "delta") params.add("itemId", "m");
    return std::move(
        JsonWriter().add("method", method).add("params", params.add(key, value).done()));
  }

  void notify(std::string_view method, std::string_view key, const RawJson& value) {
    auto message = notification(method, key, value);
    send(message);
  }

  void reply(JsonWriter& result) { send(JsonWriter().add("id", id_).add("result", result.done())); }

  void send(JsonWriter& message) { write(message.done().text + '\n'); }

  /// One write for each line, as Codex does.
  void write(std::string_view line) {
    if (output_.get() >= 0) output_.write(line);
  }

  io::File output_{STDOUT_FILENO};
  std::size_t deltas_ = std::stoul(setting("SCRIPTED_CODEX_DELTAS", "1"));
  std::map<std::string, std::size_t> turns_;
  std::optional<RelayClient> relay_;
  RawJson id_;
  std::string thread_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Clock::time_point, Stream> streams_;
  std::minstd_rand random_{static_cast<unsigned>(getpid())};
  bool is_over_ = false;
  std::thread pacer_;
};

}  // namespace
}  // namespace drover::scripted

int main() try {
  std::ios::sync_with_stdio(false);
  drover::scripted::AppServer server;
  for (std::string line; std::getline(std::cin, line);) server.handle(drover::JsonView(line));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
