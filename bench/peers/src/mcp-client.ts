// Drives an MCP server with the official client, for tests/system/relay_test.cpp.
// It takes the URL and the token on stdin, and prints what it saw as one line of JSON.

import { readFileSync } from "node:fs";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url = "", token = ""] = readFileSync(0, "utf8").split(" ");

async function connect(headers: Record<string, string>): Promise<Client> {
  const client = new Client({ name: "check", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
  return client;
}

function isRefused(headers: Record<string, string>): Promise<boolean> {
  return connect(headers).then(
    () => false,
    () => true,
  );
}

const authorised = { Authorization: `Bearer ${token}` };
const client = await connect(authorised);
await client.ping();
const { tools } = await client.listTools();
const echo = await client.callTool({ name: "echo", arguments: { text: "a\nb" } });

// The slow call is answered once the client has reported its third progress.
let progress = 0;
let released: Promise<unknown> = Promise.resolve();
const slow = await client.callTool({ name: "slow" }, undefined, {
  onprogress: () => {
    if (++progress === 3) released = client.callTool({ name: "release" });
  },
});
await released;
await client.close();

const refused = [await isRefused({}), await isRefused({ Authorization: "Bearer wrong" }), await isRefused({ ...authorised, Origin: "http://page.test" })];
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), echo, slow, refused }));
