#include <drover/io/database.hpp>

#include <support/simulation.hpp>

using namespace drover;
using namespace drover::test;

namespace {

void request(FakeCodex& codex, const std::string& id, const std::string& method,
             const std::string& params) {
  codex.write(j(fmt::format("{{'id':{},'method':'{}','params':{{{}}}}}\n", id, method, params)));
}

}  // namespace

TEST_CASE_METHOD(Simulation, "a prompt that comes during a turn waits for it") {
  auto& codex = begin();
  submit();
  CHECK(codex.count("turn/start") == 1);
  codex.complete();
  CHECK(outline(events()) == "turn.queued turn.started turn.queued turn.finished turn.started");
  CHECK(codex.count("turn/start") == 2);
  CHECK(codex.count("thread/start") == 1);
}

TEST_CASE_METHOD(Simulation,
                 "notifications that outrun the reply to turn/start belong to the turn") {
  silent_on = {"turn/start"};
  auto& codex = begin();
  codex.say("early");
  codex.complete();
  CHECK_FALSE(finished());
  codex.write(j(fmt::format("{{'id':{},'result':{{'turn':{{'id':'turn-0'}}}}}}\n",
                            JsonView(codex.requests.back())["id"].raw())));
  CHECK(outcome().status == TurnStatus::completed);
  CHECK(joined<TextDelta>(events()) == "early");
}

TEST_CASE_METHOD(Simulation, "every server request gets exactly one well-formed reply") {
  auto& codex = begin();
  codex.notify("item/started", "'item':{'type':'subAgentActivity','agentThreadId':'child'}");
  const std::map<std::string, std::string> replies{
      {"item/commandExecution/requestApproval", "'result':{'decision':'decline'}"},
      {"item/fileChange/requestApproval", "'result':{'decision':'decline'}"},
      {"item/permissions/requestApproval", "'result':{'permissions':{}}"},
      {"item/tool/requestUserInput", "'result':{'answers':{}}"},
      {"mcpServer/elicitation/request", "'result':{'action':'decline'}"},
      {"item/tool/call", "'result':{'success':false,'contentItems':[{"},
      {"execCommandApproval", "'result':{'decision':{'denied'"},
      {"applyPatchApproval", "'result':{'decision':{'denied'"},
      {"account/chatgptAuthTokens/refresh", "'error':{'code':-32601"},
      {"attestation/generate", "'error':{'code':-32601"},
      {"never/heard/of", "'error':{'code':-32601"},
  };
  const std::string id = GENERATE("0", "'a string'");
  for (const auto& [method, reply] : replies) {
    for (const char* from : {"'threadId':'thread-1','turnId':'turn-1'", "'threadId':'child'",
                             "'threadId':'stranger'", ""}) {
      CAPTURE(method, from);
      codex.responses.clear();
      request(codex, id, method, from);
      run();
      REQUIRE(codex.responses.size() == 1);
      CHECK_THAT(codex.responses[0], Catch::StartsWith(j(fmt::format("{{'id':{},{}", id, reply))));
    }
  }
  CHECK(all<ApprovalRequested>(events()).size() == 4);
  CHECK(all<ApprovalResolved>(events()).size() == 4);
  CHECK_FALSE(finished());
}

TEST_CASE_METHOD(Simulation, "a host tool's result counts only once Codex confirms it") {
  auto& codex = begin("s", {.tools = {{.name = "ask"}}});
  request(codex, "0", "item/tool/call",
          "'threadId':'thread-1','turnId':'turn-1','callId':'c','tool':'ask','arguments':{}");
  CHECK(only<ToolCall>(events()).host);
  const auto confirm = [&](const std::string& text) {
    codex.notify("item/completed",
                 "'item':{'type':'dynamicToolCall','id':'c','tool':'ask','success':true,"
                 "'contentItems':[{'type':'inputText','text':'" +
                     text + "'}]}");
  };
  const AnswerTool answer{{"s"}, "c", {true, "42"}};
  auto expected = ReceiptStatus::withdrawn;

  std::size_t sent = 1;

  SECTION("cancelled before an answer") {
    cancel();
    sent = 0;
  }
  SECTION("answered") {
    const auto receipt = ask(answer);
    CHECK_FALSE(receipt->has_value());
    CHECK(ask(AnswerTool{{"s"}, "c", {true, "43"}})->value().error().code == ErrorCode::conflict);
    expected = ReceiptStatus::unknown;
    SECTION("and confirmed") {
      confirm("42");
      expected = ReceiptStatus::applied;
    }
    SECTION("and changed") {
      confirm("24");
      expected = ReceiptStatus::mismatched;
    }
    SECTION("and Codex dies") { codex.exit(1); }
    SECTION("and Codex says nothing") {
      advance(60s);
      CHECK(code_of(outcome()) == ErrorCode::delivery_unknown);
    }
    run();
    CHECK(receipt->value().value().status == expected);
  }
  CHECK(only<ToolReceipt>(events()).status == expected);
  CHECK(ask(answer)->value().value().status == expected);
  CHECK(codex.responses.size() == sent);
}

TEST_CASE_METHOD(Simulation, "nobody sees an event before the journal holds it") {
  auto& codex = begin();
  const auto before = events().back().seq;
  journal_stalled = true;
  const auto read = ask(ReadEvents{{"s"}, before});
  for (const char* piece : {"a", "b", "c"}) {
    codex.say(piece);
    run();
  }
  CHECK_FALSE(read->has_value());
  journal_stalled = false;
  const auto deltas = all<TextDelta>(events());
  REQUIRE(deltas.size() == 2);
  CHECK(deltas[1].text == "bc");
  CHECK(read->value().value().events->front().seq == before + 1);
}

TEST_CASE_METHOD(Simulation, "a journal that lags stops the reading of Codex, and loses nothing") {
  auto& codex = begin();
  journal_stalled = true;
  const std::string megabyte(1U << 20U, 'x');
  for (int i = 0; i < 20; ++i) {
    codex.say(megabyte);
    run();
  }
  CHECK(codex.unread.size() > 2 * megabyte.size());
  journal_stalled = false;
  CHECK(joined<TextDelta>(events()).size() == 20 * megabyte.size());
}

TEST_CASE_METHOD(Simulation, "a reader gets the same events from any cursor") {
  auto& codex = begin();
  for (int i = 0; i < 120; ++i) {
    codex.say(std::to_string(i));
    run();
  }
  const auto stored = events();
  for (std::uint64_t after = 0; after < stored.size(); ++after) {
    const auto batch = ask(ReadEvents{{"s"}, after})->value().value();
    require_gapless(*batch.events, after + 1);
    REQUIRE(batch.events->back().json == stored.at(batch.events->back().seq - 1).json);
  }
}

TEST_CASE_METHOD(Simulation,
                 "a journal that cannot be written stops the work and tells the reader") {
  auto& codex = begin();
  const auto before = events().size();
  const auto read = ask(ReadEvents{{"s"}, before});
  io::Database journal(scratch / "state/journal.sqlite");
  journal.connection().exec(
      "CREATE TRIGGER no_room BEFORE INSERT ON pieces BEGIN SELECT RAISE(FAIL, 'full'); END");
  codex.say("lost");
  run();
  CHECK(read->value().error().code == ErrorCode::storage_error);
  CHECK(codex.count("turn/interrupt") == 1);

  journal.connection().exec("DROP TRIGGER no_room");
  ask(CloseSession{{"s"}});
  open();
  require_gapless(events());
  CHECK(only<Notice>(events()).kind == "recovered");
  processes.back()->complete("completed", "thread-1");
  CHECK(outcome().status == TurnStatus::completed);
}

TEST_CASE_METHOD(Simulation,
                 "a turn that its caller has named can be cancelled before it is stored") {
  open();
  journal_stalled = true;
  ask(SubmitTurn{{"s"}, {"hello"}, {"mine"}});
  ask(CancelTurn{{"s"}, {"mine"}});
  journal_stalled = false;
  CHECK(outcome().status == TurnStatus::interrupted);
  CHECK(processes.empty());
}

TEST_CASE_METHOD(Simulation, "a key that comes back is not stored") {
  auto& codex = begin();
  codex.notify("turn/completed",
               "'turn':{'status':'failed','error':{'message':'bad key sk-made-up-key'}}");
  CHECK(outcome().error.value().message == "bad key [redacted]");
}

TEST_CASE_METHOD(Simulation, "a turn that nobody asked for is interrupted") {
  auto& codex = begin();
  codex.complete();
  ++codex.turns["thread-1"];
  codex.notify("turn/started", "'turn':{'id':'turn-2'}");
  CHECK(outcome().status == TurnStatus::completed);
  CHECK(codex.count("turn/interrupt") == 1);
}

TEST_CASE_METHOD(Simulation, "an empty shared host waits a while, and a dedicated one does not") {
  const auto& shared = begin("a", {.group = "g"});
  const auto& dedicated = begin("b");
  for (const char* session : {"a", "b"}) ask(CloseSession{{session}});
  CHECK(dedicated.exited);
  CHECK_FALSE(shared.exited);
  advance(10s);
  CHECK(shared.exited);
}
