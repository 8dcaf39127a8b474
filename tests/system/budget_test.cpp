#include <drover/messages/settings_json.hpp>

#include <support/agent.hpp>

using namespace drover;
using namespace drover::test;

namespace {

/// Each step has 110 tokens, and at these prices costs 0.0002.
const Price price{.input = 2, .cached_input = 0.5, .output = 6};

/// The third would never end.
const std::string three_step_prompt =
    "{'run':'echo one >> log'},{'run':'echo two >> log'},{'hang':true}";

void check_exceeded(const TurnFinished& outcome, const std::string& message) {
  CHECK(outcome.status == TurnStatus::interrupted);
  REQUIRE(outcome.error);
  CHECK(outcome.error.value() == Error{ErrorCode::budget_exceeded, message});
}

}  // namespace

TEST_CASE_METHOD(Agent, "a cap interrupts its turn, and the work so far is kept") {
  const auto [caps, words] =
      GENERATE(table<Caps, std::string>({{{.tokens = 200}, "tokens: 220 of 200"},
                                         {{.steps = 2}, "steps: 2 of 2"},
                                         {{.cost = 0.0003}, "cost: 0.0004 of 0.0003"}}));
  operators.prices["*"] = price;
  open({.budget = Budget{.turn = caps}});
  const auto outcome = run(three_step_prompt);
  check_exceeded(outcome, "the turn has reached its budget of " + words);
  CHECK(outcome.usage == Usage{200, 80, 20, 6});
  CHECK(outcome.cost == 0.0004);
  CHECK(contents(workspace / "log") == "one\ntwo\n");

  CHECK(run("{'say':'Next.'}").text == "Next.");
  CHECK_THAT(last_request(), Contains("function_call_output"));
}

TEST_CASE_METHOD(World,
                 "an answer that passes a cap is kept, and the session takes no more turns until "
                 "that is raised") {
  const Strings capped{"--session", "s", "--set", "session.budget.tokens=100"};
  CHECK(answer("One.", capped) == "Scripted answer 1 to: One.");
  const auto refused = drover({"run", "Two.", "--session", "s"});
  CHECK(refused.exit.code == 1);
  CHECK_THAT(refused.exit.describe(),
             Contains("budget_exceeded: the session has reached its budget of tokens: 110 of 100"));
  CHECK(requests().size() == 1);
  CHECK(answer("Three.", {"--session", "s", "--set", "session.budget.tokens=200"}) ==
        "Scripted answer 2 to: Three.");
}

TEST_CASE_METHOD(Agent, "text that only looks like an answer does not outlast a cap") {
  open({.budget = Budget{.turn = {.steps = 1}}});
  check_exceeded(run("{'say':'Soon.','call':'no_such_tool','arguments':{}},{'hang':true}"),
                 "the turn has reached its budget of steps: 1 of 1");
}

TEST_CASE_METHOD(Agent, "Codex's own budget for a session does not pause the endpoint") {
  open({.config = {j("{'features.rollout_budget':{'enabled':true,'limit_tokens':20,"
                     "'reminder_at_remaining_tokens':[]}}")}});
  CHECK(code_of(run(three_step_prompt)) == ErrorCode::budget_exceeded);
  CHECK(engine->endpoints().at(0).state == EndpointState::open);
}

TEST_CASE_METHOD(Agent, "a subagent's steps count, and it ends with the budget") {
  EACH_CODEX();
  operators.prices["*"] = price;
  open({.budget = Budget{.turn = {.steps = 3}}});
  const auto outcome = run(delegating(three_step_prompt));
  check_exceeded(outcome, "the turn has reached its budget of steps: 3 of 3");
  CHECK(outcome.cost >= 0.0006);
}

TEST_CASE_METHOD(Agent, "so do its steps with no usage") {
  open({.budget = Budget{.turn = {.steps = 3}}});
  const std::string unmetered = "{'comment':'On.','run':'true','usage':false},";
  check_exceeded(run(delegating(unmetered + unmetered + unmetered + "{'hang':true}")),
                 "the turn has reached its budget of steps: 3 of 3");
}

TEST_CASE_METHOD(World, "a batch's budget stops the tasks that are left") {
  const auto finished =
      drover({"batch", "-", "--concurrency", "1", "--set", "session.budget.batch.tokens=300"},
             j("{'prompt':'1'}\n{'prompt':'2'}\n{'prompt':'3'}\n{'prompt':'4'}\n{'prompt':'5'}\n"));
  Strings ends;
  for (const auto& line : lines_of(finished.output))
    ends.push_back(JsonView(line)["status"].text() + JsonView(line)["error"]["code"].text());
  CHECK(ends == Strings{"completed", "completed", "completed", "interruptedbudget_exceeded",
                        "interruptedbudget_exceeded"});
  CHECK(finished.exit.code == 1);
  CHECK(requests().size() == 3);
}

TEST_CASE_METHOD(World, "a rerun on a spent budget keeps the result that was paid for") {
  const auto out = workspace / "results";
  const auto batch = [&](const std::string& cap) {
    return drover({"batch", "-", "--out", out, "--set", "session.budget.batch.steps=" + cap},
                  j("{'prompts':['1','2']}"))
        .exit.code;
  };
  CHECK(batch("1") == 1);
  const auto paid = contents(out);
  CHECK_THAT(paid, Contains("Scripted answer 1 to: 1"));
  CHECK(batch("1") == 1);
  CHECK(contents(out) == paid);
  CHECK(batch("3") == 0);
  CHECK(JsonView(lines_of(contents(out)).at(0))["status"].text() == "completed");
}

TEST_CASE_METHOD(Agent, "a cap that cannot be enforced fails the turn before the model is called") {
  operators.prices["another-model"] = price;
  SECTION("cost, with no price") { open({.budget = Budget{{.cost = 1}}}); }
  SECTION("tokens, on exec") { open({.backend = Backend::exec, .budget = Budget{{.tokens = 1}}}); }
  CHECK(code_of(run("{'say':'No.'}")) == ErrorCode::unsupported);
  CHECK(requests().empty());
}

TEST_CASE_METHOD(Agent, "the price is that of the model that Codex chooses") {
  open();
  operators.prices[engine->models().at(0).name] = price;
  operators.prices["*"] = {1000, {}, 1000};
  open();
  CHECK(run("{'say':'Yes.'}").cost == 0.0002);
}

TEST_CASE("a budget is laid over another cap by cap, and is stored as it is spelled") {
  const auto read = [](const std::string& text) {
    return read_session_settings(parse_json(j(text), "it").as_object(), "/");
  };
  const auto both =
      layered(read("{'budget':{'tokens':5,'turn':{'steps':2,'time':1.5}}}"),
              read("{'priority':-3,'budget':{'turn':{'steps':7},'batch':{'cost':0.25}}}"));
  CHECK(same_json(serialize_json(storable_settings(both)),
                  {j("{'priority':-3,'budget':{'tokens':5,'turn':{'steps':7,'time':1.5},'batch':{'"
                     "cost':0.25}}}")}));
  CHECK_THAT(error_of([&] { read("{'budget':{'cost':'$5'}}"); }).message,
             Contains("`budget.cost` must be a number"));
}
