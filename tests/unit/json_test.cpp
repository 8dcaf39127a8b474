#include <drover/messages/json_tree.hpp>
#include <drover/messages/line_framer.hpp>
#include <drover/messages/prompt.hpp>
#include <drover/messages/schema.hpp>
#include <drover/messages/secrets.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

TEST_CASE("any text survives being written and read") {
  const Strings parts{"a",      "\"", "\\", "\n", "\r", "\t", std::string(1, '\0'),
                      "\u2028", "é",  "😀", "}",  ","};
  for (unsigned seed = 0; seed < 500; ++seed) {
    const auto text = Dice(seed).text(parts, 12);
    const auto written =
        JsonWriter().add("a", text).add("b", json_array({json_string(text)})).done().text;
    CAPTURE(seed, written);
    REQUIRE(!written.contains('\n'));
    REQUIRE(JsonView(written)["a"].text() == text);
    REQUIRE(JsonView(written)["b"].items().at(0).text() == text);
    REQUIRE(std::string(parse_json(written, "it").at("a").as_string()) == text);
  }
}

TEST_CASE("invalid UTF-8 is never written") { CHECK(json_string("a\xff").text == "\"a\uFFFD\""); }

TEST_CASE("a view keeps what it cannot interpret") {
  const auto text = j(R"({ 'big' : 123456789012345678901234567890, 'lone': '\ud800', 'n' : -3 })");
  const JsonView view(text);
  CHECK(view["big"].raw() == "123456789012345678901234567890");
  CHECK(view["lone"].text() == "\\ud800");
  CHECK(view["n"].integer() == -3);
  CHECK_FALSE(view["none"]["deeper"].exists());
  CHECK(JsonView(R"({"a":)").members().empty());
}

TEST_CASE("a view stays within any bytes") {
  const Strings parts{"{", "}", "[",    "]", "\"a\"", "\"",     ":",
                      ",", "1", "null", " ", "\\",    "{\"a\":"};
  for (unsigned seed = 0; seed < 5000; ++seed) {
    const auto text = "{\"a\":" + Dice(seed).text(parts, 10);
    const auto member = JsonView(text)["a"];
    for (const auto& item : member.items()) REQUIRE(text.contains(item.raw()));
    REQUIRE(member.text().size() <= text.size());
  }
}

TEST_CASE("lines do not depend on how the bytes arrive") {
  constexpr std::size_t limit = 12;
  for (unsigned seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    Strings expected;
    std::string bytes;
    for (int i = 0; i < 8; ++i) {
      const auto line = dice.text({"a", "\r", "\u2028", "\u2029"}, 9);
      bytes += line + '\n';
      expected.push_back(line.size() > limit ? "too long" : line);
    }
    Strings seen;
    LineFramer framer(limit);
    for (const auto& piece : dice.pieces(bytes, 1 + seed % 40)) {
      framer.feed(piece, [&](LineFramer::Piece kind, std::string_view text) {
        if (kind == LineFramer::Piece::line) seen.emplace_back(text);
        if (kind == LineFramer::Piece::oversized_tail) seen.emplace_back("too long");
      });
    }
    CAPTURE(seed);
    REQUIRE(seen == expected);
  }
}

TEST_CASE("every type of event reads back as it was written") {
  const Usage usage{1, 2, 3, 4};
  const std::vector<Event::Body> bodies{
      TurnQueued{},
      TurnStarted{},
      TextDelta{"m", "a\n"},
      ReasoningDelta{"r", "b"},
      ToolCall{"c", "add", {"{\"a\":0.10}"}, true},
      ToolOutput{"c", "o"},
      ToolResult{"c", true, "3"},
      ToolReceipt{"c", ReceiptStatus::mismatched, true},
      InputReceipt{"i", InputStatus::applied},
      ApprovalRequested{"a", "patch", "c", {"{}"}},
      ApprovalResolved{"a", Decision::allow, "policy"},
      FileChanged{"/f", Change::remove},
      StepFinished{usage},
      Notice{"recovered", "again", {"c"}, {"m", "r"}},
      Native{"x/y", {"[1]"}},
      TurnFinished{TurnStatus::failed, "t", RawJson{"{}"}, usage,
                   Error{ErrorCode::connection_failed, "no", 503}}};
  REQUIRE(bodies.size() == std::variant_size_v<Event::Body>);
  for (const auto& body : bodies) {
    const Event event{body, {"t1"}, "agent", 7, {"s"}, Event::Time(1'800'000'000'012ms)};
    const auto line = to_json(event).text;
    CHECK(to_json(parse_event(line)).text == line);
  }
  CHECK(to_json(Event{StepFinished{}, {"t1"}, {}, 7, {"s"}, Event::Time(12ms)}).text ==
        j("{'seq':7,'session':'s','time':'1970-01-01T00:00:00.012Z','type':'step.finished','turn':'"
          "t1','usage':null}"));
}

TEST_CASE("what is malformed in an event is kept as text") {
  CHECK(JsonView(to_json(Event{Native{"x", {"{[}]"}}}).text)["params"].text() == "{[}]");
}

TEST_CASE("answers are checked against their schema") {
  const RawJson schema{
      j("{'type':'object','required':['n'],'properties':{'n':{'$ref':'#/$defs/n'},"
        "'s':{'type':'string','pattern':'^(a|b)*$'}},'$defs':{'n':{'type':'integer'}}}")};
  const auto check = [&](const std::string& text) {
    return matching_schema(schema, j(text), "the answer");
  };
  CHECK(check("{\n 'n': 1 }").text == j("{'n':1}"));
  CHECK(check("{'n':1,'s':'" + std::string(200'000, 'a') + "'}").text.size() > 200'000);
  for (const char* wrong :
       {"{'n':'1'}", "{}", "{'n':1,'s':'c'}", "{'n':1,'s':'a\\nc'}", "{'n':1} and more", ""}) {
    CAPTURE(wrong);
    CHECK(error_of([&] { check(wrong); }).code == ErrorCode::invalid_output);
  }
}

TEST_CASE("numbers and patterns are judged as JSON Schema means them") {
  const auto [schema, good, bad] = GENERATE(table<std::string, std::string, std::string>({
      {"{'type':'integer'}", "1.0", "1.5"},
      {"{'type':['integer','null']}", "18446744073709551615", "'1'"},
      {"{'multipleOf':0.01}", "19.99", "19.995"},
      {"{'multipleOf':2}", "4.0", "4.5"},
      {"{'multipleOf':2}", "9007199254740994", "9007199254740993"},
      {"{'pattern':'^.{2}$'}", "'日本'", "'é'"},
  }));
  CAPTURE(schema);
  CHECK_NOTHROW(matching_schema({j(schema)}, j(good), "it"));
  CHECK_THROWS(matching_schema({j(schema)}, j(bad), "it"));
}

TEST_CASE("a schema that could not be used is refused") {
  const auto text = GENERATE(as<std::string>{}, "[]", "{", "{'type':'nonsense'}",
                             "{'properties':{'enum':{'pattern':'('}}}", "{'$ref':'#'}",
                             "{'properties':{'a':{'allOf':[{'$ref':'#/properties/a'}]}}}",
                             "{'$ref':'https://example.com/schema'}");
  CAPTURE(text);
  CHECK(error_of([&] { checked_schema({j(text)}, "it"); }).code == ErrorCode::invalid_input);
}

TEST_CASE("a recursive schema checks each level") {
  const RawJson tree{
      j("{'type':'object','properties':{'child':{'$ref':'#'},'n':{'type':'integer'}}}")};
  CHECK_NOTHROW(
      matching_schema(checked_schema(tree, "it"), j("{'child':{'child':{'n':1}}}"), "it"));
  CHECK_THROWS(matching_schema(tree, j("{'child':{'child':{'n':'x'}}}"), "it"));
}

TEST_CASE("prompts that Codex cannot take are refused") {
  const auto code = [](Prompt prompt) { return error_of([&] { checked(prompt); }).code; };
  CHECK(code({" \n"}) == ErrorCode::invalid_input);
  CHECK(code({"\xff"}) == ErrorCode::invalid_input);
  CHECK(code({std::string(max_prompt_characters + 1, 'a')}) == ErrorCode::limit_exceeded);
  CHECK(code({"look", {{"%PDF-1.7"}}}) == ErrorCode::unsupported);
}

TEST_CASE("keys are redacted, and ordinary words are not") {
  Secrets secrets;
  for (const char* key : {"sk-made-up\"1", "completed", "x", "12345678"}) secrets.add(key);
  auto text = json_string("completed x 12345678 sk-made-up\"1").text;
  CHECK(secrets.redact(text));
  CHECK(text == "\"completed x 12345678 [redacted]\"");
}

TEST_CASE("a key is redacted however its text is cut, and other text arrives whole") {
  Secrets secrets;
  secrets.add("sk-made-up-key");
  for (unsigned seed = 0; seed < 2000; ++seed) {
    Dice dice(seed);
    auto text = dice.text({"sk-made-up-key", "sk-made-", "s", "sk", " "}, 6);
    PieceRedactor redactor;
    std::string shown;
    for (const auto& piece : dice.pieces(text, 5)) shown += redactor.feed(secrets, piece);
    shown += redactor.flush();
    CAPTURE(seed, text, shown);
    REQUIRE_THAT(shown, !Contains("up-key"));
    if (!secrets.redact(text)) REQUIRE(shown == text);
    REQUIRE(std::ranges::count(shown, '[') == std::ranges::count(text, '['));
  }
}
