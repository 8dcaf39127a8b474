// node weather.ts [PROMPT]: streams a turn from `drover serve`, and answers its host tool.
import { createInterface } from "node:readline";
import { Readable } from "node:stream";

type Event =
  | { type: "text.delta"; text: string }
  | { type: "tool.call"; id: string; host: boolean; input: { city: string } }
  | { type: "turn.finished"; status: string; error: unknown }
  | { type: "others" };

const session = `${process.env.DROVER_URL ?? "http://127.0.0.1:7411"}/v1/sessions/weather-${crypto.randomUUID()}`;

async function call(method: string, path: string, body?: object): Promise<ReadableStream<Uint8Array>> {
  const headers = { Authorization: `Bearer ${process.env.DROVER_TOKEN ?? ""}` };
  const response = await fetch(session + path, { method, headers, body: JSON.stringify(body) });
  if (!response.ok || !response.body) throw new Error(await response.text());
  return response.body;
}

const input_schema = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
await call("PUT", "", { tools: [{ name: "weather", description: "A city's weather", input_schema }] });
await call("PUT", "/turns/1", { prompt: process.argv[2] ?? "What is the weather in Oslo?" });

for await (const line of createInterface(Readable.from(await call("GET", "/events")))) {
  if (!line.startsWith("data:")) continue;
  const event = JSON.parse(line.slice(5)) as Event;
  if (event.type === "text.delta") {
    process.stdout.write(event.text);
  } else if (event.type === "tool.call" && event.host) {
    await call("PUT", `/tool-results/${encodeURIComponent(event.id)}`, { ok: true, output: `Sunny in ${event.input.city}` });
  } else if (event.type === "turn.finished") {
    if (event.status !== "completed") throw new Error(JSON.stringify(event.error));
    console.log();
    process.exit();
  }
}
throw new Error("The stream has ended. To go on, ask for /events?after=SEQ.");
