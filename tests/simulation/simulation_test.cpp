// Explores orderings of replies, interrupts, deadlines, receipts and crashes, and holds each to the
// rules in docs/architecture.md. `DROVER_SEED=N` replays one, and prints its events.

#include <simulation/acting_codex.hpp>

#include <iostream>
#include <list>

using namespace drover;
using namespace drover::test;

namespace {

const Strings session_names{"a", "b"};

class Run {
 public:
  explicit Run(unsigned seed) : dice_(seed) {
    for (const auto& id : session_names) {
      settings_[id] = {.history = chance(2) ? History::native : History::journal,
                       .tools = {{.name = "ask"}}};
      if (!chance(3)) settings_[id].group = "g";
      if (chance(3)) settings_[id].tools[0].permission = Permission::ask;
      if (chance(8)) settings_[id].recovery = Recovery::fail;
    }
    start();
    for (int i = 0; i < 24; ++i) {
      disturb(session_names[dice_.below(session_names.size())]);
      for (auto steps = dice_.below(chance(2) ? 30 : 200); steps > 0 && step();) --steps;
    }
    settle();
  }

  /// Gives what happened, without the times and the approvals, whose ids are random.
  std::string check(bool told = false) {
    std::string story;
    REQUIRE(unanswered_ == 0);
    for (const auto& id : session_names) {
      const auto events = world_->events(id);
      for (const auto& event : events)
        if (!event.type().starts_with("approval."))
          story += id + ' ' + event.json.substr(event.json.find("type") - 1) + '\n';
    }
    if (told) std::cout << story;
    for (const auto& id : session_names) check_session(id, world_->events(id));
    // Only the death of Drover can hide that a call was made.
    for (const auto& [step, times] : outside_.effects) {
      CAPTURE(step);
      if (restarts_ == 0) REQUIRE(times == 1);
    }
    world_.reset();
    REQUIRE(outside_.commands.empty());
    return story;
  }

 private:
  bool chance(std::size_t one_in) { return dice_.below(one_in) == 0; }

  void start() {
    auto next = std::make_unique<Simulation>(world_.get());
    ++life_;
    if (world_) {
      for (auto& codex : codexes_) codex.pipes().exit(-1);
      world_->on_launch = nullptr;
      ++restarts_;
    }
    world_ = std::move(next);
    unanswered_ = 0;
    // A caller whose answer was lost with Drover gives it again.
    for (const auto& [id, lines] : shown_) {
      for (const auto& line : lines) {
        if (JsonView(line)["asks"].is_true())
          approvals_.push_back({{id}, JsonView(line)["id"].text(), Decision::allow});
      }
    }
    outside_.state = world_->scratch / "state";
    world_->on_launch = [this](const auto& pipes) { codexes_.emplace_back(pipes, outside_); };
    for (const auto& id : session_names) {
      world_->open(id, settings_[id]);
      read(id);
    }
  }

  /// Nothing is heard from a Drover that has died.
  template <class Command, class Then>
  void send(Command command, Then then) {
    const int duty = std::same_as<Command, ReadEvents> ? 0 : 1;
    unanswered_ += duty;
    world_->post(std::move(command),
                 [=, this, life = life_](Result<typename Command::Reply> reply) {
                   if (life != life_) return;
                   unanswered_ -= duty;
                   if (reply.ok()) then(reply.value());
                 });
  }

  void read(const std::string& id) {
    send(ReadEvents{{id}, shown_[id].size()}, [this, id](const EventBatch& batch) {
      for (const auto& event : *batch.events) {
        shown_[id].push_back(event.json);
        if (const auto* request = event.as<ApprovalRequested>())
          approvals_.push_back({{id}, request->id, Decision::allow});
        if (const auto* call = event.as<ToolCall>(); call != nullptr && call->host)
          calls_.push_back({{id}, call->id, {true, "ok"}});
      }
      if (world_) read(id);
    });
  }

  bool step() {
    if (chance(2) && world_->step(dice_)) return true;
    const auto first = dice_.below(codexes_.size() + 1);
    for (std::size_t i = 0; i < codexes_.size(); ++i) {
      if (codexes_[(first + i) % codexes_.size()].step(dice_)) return true;
    }
    return world_->step(dice_);
  }

  void disturb(const std::string& id) {
    const auto name = fmt::format("{}{}", id, ++names_);
    auto* codex = codexes_.empty()
                      ? nullptr
                      : &codexes_[codexes_.size() - 1 -
                                  dice_.below(std::min<std::size_t>(codexes_.size(), 2))];
    const auto choice = dice_.below(24);
    if (choice < 7 || codex == nullptr) {
      const auto prompt = name + ':' + dice_.text({"c", "c", "h"}, 3);
      send(SubmitTurn{{id}, {prompt}},
           [=, this](const TurnAccepted& turn) { accepted_[id][turn.turn] = prompt; });
    } else if (choice < 11) {
      answer_calls();
    } else if (choice < 13) {
      send(SteerTurn{{id}, name, {name}},
           [=, this](const InputReceipt&) { steered_[id].insert(name); });
    } else if (choice < 14) {
      cancel(id);
    } else if (choice < 17) {
      codex->pipes().exit(1, chance(2));
    } else if (choice < 20) {
      world_->advance(Duration(dice_.below(chance(4) ? 70'000 : 2'000)));
    } else if (choice < 21) {
      world_->journal_stalled = !world_->journal_stalled && chance(2);
    } else if (choice < 22) {
      (chance(2) ? codex->frozen : codex->loses_next_ending) = true;
    } else if (choice < 23) {
      chance(2) ? send(UpdateSession{{id}, {.effort = name}}, [](Done) {})
                : send(WakeSession{{id}}, [](Done) {});
    } else if (chance(2)) {
      start();
    }
  }

  void answer_calls() {
    for (auto& answer : std::exchange(approvals_, {})) send(std::move(answer), [](Done) {});
    for (auto& answer : std::exchange(calls_, {}))
      send(std::move(answer), [](const ToolReceipt&) {});
  }

  /// Once it is confirmed, no command runs that the session's reader had seen before.
  void cancel(const std::string& id) {
    send(CancelTurn{{id}}, [this, before = shown_[id]](Done) {
      for (const auto& line : before)
        REQUIRE_FALSE(outside_.commands.contains(JsonView(line)["id"].text()));
    });
  }

  void settle() {
    world_->journal_stalled = false;
    for (auto& codex : codexes_) codex.frozen = false;
    for (int calm = 0; calm < 24; ++calm) {
      while (step() || !calls_.empty() || !approvals_.empty()) {
        answer_calls();
        calm = 0;
      }
      world_->advance(50ms * (1U << std::min(calm, 12)));
    }
  }

  void check_session(const std::string& id, const Events& events) {
    std::map<TurnId, Events> turns;
    for (const auto& event : events) {
      REQUIRE(event.seq == static_cast<std::uint64_t>(&event - events.data()) + 1);
      if (event.seq <= shown_[id].size()) REQUIRE(shown_[id][event.seq - 1] == event.json);
      if (!event.turn.empty()) turns[event.turn].push_back(event);
    }
    REQUIRE(shown_[id].size() == events.size());
    for (const auto& entry : accepted_[id]) REQUIRE(turns.contains(entry.first));

    std::map<std::string, InputStatus> inputs;
    for (const auto& receipt : all<InputReceipt>(events)) {
      REQUIRE((!inputs.contains(receipt.id) || inputs[receipt.id] == InputStatus::accepted));
      inputs[receipt.id] = receipt.status;
    }
    for (const auto& name : steered_[id]) REQUIRE(inputs.at(name) != InputStatus::accepted);

    Strings remembered;
    for (const auto& event : events) {
      const auto* outcome = event.as<TurnFinished>();
      if (outcome == nullptr || outcome->status != TurnStatus::completed ||
          !accepted_[id].contains(event.turn))
        continue;
      remembered.push_back(accepted_[id][event.turn]);
      check_answer(remembered, turns.at(event.turn));
    }
    for (const auto& entry : turns) check_turn(entry.second);
  }

  static void check_turn(const Events& events) {
    CAPTURE(events.front().turn.value);
    REQUIRE(events.front().type() == TurnQueued::type);
    REQUIRE(events.back().type() == TurnFinished::type);
    REQUIRE(all<TurnFinished>(events).size() == 1);
    REQUIRE(all<TurnStarted>(events).size() <= 1);
    REQUIRE(all<ApprovalRequested>(events).size() == all<ApprovalResolved>(events).size());
    std::set<std::string> steps;
    for (const auto& call : all<ToolCall>(events)) {
      CAPTURE(call.id);
      REQUIRE(steps.insert(JsonView(call.input.text)["command"].text()).second);
      REQUIRE(std::ranges::count(all<ToolResult>(events), call.id, &ToolResult::id) == 1);
      REQUIRE(std::ranges::count(all<ToolReceipt>(events), call.id, &ToolReceipt::id) ==
              (call.name == "ask" ? 1 : 0));
    }
  }

  /// The last of `prompts` has its own answer, shown whole, from a model that had them all once.
  void check_answer(const Strings& prompts, const Events& events) {
    const auto name = prompts.back().substr(0, prompts.back().find(':'));
    CAPTURE(name, outside_.seen[name]);
    REQUIRE(only<TurnFinished>(events).text == "done " + name);
    std::map<std::string, std::string> texts;
    for (const auto& delta : all<TextDelta>(events)) texts[delta.id] += delta.text;
    for (const auto& notice : all<Notice>(events)) {
      for (const auto& text : notice.abandoned) texts.erase(text);
    }
    REQUIRE_FALSE(texts.empty());
    for (const auto& text : texts) REQUIRE(text.second == "done " + name);
    for (const auto& prompt : prompts)
      REQUIRE(std::ranges::count(outside_.seen[name], prompt) == 1);
    for (const auto& receipt : all<InputReceipt>(events)) {
      if (receipt.status == InputStatus::accepted || receipt.status == InputStatus::unknown)
        continue;
      REQUIRE(std::ranges::count(outside_.seen[name], receipt.id) ==
              (receipt.status == InputStatus::applied ? 1 : 0));
    }
  }

  Dice dice_;
  Outside outside_;
  std::map<std::string, SessionSettings> settings_;
  std::map<std::string, Strings> shown_;
  std::map<std::string, std::map<TurnId, std::string>> accepted_;
  std::map<std::string, std::set<std::string>> steered_;
  std::vector<AnswerTool> calls_;
  std::vector<AnswerApproval> approvals_;
  int life_ = 0;
  int restarts_ = 0;
  int names_ = 0;
  int unanswered_ = 0;
  std::deque<ActingCodex> codexes_;
  std::unique_ptr<Simulation> world_;
};

unsigned number_from(const char* variable, unsigned usual) {
  const char* given = secure_getenv(variable);
  return given != nullptr ? static_cast<unsigned>(std::stoul(given)) : usual;
}

}  // namespace

TEST_CASE("the rules hold, whatever happens in whatever order") {
  if (const auto seed = number_from("DROVER_SEED", 0); seed != 0) {
    INFO("seed " << seed);
    Run(seed).check(true);
    return;
  }
  const auto seed = GENERATE(range(1U, number_from("DROVER_SEEDS", is_sanitized ? 300 : 2000) + 1));
  INFO("replay with DROVER_SEED=" << seed);
  Run(seed).check();
}

TEST_CASE("a seed replays exactly") {
  for (unsigned seed = 1; seed <= 10; ++seed) CHECK(Run(seed).check() == Run(seed).check());
}
