#include <support/agent.hpp>

namespace drover::test {

std::string delegating(const std::string& steps) {
  return "{'call':'spawn_agent','namespace':'collaboration','arguments':{'task_name':'kid','fork_"
         "turns':'none','message':" +
         json_string(script(steps)).text +
         "}},{'call':'wait_agent','namespace':'collaboration','arguments':{}}";
}

void Agent::open(SessionSettings given) {
  session.reset();
  operators.codex.version = version;
  given.tool_transport = transport;
  session = engine.emplace(operators).open("s", std::move(given));
}

TurnFinished Agent::run(const std::string& steps) {
  events.clear();
  asked.clear();
  auto turn = session->submit(script(steps), [this](const Event& event) {
    events.push_back(event);
    if (const auto* tool = event.as<ToolCall>(); tool != nullptr && tool->host)
      session->answer_tool(tool->id, {true, "from the caller"});
    if (const auto* request = event.as<ApprovalRequested>(); request != nullptr && request->asks) {
      session->answer_approval(request->id, decide(asked.emplace_back(*request)), form_answer);
    }
  });
  if (turn.wait_for(patience) != std::future_status::ready) session->cancel();
  auto outcome = turn.get();
  UNSCOPED_INFO(outline(events) << " " << to_json(outcome.error).text);
  return outcome;
}

std::string Agent::call(const std::string& tool, const std::string& arguments, int count) const {
  if (transport == ToolTransport::fence)
    return fmt::format("{{'fence':'{}','arguments':{},'calls':{}}}", tool, arguments, count);
  return fmt::format("{{'call':'{}',{}'arguments':{},'calls':{}}}", tool,
                     transport == ToolTransport::mcp ? "'namespace':'mcp__drover'," : "", arguments,
                     count);
}

McpServer Agent::mcp_server() const {
  const auto file =
      scratch.write("server", fmt::format("log={}\n", (scratch / "calls").string()) + R"sh(
    while read -r line; do
      id=$(echo "$line" | sed -nE 's/^\{"jsonrpc":"2.0","id":([0-9]+).*/\1/p')
      case $line in
        *'"initialize"'*) sleep "${DELAY:-0}"; result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
        *tools/list*) result='{"tools":[{"name":"write","inputSchema":{"type":"object"}},{"name":"read","inputSchema":{"type":"object"},"annotations":{"readOnlyHint":true}}]}';;
        *tools/call*) echo >> "$log"; answer=called
          case $line in *'"elicit"'*)
            echo '{"jsonrpc":"2.0","id":"e","method":"elicitation/create","params":{"message":"Name?","requestedSchema":{"type":"object","properties":{"name":{"type":"string"}}}}}'
            read -r answer; answer=$(echo "$answer" | tr -d '"');;
          esac
          result='{"content":[{"type":"text","text":"'$answer'"}]}';;
        *) [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"error":{"code":-32601,"message":"no"}}'; continue;;
      esac
      echo '{"jsonrpc":"2.0","id":'$id',"result":'"$result"'}'
    done)sh");
  return {.command = {"sh", file}, .required = true};
}

}  // namespace drover::test
