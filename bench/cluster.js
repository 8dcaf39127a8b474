// The measurements of bench/cluster, on real Codex. Every answer is verified.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { User } from "../tests/clients/batches.js";
import { inCluster, innerProcess } from "../tests/clients/cluster.js";
import { serve } from "../tests/clients/server.js";
import { script } from "../tests/clients/world.js";

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Starts so many servers, and has the cluster use them. */
async function startNats(cluster, count) {
  const routes = (await Promise.all(times(count, freePort))).map((port) => `nats://127.0.0.1:${port}`);
  const servers = await Promise.all(routes.map((route, index) =>
    cluster.nats(count === 1 ? [] : ["--cluster_name", "bench", "--cluster", route, "--routes", routes.join()], { name: `nats-${index}-of-${count}` })));
  cluster.url = servers.map(({ url }) => url).join();
  return servers;
}

async function scaling(cluster, world) {
  await startNats(cluster, 3);
  await cluster.model();
  const run = async (count) => {
    const start = performance.now();
    const results = await new User(world).batch(times(count, (id) => ({ id, prompt: `task ${id}` })), ["--nats", cluster.url]);
    for (let id = 0; id < count; id++) assert.equal(results[id].text, `Scripted answer 1 to: task ${id}`);
    return (performance.now() - start) / 1000;
  };
  cluster.delay = () => sleep(2000);
  await cluster.worker(["--concurrency", "2"]);
  const one = await run(40);
  await Promise.all(times(3, () => cluster.worker(["--concurrency", "2"])));
  const four = await run(40);
  console.log(`40 tasks of 2 s, 2 at once on each worker: one worker ${one.toFixed(2)} s, four ${four.toFixed(2)} s, ${(one / four).toFixed(2)}x`);
}

async function latency(cluster, world) {
  const fronts = { "one machine": await serve(world) };
  for (const count of [1, 3]) {
    await startNats(cluster, count);
    await cluster.worker();
    const api = (fronts[`${count} NATS`] = await serve(world, ["--nats", cluster.url]));
    cluster.children.push(api.child);
  }
  const samples = Object.fromEntries(Object.keys(fronts).map((name) => [name, []]));
  for (const session of ["a", "b", "c", "d"]) {
    const lines = await Promise.all(Object.entries(fronts).map(async ([name, api]) => {
      await api.ok("PUT", session, { history: "journal" });
      return { name, api, reader: await api.follow(session), socket: (await api.socket()).socket };
    }));
    for (let turn = 0; turn <= 25; turn++) {
      for (const { name, reader, socket } of lines) {
        const delta = Promise.withResolvers();
        const look = (text) => text.includes('"text.delta"') && delta.resolve(performance.now());
        reader.response.prependListener("data", look);
        const start = performance.now();
        socket.send(JSON.stringify({ id: turn, method: "PUT", path: `/v1/sessions/${session}/turns/t${turn}`, body: { prompt: "p" } }));
        const time = (await delta.promise) - start;
        assert.equal((await reader.until("turn.finished", turn + 1)).text, `Scripted answer ${turn + 1} to: p`);
        reader.response.off("data", look);
        if (turn > 0) samples[name].push(time);
        await sleep(20);
      }
    }
    for (const { socket } of lines) socket.close();
  }
  for (const [name, values] of Object.entries(samples)) console.log(`first delta, ${name}: median ${median(values).toFixed(1)} ms of ${values.length}`);
}

async function costs(cluster, world) {
  const servers = await startNats(cluster, 3);
  const worker = innerProcess(await cluster.worker());
  const api = await serve(world, ["--nats", cluster.url]);
  cluster.children.push(api.child);
  const prompt = script({ say: "word ", times: 200 });
  const turns = async (ids, turn) => {
    await Promise.all(times(8, async (lane) => {
      for (const id of ids.filter((_, index) => index % 8 === lane)) {
        await api.ok("PUT", id, { group: "g" });
        assert.equal((await api.turn(id, turn, prompt)).text, "word ".repeat(200));
      }
    }));
  };
  const proc = (pid, file) => readFileSync(`/proc/${pid}/${file}`, "utf8");
  const below = (pid) => world.run("sh", ["-c", `cat /proc/${pid}/task/*/children`]).split(" ").filter(Boolean).flatMap((child) => [child, ...below(child)]);
  const look = () => Object.entries({ front: [api.child.pid], worker: [worker], Codex: below(worker), "three NATS servers": servers.map(({ pid }) => pid) }).map(([name, pids]) => {
    const sum = (read) => pids.reduce((total, pid) => total + read(pid), 0);
    const ticks = (pid) => proc(pid, "stat").split(") ")[1].split(" ").slice(11, 15).reduce((total, field) => total + Number(field), 0);
    return { name, ms: 10 * sum(ticks), kib: sum((pid) => Number(proc(pid, "smaps_rollup").match(/Pss: +(\d+)/)[1])) };
  });
  const stored = () => Number(world.run("sh", ["-c", `cat ${join(world.dir, "nats-0-of-3/jetstream/*/streams/drover-log/msgs/*.blk")} | wc -c`]));
  await turns(times(16, (index) => `warm-${index}`), "t");
  const count = 200;
  const [before, bytes] = [look(), stored()];
  await turns(times(count, (index) => `s${index}`), "t");
  for (const [index, { name, ms, kib }] of look().entries())
    console.log(`${name}: ${((ms - before[index].ms) / count).toFixed(1)} ms of CPU and ${((kib - before[index].kib) / count).toFixed(0)} KiB for a session of one turn`);
  console.log(`its log: ${((stored() - bytes) / count / 1024).toFixed(1)} KiB on each server`);
}

const measures = { scaling, latency, costs };
for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(measures)) {
  assert.ok(name in measures, `there is no measure ${name}`);
  await inCluster(measures[name])();
}
