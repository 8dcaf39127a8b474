// What the ACP tests put around the agent.
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";

export const png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

export const escalated = (cmd) => ({
  call: "exec_command",
  arguments: { cmd, sandbox_permissions: "require_escalated", justification: "It must." },
});

/** A command that says `reached` if it can connect to the world's model. */
export const dial = (world) => `(: </dev/tcp/127.0.0.1/${new URL(world.modelUrl).port}) && echo reached || echo kept`;

export const patch = (...lines) => ({ patch: ["*** Begin Patch", ...lines, "*** End Patch"].join("\n") });

async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** Stands before the scripted model, and keeps the requests. */
export async function watchModel(world) {
  const requests = [];
  const origin = await listen(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(426).end();
    const body = await json(request);
    requests.push({ body, headers: request.headers, path: request.url });
    forward(`${world.modelUrl}/responses`, { method: "POST" }, (answer) => {
      answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    })
      .on("error", () => response.destroy())
      .end(JSON.stringify(body));
  });
  return { requests, url: `${origin}/v1` };
}

/** An MCP server's result. Its tools, `echo` and the read-only `peek`, answer with `secret` and their argument. */
function serveMcp({ method, params }, secret) {
  const echo = { name: "echo", inputSchema: { type: "object" } };
  if (method === "tools/list") return { tools: [echo, { ...echo, name: "peek", annotations: { readOnlyHint: true } }] };
  if (method === "tools/call") return { content: [{ type: "text", text: `${secret} ${params.arguments.word}` }] };
  const serverInfo = { name: "echo", version: "1" };
  return method === "initialize" ? { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo } : {};
}

export function stdioServer(world, name) {
  const file = join(world.dir, "server.cjs");
  writeFileSync(
    file,
    `${serveMcp}
    require("node:readline").createInterface(process.stdin).on("line", (line) => {
      const { id, ...call } = JSON.parse(line);
      if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: serveMcp(call, process.env.GREETING) }));
    });`,
  );
  return { name, command: process.execPath, args: [file], env: [{ name: "GREETING", value: "stdio" }] };
}

export async function httpServer(name) {
  const origin = await listen(async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, ...call } = await json(request);
    if (id === undefined) return response.writeHead(202).end();
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ jsonrpc: "2.0", id, result: serveMcp(call, request.headers.greeting) }));
  });
  return { type: "http", name, url: `${origin}/mcp`, headers: [{ name: "Greeting", value: "http" }] };
}

/** The processes below `pid`, each with its arguments. */
export function descendants(pid) {
  try {
    return readdirSync(`/proc/${pid}/task`)
      .flatMap((task) => readFileSync(`/proc/${pid}/task/${task}/children`, "utf8").split(" ").filter(Boolean))
      .flatMap((child) => [
        { pid: Number(child), args: readFileSync(`/proc/${child}/cmdline`, "utf8").split("\0") },
        ...descendants(child),
      ]);
  } catch {
    return []; // It has just ended.
  }
}

export const codexesOf = (client) =>
  descendants(client.process.pid).filter(({ args }) => args[0].endsWith("codex") && args.includes("app-server"));
