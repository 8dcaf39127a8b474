#include <drover/codex/shell.hpp>
#include <drover/messages/policy.hpp>
#include <drover/messages/settings_json.hpp>

#include <boost/algorithm/string/replace.hpp>
#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;

namespace {

std::string quoted(const std::string& word) {
  return "'" + boost::replace_all_copy(word, "'", R"('"'"')") + "'";
}

SessionSettings with_approvals(const std::string& approvals) {
  return read_session_settings(parse_json(j("{'approvals':" + approvals + "}"), "it").as_object(),
                               "/");
}

}  // namespace

TEST_CASE("a prefix allows only a plain command, and refuses any that holds it") {
  const auto settings = with_approvals(
      "{'default':'allow-reads','rules':[{'tool':'shell','prefix':'git','permission':'allow'},"
      "{'prefix':'git push','permission':'deny'},{'tool':'sh*','prefix':'git "
      "commit','permission':'ask'}]}");
  const auto [line, expected] =
      GENERATE(table<std::string, Permission>({{"git status", Permission::allow},
                                               {"git", Permission::allow},
                                               {"ls -l src", Permission::allow},
                                               {"gitk", Permission::ask},
                                               {"git commit -m x", Permission::ask},
                                               {"git status; rm x", Permission::ask},
                                               {"git log $(rm x)", Permission::ask},
                                               {"ls > f", Permission::ask},
                                               {"'git x'", Permission::ask},
                                               {"rm x", Permission::ask},
                                               {"git push", Permission::deny},
                                               {"cd a && git  'push' -f", Permission::deny},
                                               {"echo `git push`", Permission::deny}}));
  CAPTURE(line);
  const auto reading = codex::read_command("/bin/bash -c " + ::quoted(line));
  CHECK(
      judge({{.kind = "command", .name = "shell"}, reading.parts, reading.plain, reading.read_only},
            settings) == expected);
  CHECK_FALSE(codex::read_command("./bash -c " + ::quoted(line)).plain);
}

TEST_CASE("deny comes first, then the tool's own permission, the rules and the default") {
  const auto settings = with_approvals(
      "{'default':'deny','rules':[{'tool':'mcp.s.*','permission':'ask'},{'tool':'mcp.s.drop','"
      "permission':'deny'}]}");
  const auto verdict = [&](const char* name, std::optional<Permission> own,
                           bool escalation = false) {
    return judge({.request = {.name = name, .escalation = escalation}, .own = own}, settings);
  };
  CHECK(verdict("mcp.s.drop", Permission::allow) == Permission::deny);
  CHECK(verdict("mcp.s.get", Permission::allow) == Permission::allow);
  CHECK(verdict("mcp.s.get", Permission::allow, true) == Permission::ask);
  CHECK(verdict("mcp.s.get", {}) == Permission::ask);
  CHECK(verdict("other", {}) == Permission::deny);
  CHECK_FALSE(judge({}, {}).has_value());
  CHECK(storable_settings(read_session_settings(storable_settings(settings), "/")) ==
        storable_settings(settings));
  CHECK(layered(settings, with_approvals("{'default':'allow'}")).approvals->rules->size() == 2);
  CHECK_THAT(error_of([] { with_approvals("{'rules':[{'tool':'shell'}]}"); }).message,
             Contains("`permission`"));
}

TEST_CASE("Codex decides a call itself only where the gate has no say") {
  const auto [approvals, expected] = GENERATE(table<std::string, Reviewer>(
      {{"{'default':'allow'}", Reviewer::model},
       {"{'rules':[{'tool':'weather','permission':'deny'}]}", Reviewer::model},
       {"{'default':'allow-reads'}", Reviewer::caller},
       {"{'rules':[{'tool':'apply_patch','permission':'deny'}]}", Reviewer::caller},
       {"{'rules':[{'tool':'mcp.s.*','permission':'allow'}]}", Reviewer::caller}}));
  auto settings = with_approvals(approvals);
  settings.reviewer = Reviewer::model;
  CHECK(reviewer_of(settings) == expected);
  settings.may_escalate = false;
  CHECK(reviewer_of(settings) == Reviewer::caller);
}

TEST_CASE("any quoted arguments read back") {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Dice dice(seed);
    Strings words(1 + dice.below(3));
    std::string line;
    for (auto& word : words)
      line += ::quoted(word = dice.text({"a", " ", "'", "\"", "\\", "$", "\n"}, 6)) + ' ';
    REQUIRE(codex::split_command(line) == words);
  }
}
