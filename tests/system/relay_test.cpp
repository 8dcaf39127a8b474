#include <drover/codex/thread_config.hpp>
#include <drover/io/relay.hpp>

#include <support/world.hpp>

using namespace drover;
using namespace drover::test;

TEST_CASE("the official MCP client lists and calls tools, and follows their progress") {
  io::Loop loop;
  io::Relay relay(loop, 20ms);
  std::function<void(ToolAnswer)> slow;
  const auto access =
      relay.open({[] { return codex::tool_catalog({{"echo"}, {"slow"}, {"release"}}); },
                  [&](io::RelayCall call) {
                    if (call.tool == "slow") return slow.swap(call.reply);
                    if (call.tool == "release") std::exchange(slow, nullptr)({false, "late"});
                    call.reply({true, JsonView(call.arguments.text)["text"].text()});
                  }});
  const auto result =
      io::run_command({{"node", DROVER_SOURCE_DIR "/bench/peers/dist/mcp-client.js"}}, patience,
                      access->url + ' ' + access->token);
  INFO(result.exit.describe());
  CHECK(same_json({result.output},
                  {j(R"({'tools':['echo','slow','release'],'refused':[true,true,true],
      'echo':{'content':[{'type':'text','text':'a\nb'}],'isError':false},
      'slow':{'content':[{'type':'text','text':'late'}],'isError':true}})")}));
}
