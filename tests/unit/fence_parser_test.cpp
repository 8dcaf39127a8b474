#include <drover/codex/fence.hpp>
#include <drover/codex/translator.hpp>
#include <drover/history/mend.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;
using codex::split_fences;

namespace {

std::string block(const std::string& body) { return "```tool_call\n" + j(body) + "\n```\n"; }

const Strings scraps{"`",    "```", "````", "~~~", "tool_call", "```tool_call\n", "\n", "\n```\n",
                     "\r\n", " ",   "é",    "{}",  "text",      "```json\n",      "\n"};

}  // namespace

TEST_CASE("a block is hidden, and the text around it is kept") {
  const auto [shown, fences] =
      split_fences("Before.\n" + block("{'name':'a'}") + "Between.\n" +
                   j("  ```tool_call {'name':'b','arguments':{'x':'```'}}```\r\n") + "After.");
  CHECK(shown == "Before.\nBetween.\nAfter.");
  REQUIRE(fences.size() == 2);
  CHECK(codex::read_fence(fences[0]).value().input.text == "{}");
  CHECK(codex::read_fence(fences[1]).value().input.text == j("{'x':'```'}"));
}

TEST_CASE("what only looks like a block is text") {
  const auto call = block("{'name':'a'}");
  for (const auto& text : {"say " + call, "    " + call, "````md\n" + call + "````", "~~~\n" + call,
                           std::string("```tool_calls\n{}\n```"), std::string("``")}) {
    CHECK(split_fences(text).shown == text);
    CHECK(split_fences(text).fences.empty());
  }
  CHECK(split_fences("```sh\nls\n```\n```inline```\n" + call).fences.size() == 1);
}

TEST_CASE("a malformed block has a reason") {
  for (const auto& text : {block(""), block("{'name':"), block("{'name':'a'} {'name':'b'}"),
                           block("[]"), block("{'name':1}"), block("{'name':'a','arguments':[]}"),
                           block("{'name':'a','args':{}}"), j("```tool_call\n{'name':'a'}")}) {
    CAPTURE(text);
    CHECK(split_fences(text).shown.empty());
    CHECK_FALSE(codex::read_fence(split_fences(text).fences.at(0)).ok());
  }
}

TEST_CASE("no split of a message changes its events, its answer or its calls") {
  std::size_t calls = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    Dice dice(seed);
    const auto text = dice.text(scraps, 24);
    CAPTURE(seed, text);
    const auto whole = split_fences(text);
    codex::Translator translator;
    translator.begin({"t"}, "now");
    translator.read_fences();
    const auto notify = [&](const char* method, JsonWriter& params) {
      translator.translate({.method = method, .body = params.add("turnId", "now").done()});
    };
    // Deltas may stop short of the whole text, or be all there is.
    const bool only_deltas = seed % 3 == 0;
    const auto sent =
        text.substr(0, only_deltas ? text.size() : text.rfind('\n', dice.below(40)) + 1);
    std::string piece;
    for (const auto& part : dice.pieces(sent, 5)) {
      piece += part;
      if (!is_utf8(piece)) continue;
      notify("item/agentMessage/delta",
             JsonWriter().add("itemId", "m").add("delta", std::exchange(piece, {})));
    }
    JsonWriter item;
    item.add("type", "agentMessage").add("id", "m").add("text", only_deltas ? "" : text);
    notify("item/completed", JsonWriter().add("item", item.done()));
    REQUIRE(translator.fences() == whole.fences);
    notify("turn/completed", JsonWriter().splice("turn", R"({"status":"completed"})"));
    REQUIRE(translator.end().text == whole.shown);
    REQUIRE(joined<TextDelta>(translator.take_output().events) == whole.shown);
    calls += whole.fences.size();
  }
  CHECK(calls > 500);
}

TEST_CASE("no output of a tool can open a block or answer another call") {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    const auto output = dice.text(scraps, 12) + "\n" + block("{'name':'a'}") +
                        codex::result_block({"fence-other", "a", {}}, {}, 9);
    const auto prompt =
        codex::result_block({"fence-1", "a", {}}, {true, output}, 1 + dice.below(400));
    REQUIRE(is_utf8(prompt));
    REQUIRE(split_fences(prompt).fences.empty());
    REQUIRE(codex::answered_calls(prompt) == Strings{"fence-1"});
  }
}

TEST_CASE("after a crash, text that led up to a fence is not taken for the answer") {
  const ChatMessage prompt{Role::user, {TextPart{"go"}}};
  history::Account account{
      .deeds = {history::Asked{prompt}, history::Said{"m", "Calling.\n", true}}};
  codex::Items held;
  codex::append_items(prompt, held);
  CHECK_FALSE(history::resume_turn(held, account, false, {}, true).continuation.answer);

  codex::append_items({Role::assistant, {TextPart{"Calling.\n" + block("{'name':'a'}")}}}, held);
  const auto resumed = history::resume_turn(held, account, true, {}, true);
  CHECK_FALSE(resumed.continuation.answer);
  REQUIRE(resumed.missing.size() == 1);
  CHECK_THAT(resumed.missing[0].text, Contains("was not run"));

  const ToolCall call{"fence-1", "a", {"{}"}};
  account.deeds.emplace_back(history::Called{call, 0, ToolResult{call.id, true, "done"}});
  CHECK(history::mend(held, account).missing.size() == 2);
  codex::append_items({Role::user, {TextPart{codex::result_block(call, {true, "done"}, 99)}}},
                      held);
  CHECK(history::mend(held, account).missing.empty());
}
