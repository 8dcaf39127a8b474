import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { callWeather, serve, token } from "./server.js";
import { inWorld, root, script } from "./world.js";

test("the TypeScript example streams a turn and answers a host tool", inWorld(async (world) => {
  const api = await serve(world);
  const output = world.run(process.execPath, [join(root, "examples/http/weather.ts"), script(callWeather)], { DROVER_URL: api.url, DROVER_TOKEN: token });
  assert.equal(output, "Sunny in Oslo\n");
}));
