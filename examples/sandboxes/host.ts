// The command line that the examples share. It prints a turn's events, one on each line, and keeps nothing.
import { readFileSync } from "node:fs";
import { Bridge, type Sandbox } from "./bridge.ts";

export interface Provider {
  create(): Promise<string>;
  connect(id: string): Promise<Sandbox>;
  remove(id: string): Promise<void>;
}

function fail(message: string): never {
  console.error(message);
  process.exit(2);
}

function variable(name: string): string {
  const value = process.env[name];
  if (!value) fail(`Set ${name}.`);
  return value;
}

export async function main(provider: Provider): Promise<never> {
  const [command, first, second = ""] = process.argv.slice(2);
  if (command === "remove" && first) {
    await provider.remove(first);
    process.exit();
  }
  const isNew = command === "start";
  if (!(isNew ? second : command === "resume" && first && /^\d*$/.test(second)))
    fail("Usage: start TEMPLATE PROMPT | resume SANDBOX [LAST_SEQ] | remove SANDBOX");
  const [secret, key] = [variable("DROVER_SECRET"), variable("OPENAI_API_KEY")];
  const template = isNew ? readFileSync(first, "utf8") : "";

  const id = isNew ? await provider.create() : first;
  console.error(`sandbox ${id}`);
  const sandbox = await provider.connect(id);
  if (isNew) await sandbox.run(template);
  const bridge = new Bridge(sandbox, secret);
  await bridge.start(key, process.env.OPENAI_BASE_URL);
  if (isNew) await bridge.submit("main", "1", second);

  // From the first event, since the turn may have ended at or before the last one that was seen.
  const seen = isNew ? 0 : Number(second);
  for await (const event of bridge.events("main", 0)) {
    if (event.seq > seen) await new Promise((resolve) => process.stdout.write(JSON.stringify(event) + "\n", resolve));
    if (event.type === "turn.finished") process.exit(event.status === "completed" ? 0 : 1);
  }
  throw new Error("The events have ended.");
}
