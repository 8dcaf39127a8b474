#pragma once

#include <support/simulation.hpp>

namespace drover::test {

/// What has happened outside Drover, across its restarts.
struct Outside {
  fs::path state;
  std::size_t last_id = 0;
  std::set<std::string> loaded;        ///< Threads that some process has open.
  std::map<std::string, int> effects;  ///< How often each step of each task was carried out.
  std::map<std::string, std::string> commands;  ///< Those that run, with their threads.
  std::map<std::string, Strings> seen;  ///< By task: the user's texts that its answer was based on.
};

/// A Codex that works by itself, a small step at a time. The prompt `NAME:TOOLS` is a task with one
/// call for each letter, `c` for a command and `h` for a host tool; its answer is `done NAME`. Like
/// Codex, it reports work before it stores it, and goes by its thread's history alone.
class ActingCodex {
 public:
  ActingCodex(std::shared_ptr<FakeCodex> pipes, Outside& outside);
  ActingCodex(const ActingCodex&) = delete;
  ActingCodex& operator=(const ActingCodex&) = delete;
  ~ActingCodex();

  /// False if it has nothing to do.
  bool step(Dice& dice);

  FakeCodex& pipes() { return *pipes_; }

  bool frozen = false;
  bool loses_next_ending = false;

 private:
  struct Thread {
    fs::path file;  ///< Empty if it is ephemeral.
    Strings items{};
    Strings unwritten{};
    std::string turn{};
    std::string last_turn = "{}";
    std::deque<io::Job> plan{};
    std::deque<std::pair<std::string, std::string>> inputs{};
    std::string awaited{};  ///< The request that it waits to have answered.
    std::string answer{};
  };

  void handle(const std::string& line);
  std::string serve(const std::string& method, const JsonView& params);
  std::string open(const std::string& method, const JsonView& params);
  void think(const std::string& id);
  void plan_call(const std::string& id, const std::string& step, bool is_host_tool);
  void plan_answer(const std::string& id, const std::string& text);
  void end_turn(const std::string& id, const std::string& status);
  void remember(const std::string& id, const std::string& item);
  void notify(const std::string& id, const std::string& method, const std::string& members);
  void unload(const std::string& id);
  void end_commands(const std::string& id);
  static void flush(Thread& thread);

  std::shared_ptr<FakeCodex> pipes_;
  Outside& outside_;
  std::deque<std::string> inbox_;
  std::map<std::string, Thread> threads_;
  Strings released_;  ///< Threads whose commands may still run.
};

}  // namespace drover::test
