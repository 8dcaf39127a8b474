#include <simulation/acting_codex.hpp>

#include <fstream>

namespace drover::test {
namespace {

std::string message_item(const std::string& role, const std::string& text) {
  return j(fmt::format("{{'type':'message','role':'{}','content':[{{'text':'{}'}}]}}", role, text));
}

std::string record(const std::string& type, const std::string& payload) {
  return j(fmt::format("{{'type':'{}','payload':{}}}\n", type, payload));
}

std::string refusal(const std::string& text) {
  return "'error':{'code':-32600,'message':'" + text + "'}";
}

}  // namespace

ActingCodex::ActingCodex(std::shared_ptr<FakeCodex> pipes, Outside& outside)
    : pipes_(std::move(pipes)), outside_(outside) {
  pipes_->on_line = [this](const std::string& line) { inbox_.push_back(line); };
  pipes_->end_strays = [this](const io::Marks& marks) {
    for (const auto& id : released_) {
      if (marks.ours.contains(codex::thread_mark(id))) end_commands(id);
    }
    return true;
  };
  pipes_->on_exit = [this] {
    while (!threads_.empty()) unload(std::string(threads_.begin()->first));
    for (const auto& id : released_) end_commands(id);
  };
}

ActingCodex::~ActingCodex() { pipes_->on_exit = nullptr; }

bool ActingCodex::step(Dice& dice) {
  if (frozen || pipes_->exited) return false;
  std::vector<io::Job> moves;
  if (!inbox_.empty()) {
    moves.emplace_back([this] {
      const auto line = std::move(inbox_.front());
      inbox_.pop_front();
      handle(line);
    });
  }
  for (auto& [id, thread] : threads_) {
    if (!thread.unwritten.empty()) moves.emplace_back([to = &thread] { flush(*to); });
    if (thread.turn.empty() || !thread.awaited.empty()) continue;
    moves.emplace_back([this, name = id, plan = &thread.plan] {
      if (plan->empty()) return think(name);
      const auto job = std::move(plan->front());
      plan->pop_front();
      job();
    });
  }
  if (!moves.empty()) moves[dice.below(moves.size())]();
  return !moves.empty();
}

void ActingCodex::handle(const std::string& line) {
  const JsonView request(line);
  if (!request["id"].exists()) return;
  if (request["method"].exists()) {
    return pipes_->write(j(fmt::format("{{'id':{},{}}}\n", request["id"].raw(),
                                       serve(request["method"].text(), request["params"]))));
  }
  REQUIRE(std::ranges::count(pipes_->responses, request["id"].text()) == 0);
  pipes_->responses.push_back(request["id"].text());
  for (auto& entry : threads_) {
    auto& thread = entry.second;
    if (thread.awaited != request["id"].text()) continue;
    thread.awaited.clear();
    thread.answer = request["result"].raw();
  }
}

std::string ActingCodex::serve(const std::string& method, const JsonView& params) {
  const auto id = params["threadId"].text();
  if (method == "thread/start" || method == "thread/resume") return open(method, params);
  if (!threads_.contains(id)) return "'result':{'userAgent':'drover/0.177.4'}";
  auto& thread = threads_.at(id);
  const auto input = params["input"].items();
  if (method == "turn/start") {
    REQUIRE(thread.turn.empty());
    thread.turn = fmt::format("turn-{}", ++outside_.last_id);
    thread.plan = {[this, id, &thread] {
      notify(id, "turn/started", "'turn':{'id':'" + thread.turn + "'}");
      thread.unwritten.push_back(
          record("event_msg", "{'type':'task_started','turn_id':'" + thread.turn + "'}"));
    }};
    for (const auto& item : input)
      thread.plan.emplace_back(
          [=, this, text = item["text"].text()] { remember(id, message_item("user", text)); });
    return "'result':{'turn':{'id':'" + thread.turn + "'}}";
  }
  if (method == "turn/steer" || method == "turn/interrupt") {
    if (thread.turn.empty()) return refusal("no active turn");
    if (method == "turn/steer") {
      thread.inputs.emplace_back(params["clientUserMessageId"].text(), input.at(0)["text"].text());
    } else {
      thread.awaited.clear();
      thread.plan = {[this, id] { end_turn(id, "interrupted"); }};
    }
  } else if (method == "thread/inject_items") {
    for (const auto& item : params["items"].items()) remember(id, std::string(item.raw()));
    flush(thread);
  } else if (method == "thread/read") {
    return fmt::format("'result':{{'thread':{{'status':{{'type':'{}'}},'turns':[{}]}}}}",
                       thread.turn.empty() ? "idle" : "active", thread.last_turn);
  } else if (method == "thread/unsubscribe") {
    flush(thread);
    unload(id);
  }
  return "'result':{}";
}

std::string ActingCodex::open(const std::string& method, const JsonView& params) {
  const bool is_new = method == "thread/start";
  const auto id = is_new ? fmt::format("thread-{}", ++outside_.last_id) : params["threadId"].text();
  const bool ephemeral = params["ephemeral"].is_true();
  Thread thread{ephemeral ? fs::path() : outside_.state / "homes" / pipes_->home / id};
  if (outside_.loaded.contains(id)) return refusal("it already has an active writer");
  if (!is_new && !fs::exists(thread.file)) return refusal("no rollout found");
  for (const auto& line : is_new ? Strings{} : lines_of(contents(thread.file))) {
    if (const JsonView entry(line); entry["type"].text() == "response_item")
      thread.items.emplace_back(entry["payload"].raw());
  }
  outside_.loaded.insert(id);
  const auto& file = (threads_[id] = std::move(thread)).file;
  return fmt::format("'result':{{'thread':{{'id':'{}','path':'{}','ephemeral':{}}}}}", id,
                     file.string(), ephemeral);
}

void ActingCodex::think(const std::string& id) {
  auto& thread = threads_.at(id);
  if (!thread.inputs.empty()) {
    const auto input = thread.inputs.front();
    thread.inputs.pop_front();
    notify(id, "item/started", "'item':{'type':'userMessage','clientId':'" + input.first + "'}");
    return thread.plan.emplace_back(
               [=, this] { remember(id, message_item("user", input.second)); }),
           void();
  }
  Strings texts;
  std::string task;
  std::size_t calls = 0;
  std::size_t outputs = 0;
  for (const auto& raw : thread.items) {
    const JsonView item(raw);
    calls += item["type"].text() == "function_call" ? 1 : 0;
    outputs += item["type"].text() == "function_call_output" ? 1 : 0;
    if (item["role"].text() != "user") continue;
    if (!texts.emplace_back(codex::message_text(item)).contains(':')) continue;
    task = texts.back();
    calls = outputs = 0;
  }
  CAPTURE(thread.items);
  REQUIRE(calls == outputs);
  REQUIRE_FALSE(task.empty());
  const auto name = task.substr(0, task.find(':'));
  const auto tools = task.substr(name.size() + 1);
  if (calls < tools.size())
    return plan_call(id, fmt::format("{}.{}", name, calls), tools[calls] == 'h');
  outside_.seen[name] = texts;
  plan_answer(id, "done " + name);
}

void ActingCodex::plan_call(const std::string& id, const std::string& step, bool is_host_tool) {
  auto& thread = threads_.at(id);
  const auto call = fmt::format("call-{}", ++outside_.last_id);
  const auto item = is_host_tool
                        ? "'type':'dynamicToolCall','tool':'ask','id':'" + call + "'"
                        : "'type':'commandExecution','command':'" + step + "','id':'" + call + "'";
  thread.plan = {
      [=, this] {
        remember(id, j("{'type':'function_call','name':'tool','call_id':'" + call + "'}"));
      },
      [=, this] { notify(id, "item/started", "'item':{" + item + "}"); },
      [=, this, &thread] {
        ++outside_.effects[step];
        if (!is_host_tool) return static_cast<void>(outside_.commands[call] = id);
        thread.awaited = call;
        pipes_->write(j(fmt::format(
            "{{'id':'{0}','method':'item/tool/call','params':{{'threadId':'{1}','turnId':'{2}',"
            "'callId':'{0}','tool':'ask','arguments':{{'command':'{3}'}}}}}}\n",
            call, id, thread.turn, step)));
      },
      [=, this, &thread] {
        outside_.commands.erase(call);
        const auto outcome =
            is_host_tool ? thread.answer.substr(1) : "'status':'completed','exitCode':0}";
        notify(id, "item/completed", "'item':{" + item + "," + outcome);
      },
      [=, this] { remember(id, j("{'type':'function_call_output','call_id':'" + call + "'}")); },
  };
}

void ActingCodex::plan_answer(const std::string& id, const std::string& text) {
  auto& thread = threads_.at(id);
  const auto delta = [=, this](const std::string& piece) {
    return [=, this] {
      notify(id, "item/agentMessage/delta", "'itemId':'m','delta':'" + piece + "'");
    };
  };
  thread.plan = {
      [=, this] { notify(id, "item/started", "'item':{'type':'agentMessage','id':'m'}"); },
      delta(text.substr(0, 3)),
      delta(text.substr(3)),
      [=, this] {
        notify(id, "item/completed",
               "'item':{'type':'agentMessage','id':'m','text':'" + text + "'}");
      },
      [=, this] { remember(id, message_item("assistant", text)); },
      [=, this] {
        notify(
            id, "thread/tokenUsage/updated",
            fmt::format("'tokenUsage':{{'total':{{'inputTokens':{}}},'last':{{'inputTokens':1}}}}",
                        ++outside_.last_id));
      },
      [=, this, &thread] {
        if (thread.inputs.empty()) end_turn(id, "completed");
      },
  };
}

void ActingCodex::end_turn(const std::string& id, const std::string& status) {
  auto& thread = threads_.at(id);
  thread.unwritten.push_back(record(
      "event_msg", status == "completed" ? "{'type':'task_complete'}" : "{'type':'turn_aborted'}"));
  flush(thread);
  thread.last_turn = "{'id':'" + thread.turn + "','status':'" + status + "'}";
  if (!std::exchange(loses_next_ending, false))
    notify(id, "turn/completed", "'turn':" + thread.last_turn);
  thread.turn.clear();
  thread.inputs.clear();
}

void ActingCodex::remember(const std::string& id, const std::string& item) {
  auto& thread = threads_.at(id);
  thread.items.push_back(item);
  thread.unwritten.push_back(record("response_item", item));
  if (thread.file.empty()) notify(id, "rawResponseItem/completed", "'item':" + item);
}

void ActingCodex::notify(const std::string& id, const std::string& method,
                         const std::string& members) {
  pipes_->write(j(fmt::format("{{'method':'{}','params':{{'threadId':'{}','turnId':'{}',{}}}}}\n",
                              method, id, threads_.at(id).turn, members)));
}

void ActingCodex::unload(const std::string& id) {
  released_.push_back(id);
  outside_.loaded.erase(id);
  threads_.erase(id);
}

void ActingCodex::end_commands(const std::string& id) {
  std::erase_if(outside_.commands, [&](const auto& command) { return command.second == id; });
}

void ActingCodex::flush(Thread& thread) {
  const auto lines = std::exchange(thread.unwritten, {});
  if (thread.file.empty() || lines.empty()) return;
  fs::create_directories(thread.file.parent_path());
  std::ofstream(thread.file, std::ios::app) << fmt::format("{}", fmt::join(lines, ""));
}

}  // namespace drover::test
