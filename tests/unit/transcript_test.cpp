#include <drover/history/copies.hpp>
#include <drover/history/mend.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

namespace {

std::string written(const Transcript& transcript) {
  std::string text;
  for (const auto& message : transcript) text += to_json(message).text + '\n';
  return text;
}

}  // namespace

TEST_CASE("messages read the same however they were saved") {
  const auto text = GENERATE(
      as<std::string>{}, "{'role':'user','content':'a'}\n{'role':'assistant','content':'b'}",
      "\xef\xbb\xbf\r\n{'role':'User','content':'a'}\r\n\r\n{'role':'assistant','content':'b'}\r\n",
      "[\n {'role':'user','content':'a'},\n {'role':'assistant','content':'b'}\n]",
      "{'messages':[{'role':'user','content':[{'type':'text','text':'a'}]},{'role':'assistant','"
      "content':"
      "[{'type':'reasoning','text':'private'},{'type':'tool-approval-request'},{'type':'text','"
      "text':'b'}]}]}");
  CHECK(written(parse_transcript(j(text))) ==
        written({{Role::user, {TextPart{"a"}}}, {Role::assistant, {TextPart{"b"}}}}));
}

TEST_CASE("messages that a model could not be given are refused by name") {
  const auto [text, words] = GENERATE(table<std::string, std::string>({
      {"{'role':'user','content':'a'}\n{'role':", "line 2"},
      {"{'role':'robot','content':'a'}", "not `robot`"},
      {"{'role':'user','text':'a'}", "unknown key `text`"},
      {"{'role':'assistant','content':[{'type':'image','url':'data:image/png;base64,'}]}",
       "only a user's message can have attachments"},
      {"{'role':'user','content':[{'type':'image','url':'https://example.com/a.png'}]}",
       "data: URL"},
      {"{'role':'user','content':[{'type':'file'}]}", "not `file`"},
      {"{'role':'tool','content':[{'type':'tool_result','id':'c'}]}", "follows no call"},
  }));
  CHECK_THAT(error_of([&] { history::imported(parse_transcript(j(text)), {}); }).message,
             Contains(words));
}

TEST_CASE("whatever part of a turn is held, mending completes it once") {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    history::Account account;
    codex::Items whole;
    for (auto left = 1 + dice.below(8); left > 0; --left) {
      const auto text = dice.text({"a", "b"}, 2);
      const auto id = std::to_string(left);
      const auto kind = dice.below(3);
      const ToolCall call{id, "tool", {"{}"}};
      const ToolResult result{id, true, text};
      const std::array<ChatMessage, 3> messages{{{Role::user, {TextPart{text}}},
                                                 {Role::assistant, {TextPart{text}}},
                                                 {Role::assistant, {call, result}}}};
      const std::array<history::Account::Deed, 3> deeds{history::Asked{messages[0]},
                                                        history::Said{id, text, true},
                                                        history::Called{call, 0, result}};
      account.deeds.push_back(deeds.at(kind));
      codex::append_items(messages.at(kind), whole);
    }
    auto held = whole;
    held.resize(dice.below(whole.size() + 1));
    for (auto& item : history::mend(held, account).missing) held.push_back(std::move(item));
    REQUIRE(held == whole);
    REQUIRE(history::mend(held, account).missing.empty());
  }
}

TEST_CASE("an imported call with no result gets one in its place") {
  const auto beginning = history::imported(
      {{Role::assistant, {ToolCall{"c", "tool", {"{}"}}}}, {Role::user, {TextPart{"next"}}}}, {});
  REQUIRE(beginning.items.size() == 3);
  CHECK(JsonView(beginning.items[1].text)["output"].text() == unknown_outcome);
  CHECK(beginning.messages.size() == 3);
}
