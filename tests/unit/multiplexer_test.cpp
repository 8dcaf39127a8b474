#include <drover/codex/multiplexer.hpp>
#include <drover/codex/requests.hpp>

#include <support/checks.hpp>

using namespace drover;
using namespace drover::test;
using codex::Lease;
using codex::Multiplexer;

namespace {

constexpr Lease first_lease{1};
constexpr Lease second_lease{2};

/// Two leases, with the threads A and B.
struct Connection {
  Connection() {
    wire.open();
    for (const auto lease : {first_lease, second_lease}) {
      wire.attach(lease);
      wire.call(lease, "open", {"thread/start", {"{}"}});
    }
    wire.take_effects();
    receive("{'id':1,'result':{'thread':{'id':'A'}}}\n{'id':2,'result':{'thread':{'id':'B'}}}");
  }

  Multiplexer::Effects receive(const std::string& line) {
    for (const auto& piece : Dice(0).pieces(j(line) + '\n', 700)) wire.receive(piece);
    return wire.take_effects();
  }

  Multiplexer wire{4096};
};

}  // namespace

TEST_CASE_METHOD(Connection,
                 "messages go to their thread's lease, and a subagent's to its parent's") {
  CHECK(receive("{'method':'turn/started','params':{'threadId':'child'}}").deliveries.empty());
  auto effects = receive(
      "{'method':'item/"
      "started','params':{'threadId':'B','item':{'type':'subAgentActivity','agentThreadId':'child'}"
      "}}");
  REQUIRE(effects.deliveries.size() == 1);
  REQUIRE(effects.deliveries[second_lease].size() == 2);
  CHECK(effects.deliveries[second_lease][0].agent.empty());
  CHECK(effects.deliveries[second_lease][1].agent == "child");
  CHECK(receive("{'method':'novel','params':{}}").deliveries.size() == 2);
}

TEST_CASE_METHOD(Connection, "a burst of requests waits its turn") {
  for (int i = 0; i < 100; ++i) wire.call(first_lease, std::to_string(i), {"thread/read", {"{}"}});
  CHECK(lines_of(wire.take_effects().output).size() == Multiplexer::max_in_flight);
  auto effects = receive("{'id':3,'result':{}}");
  CHECK(lines_of(effects.output).size() == 1);
  CHECK(effects.deliveries[first_lease].at(0).id == "0");
}

TEST_CASE_METHOD(Connection, "a lease that ends leaves nothing behind") {
  receive("{'method':'turn/started','params':{'threadId':'A','turn':{'id':'T'}}}");
  receive("{'id':0,'method':'item/fileChange/requestApproval','params':{'threadId':'A'}}");
  wire.call(first_lease, "late", {"thread/start", {"{}"}});
  wire.take_effects();
  wire.detach(first_lease);
  wire.respond(first_lease, "0", {{"{}"}});
  CHECK(lines_of(wire.take_effects().output) ==
        Strings{j("{'id':0,'result':{'decision':'decline'}}"),
                j("{'id':4,'method':'turn/interrupt','params':{'threadId':'A','turnId':'T'}}")});
  CHECK(receive("{'id':3,'result':{'thread':{'id':'C','ephemeral':true}}}").output.empty());
  const auto ending = receive(
      "{'method':'turn/completed','params':{'threadId':'A','turn':{'status':'interrupted'}}}");
  CHECK(ending.deliveries.empty());
  CHECK_THAT(ending.output, Contains(j("clean','params':{'threadId':'A'}")) &&
                                Contains(j("unsubscribe','params':{'threadId':'A'}")) &&
                                Contains(j("unsubscribe','params':{'threadId':'C'}")));
  CHECK(receive("{'id':5,'result':{}}\n{'id':6,'result':{}}").released.empty());
  CHECK(receive("{'id':7,'result':{}}").released.at(0).threads == Strings{"A", "C"});
  CHECK(wire.threads() == Strings{"B"});
}

TEST_CASE_METHOD(Connection, "an oversized line breaks the lease that it is for, and no other") {
  wire.call(second_lease, "read", {"thread/read", {"{}"}});
  wire.take_effects();
  const auto shape =
      GENERATE(as<std::string>{}, "{{'method':'x','params':{{'threadId':'B','text':'{}'}}}}",
               "{{'method':'x','params':{{'item':{{'id':'i','text':'{}'}},'threadId':'B'}}}}",
               "{{'id':3,'result':{{'text':'{}'}}}}",
               "{{'method':'x','id':'r','params':{{'threadId':'B','text':'{}'}}}}");
  const auto effects = receive(fmt::format(fmt::runtime(shape), std::string(9000, 'x')));
  CHECK_FALSE(effects.fatal);
  REQUIRE(effects.broken.size() == 1);
  CHECK(effects.broken.at(second_lease).code == ErrorCode::limit_exceeded);
  CHECK(effects.output.starts_with(j("{'id':'r','error'")) == (shape.contains("'r'")));
  CHECK(receive("{'method':'x','params':{'threadId':'A'}}").deliveries.contains(first_lease));
}

TEST_CASE("the version comes from the user agent") {
  CHECK(codex::version_of({j("{'userAgent':'drover/0.177.4 (Debian 12; x86_64)'}")}) == "0.177.4");
  CHECK(codex::version_of({"{}"}).empty());
}
