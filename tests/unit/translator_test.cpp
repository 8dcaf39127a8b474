#include <drover/codex/classify.hpp>
#include <drover/codex/translator.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

namespace {

class Thread {
 public:
  Thread() { translator.begin({"t1"}, "now"); }

  void notify(const std::string& method, const std::string& members,
              const std::string& turn = "now", const std::string& agent = {}) {
    translator.translate({.method = method,
                          .body = {j(fmt::format("{{'turnId':'{}',{}}}", turn, members))},
                          .agent = agent});
  }
  void start(const std::string& item) { notify("item/started", "'item':{" + item + "}"); }
  void complete(const std::string& item) { notify("item/completed", "'item':{" + item + "}"); }
  void delta(const std::string& text) {
    notify("item/agentMessage/delta", "'itemId':'m','delta':'" + text + "'");
  }

  void usage(int total, int last, const std::string& turn = "now") {
    notify("thread/tokenUsage/updated",
           fmt::format("'tokenUsage':{{'total':{{'inputTokens':{}}},'last':{{'inputTokens':{}}}}}",
                       total, last),
           turn);
  }

  TurnFinished end(const std::string& turn = "'status':'completed'") {
    notify("turn/completed", "'turn':{" + turn + "}");
    auto outcome = translator.end();
    events = translator.take_output().events;
    return outcome;
  }

  codex::Translator translator;
  Events events;
};

constexpr const char* message = "'type':'agentMessage','id':'m'";
constexpr const char* command =
    "'type':'commandExecution','id':'c','status':'completed','exitCode':0";

std::string with(const std::string& item, const std::string& more) { return item + "," + more; }

}  // namespace

TEST_CASE("text comes once, however much of it was streamed") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    Dice dice(seed);
    const auto text = "a" + dice.text({"a", "b", " "}, 20);
    Thread thread;
    if (seed % 3 != 0) thread.start(message);
    for (const auto& piece : dice.pieces(text.substr(0, dice.below(text.size() + 1)), 4))
      thread.delta(piece);
    const auto whole = with(message, "'text':'" + text + "'");
    for (auto times = dice.below(3); times > 0; --times) thread.complete(whole);
    const auto outcome = thread.end("'status':'completed','items':[{" + whole + "}]");
    CAPTURE(seed);
    REQUIRE(joined<TextDelta>(thread.events) == text);
    REQUIRE(outcome.text == text);
  }
}

TEST_CASE_METHOD(Thread, "a retried message does not join its broken attempt") {
  start(message);
  delta("Hel");
  notify("error", "'willRetry':true,'error':{'message':'Reconnecting'}");
  start(message);
  delta("Hello");
  complete(with(message, "'text':'Hello'"));
  CHECK(end().text == "Hello");
  CHECK(only<Notice>(events).kind == "retry");
  CHECK(all<TextDelta>(events).at(0).id != all<TextDelta>(events).at(1).id);
}

TEST_CASE_METHOD(Thread, "command output is never lost or doubled") {
  const auto [before, aggregate, after, streamed] =
      GENERATE(table<std::string, std::string, std::string, std::string>({
          {"one two", "", "", "one two"},  // Deltas only.
          {"", "one two", "", ""},         // The aggregate only.
          {"one two", "one two", "", "one two"},
          {"two", "one two", "", "two"},       // Codex misses early output.
          {"one ", "one two", "two", "one "},  // A late delta that the result already holds.
          {"one ", "", "two", "one two"},      // A late delta that it does not.
      }));
  const auto output = [&](const std::string& text) {
    if (!text.empty())
      notify("item/commandExecution/outputDelta", "'itemId':'c','delta':'" + text + "'");
  };
  start(command);
  output(before);
  complete(with(command, "'aggregatedOutput':'" + aggregate + "'"));
  output(after);
  end();
  const auto result = std::ranges::find(events, ToolResult::type, &Event::type);
  CHECK(only<ToolResult>(events).output + joined<ToolOutput>({result, events.end()}) == "one two");
  CHECK(joined<ToolOutput>(events) == streamed);
}

TEST_CASE_METHOD(Thread, "a command that outlives its turn still gets its result") {
  start(command);
  end();
  complete(with(command, "'aggregatedOutput':'late'"));
  const auto late = translator.take_output().events;
  CHECK(only<ToolResult>(late).output == "late");
  CHECK(late.at(0).turn.empty());
}

TEST_CASE_METHOD(Thread, "steps keep commentary and tools apart from the answer") {
  complete("'type':'agentMessage','id':'a','text':'Let me look.'");
  start(command);
  const bool with_usage = GENERATE(true, false);
  if (with_usage) usage(100, 100);
  complete(command);
  SECTION("with an answer") {
    complete(with(message, "'text':'Done.'"));
    const auto outcome = end();
    CHECK(outcome.text == "Done.");
    CHECK(outcome.usage.has_value() == with_usage);
    CHECK(outline(events) ==
          "text.delta tool.call tool.result step.finished text.delta step.finished");
    CHECK_FALSE(all<StepFinished>(events).back().usage);
  }
  SECTION("with none") { CHECK(end().text.empty()); }
}

TEST_CASE_METHOD(Thread, "usage is the turn's own, counted once") {
  if (GENERATE(true, false)) usage(5000, 900, "before the resume");
  usage(5100, 100);
  usage(5100, 100);
  usage(5300, 200);
  CHECK(end().usage == Usage{.input_tokens = 300});
  CHECK(all<StepFinished>(events).size() == 2);
  translator.begin({"t2"}, "now");
  usage(5300, 200);
  CHECK_FALSE(end().usage);
}

TEST_CASE_METHOD(Thread, "other threads and turns supply nothing") {
  const auto [turn, agent] =
      GENERATE(table<std::string, std::string>({{"old", ""}, {"now", "child"}}));
  complete(with(message, "'text':'mine'"));
  notify("item/completed", "'item':{'type':'agentMessage','id':'x','text':'theirs'}", turn, agent);
  notify("thread/tokenUsage/updated", "'tokenUsage':{'total':{'inputTokens':9}}", turn, agent);
  notify("turn/completed", "'turn':{'status':'failed'}", turn, agent);
  const auto outcome = end();
  CHECK(outcome.status == TurnStatus::completed);
  CHECK(outcome.text == "mine");
  CHECK_FALSE(outcome.usage);
  CHECK(joined<TextDelta>(events) == "mine");
  CHECK(std::ranges::find(events, Native::type, &Event::type)->agent == agent);
}

TEST_CASE_METHOD(Thread, "unknown data is kept") {
  notify("future/thing", "'n':123456789012345678901234567890");
  start("'type':'hologram','id':'h'");
  complete(with(message, "'text':'ok','phase':'encore','novel':[{}]"));
  CHECK(end().text == "ok");
  const auto kept = all<Native>(events);
  REQUIRE(kept.size() == 2);
  CHECK(kept[0].params.text == j("{'turnId':'now','n':123456789012345678901234567890}"));
  CHECK_THAT(kept[1].params.text, Contains("hologram"));
}

TEST_CASE_METHOD(Thread, "only the end of a turn says how it ended") {
  notify("error", "'willRetry':false,'error':{'codexErrorInfo':'unauthorized'}");
  complete(with(message, "'text':'partial'"));
  const auto [turn, code] = GENERATE(table<std::string, ErrorCode>({
      {"'status':'failed','error':{'codexErrorInfo':'serverOverloaded'}",
       ErrorCode::server_overloaded},
      {"'status':'failed'", ErrorCode::unclassified},
      {"'status':'postponed'", ErrorCode::unclassified},
  }));
  const auto outcome = end(turn);
  CHECK(code_of(outcome) == code);
  CHECK(outcome.text.empty());
}

TEST_CASE_METHOD(Thread, "a move is a delete and a create") {
  complete(
      "'type':'fileChange','id':'p','status':'completed','changes':[{'path':'/"
      "a','kind':{'type':'update','move_path':'/b'}}]");
  complete(
      "'type':'fileChange','id':'q','status':'declined','changes':[{'path':'/"
      "c','kind':{'type':'add'}}]");
  end();
  const auto changes = all<FileChanged>(events);
  REQUIRE(changes.size() == 2);
  CHECK((changes[0].path == "/a" && changes[0].change == Change::remove));
  CHECK((changes[1].path == "/b" && changes[1].change == Change::create));
}

TEST_CASE("failures are classified from structure, never from prose") {
  using enum ErrorCode;
  const auto [info, text, code] = GENERATE(table<std::string, std::string, ErrorCode>({
      {"'unauthorized'", "", authentication_error},
      {"'usageLimitExceeded'", "", usage_limit_exceeded},
      {"'projectSpendLimitExceeded'", "", usage_limit_exceeded},
      {"'rateLimitExceeded'", "", rate_limit_exceeded},
      {"'contextWindowExceeded'", "", context_length_exceeded},
      {"'internalServerError'", "", server_error},
      {"'badRequest'", "", invalid_request},
      {"'cyberPolicy'", "", cyber_policy},
      {"'modelNotFound'", "", resource_not_found},
      {"{'httpConnectionFailed':{'httpStatusCode':401}}", "", authentication_error},
      {"{'responseStreamDisconnected':{'httpStatusCode':403}}", "", authentication_error},
      {"{'responseStreamConnectionFailed':{'httpStatusCode':null}}", "", connection_failed},
      {"{'responseTooManyFailedAttempts':{'httpStatusCode':429}}", "", rate_limit_exceeded},
      {"{'responseTooManyFailedAttempts':{'httpStatusCode':502}}", "", connection_failed},
      {"'other'", "{'error':{'code':'context_length_exceeded'}}", context_length_exceeded},
      {"'other'", "{'error':{'code':'novel'}}", invalid_request},
      {"'other'", "401 Unauthorized: rate_limit_exceeded", unclassified},
      {"'sandboxError'", "{'error':{'code':'invalid_api_key'}}", unclassified},
      {"{'novel':{}}", "", unclassified},
  }));
  const auto error = JsonWriter().add("message", j(text)).splice("codexErrorInfo", j(info)).done();
  CAPTURE(error.text);
  CHECK(codex::classify(JsonView(error.text)).code == code);
}
