// Drover in a Daytona sandbox. It needs DAYTONA_API_KEY, and takes another image from DAYTONA_IMAGE.
import { Daytona } from "@daytona/sdk";
import { port } from "./bridge.ts";
import { main } from "./host.ts";

const daytona = new Daytona().v2;

await main({
  async create() {
    const sandbox = await daytona.create(process.env.DAYTONA_IMAGE, { lifecyclePolicy: { timeoutSeconds: 3600, onTimeout: "delete" } });
    if (sandbox.state !== "started") await sandbox.wait();
    return sandbox.id;
  },

  async connect(id) {
    const sandbox = await daytona.get(id);
    const link = await sandbox.ports.previewLink(port);
    return {
      id,
      host: "0.0.0.0",
      url: new URL(link.url).origin,
      headers: { "X-Daytona-Preview-Token": link.token },
      async run(script) {
        const result = await sandbox.process.run({ argv: ["sh", "-c", script] }, { executionTimeoutSeconds: 600 });
        if (result.exitCode !== 0) throw new Error(result.output);
      },
      async start(script, input) {
        const command = await sandbox.process.start({ argv: ["sh", "-c", script] }, { stdin: "open" });
        await command.writeStdin(input);
      },
    };
  },

  remove: (id) => daytona.delete(id),
});
