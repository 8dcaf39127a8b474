// The examples' host, with a sandbox that sandbox_test.js provides.
import { main } from "../../examples/sandboxes/host.ts";

async function ask(request) {
  const response = await fetch(process.env.PROVIDER_URL, { method: "POST", body: JSON.stringify(request) });
  if (!response.ok) throw new Error(await response.text());
}

const host = process.env.SANDBOX_ADDRESS;
await main({
  create: async () => "box-1",
  connect: async (id) => ({ id, host, url: `http://${host}:7411`, headers: {}, run: (script) => ask({ script }), start: (script, input) => ask({ script, input }) }),
});
