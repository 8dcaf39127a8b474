// Drover in an E2B sandbox. It needs E2B_API_KEY, and takes another template from E2B_TEMPLATE.
import { Sandbox } from "e2b";
import { port } from "./bridge.ts";
import { main } from "./host.ts";

const timeoutMs = 3_600_000;

await main({
  async create() {
    const sandbox = await Sandbox.create({ template: process.env.E2B_TEMPLATE, timeoutMs, network: { allowPublicTraffic: false } });
    return sandbox.sandboxId;
  },

  async connect(id) {
    const sandbox = await Sandbox.connect(id, { timeoutMs });
    return {
      id,
      host: "0.0.0.0",
      url: `https://${sandbox.getHost(port)}`,
      headers: { "E2B-Traffic-Access-Token": sandbox.trafficAccessToken ?? "" },
      async run(script) {
        await sandbox.commands.run(script, { timeoutMs: 600_000 });
      },
      async start(script, input) {
        const command = await sandbox.commands.run(script, { background: true, stdin: true, timeoutMs: 0 });
        await command.sendStdin(input);
        await command.disconnect();
      },
    };
  },

  async remove(id) {
    await Sandbox.kill(id);
  },
});
