#include <support/simulation.hpp>

using namespace drover;
using namespace drover::test;

namespace {

const SessionSettings asking{.history = History::journal,
                             .approvals = Approvals{DefaultPermission::ask}};

void ask_to_run(FakeCodex& codex, const std::string& call, const std::string& command) {
  codex.notify("item/started", "'item':{'type':'commandExecution','id':'" + call + "'}");
  codex.write(j(fmt::format(
      "{{'id':'{0}','method':'item/commandExecution/"
      "requestApproval','params':{{'threadId':'thread-1','itemId':'{0}','command':'{1}'}}}}\n",
      call, command)));
}

}  // namespace

TEST_CASE_METHOD(Simulation, "an open approval is no stall, and parks warm and then cold") {
  auto& codex = begin("s", asking);
  ask_to_run(codex, "c", "make");
  advance(10min - 1ms);
  CHECK_FALSE(codex.exited);
  advance(1ms);
  CHECK(codex.exited);
  advance(1000h);
  CHECK_FALSE(finished());
  cancel();
  CHECK(outcome().status == TurnStatus::interrupted);
  CHECK(only<ApprovalResolved>(events()).by == "turn");
  CHECK(processes.size() == 1);
}

TEST_CASE("an approval survives restarts, and holds only for the same call, once") {
  Simulation first;
  ask_to_run(first.begin("s", asking), "c1", "make");
  const auto id = only<ApprovalRequested>(first.events()).id;

  Simulation second(&first);
  second.open("s", asking);
  second.advance(1h);
  CHECK(second.processes.empty());
  CHECK(only<ToolResult>(second.events()).output == not_run);
  CHECK(second.ask(AnswerApproval{{"s"}, id, Decision::allow})->value().ok());

  Simulation third(&second);
  third.open("s", asking);
  third.run();
  auto& codex = *third.processes.at(0);
  ask_to_run(codex, "c2", "make install");
  ask_to_run(codex, "c3", "make");
  ask_to_run(codex, "c4", "make");
  const auto requests = all<ApprovalRequested>(third.events());
  REQUIRE(requests.size() == 4);
  CHECK(requests[1].asks);
  CHECK_FALSE(requests[2].asks);
  CHECK(requests[3].asks);
  CHECK(codex.responses == Strings{j("{'id':'c3','result':{'decision':'accept'}}")});
}
