// `drover-scripted-codex`: stands in for `codex app-server`, to measure the engine alone and to do
// what real Codex cannot be made to do. Its steps are listed in docs/testing.md.

#include <drover/io/files.hpp>
#include <drover/messages/text.hpp>
#include <drover/scripted/script.hpp>

#include <fmt/core.h>
#include <unistd.h>
#include <boost/algorithm/string/replace.hpp>

#include <iostream>

namespace drover::scripted {
namespace {

std::string setting(const char* name, const char* usual) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : usual;
}

class AppServer {
 public:
  void handle(const JsonView& message) {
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
      reply(JsonWriter().add("thread", JsonWriter().add("id", thread_).done()));
    } else if (method == "turn/start") {
      // A turn that goes on after a crash has no input.
      const auto input = params["input"].items();
      run_turn(input.empty() ? "" : input.back()["text"].text());
    } else {
      if (method == "thread/unsubscribe") turns_.erase(thread_);
      send(JsonWriter().add("id", id_).splice("result", "{}"));
      if (method == "turn/interrupt") notify("turn/completed", "turn", turn("interrupted"));
    }
  }

 private:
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

  void answer(const std::vector<std::string>& pieces) {
    const auto item = [](const std::string& text) {
      return JsonWriter().add("type", "agentMessage").add("id", "m").add("text", text).done();
    };
    notify("item/started", "item", item({}));
    std::string text;
    for (const auto& piece : pieces) {
      notify("item/agentMessage/delta", "delta", json_string(piece));
      text += piece;
    }
    notify("item/completed", "item", item(text));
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

  void notify(std::string_view method, std::string_view key, const RawJson& value) {
    JsonWriter params;
    params.add("threadId", thread_).add("turnId", turn_id());
    if (key == "delta") params.add("itemId", "m");
    send(JsonWriter().add("method", method).add("params", params.add(key, value).done()));
  }

  void reply(JsonWriter& result) { send(JsonWriter().add("id", id_).add("result", result.done())); }

  /// One write for each line, as Codex does.
  void send(JsonWriter& message) {
    if (output_.get() >= 0) output_.write(message.done().text + '\n');
  }

  io::File output_{STDOUT_FILENO};
  std::size_t deltas_ = std::stoul(setting("SCRIPTED_CODEX_DELTAS", "1"));
  std::map<std::string, std::size_t> turns_;
  RawJson id_;
  std::string thread_;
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
