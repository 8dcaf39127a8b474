// Three NATS servers and three workers on real Codex, each in a network namespace of its own, under
// five faults. `bench/cluster faults` runs it for longer.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { User } from "./batches.js";
import { inCluster, innerProcess } from "./cluster.js";
import { assertGapless, serve } from "./server.js";
import { eventually, script } from "./world.js";

// It makes its network inside a namespace too, where that touches nothing else.
if (!process.env.DROVER_IN_NAMESPACE) {
  const command = ["env", "unshare", "--map-root-user", "--net", ...process.argv];
  process.execve("/usr/bin/env", command, { ...process.env, PATH: `${process.env.PATH}:/usr/sbin`, DROVER_IN_NAMESPACE: "1" });
}

execFileSync("ip", ["link", "set", "lo", "up"]);

const rounds = Number(process.env.DROVER_ROUNDS ?? 1);
const taskCount = Number(process.env.DROVER_TASKS ?? 6);
const lease = process.env.DROVER_LEASE ?? "8";
const hub = "10.0.0.1";

const ip = (commands, prefix = []) => execFileSync("env", [...prefix, "ip", "-batch", "-"], { input: commands.join("\n") });

/** A namespace whose only link leads here. Its `prefix` runs a command in it. */
async function machine(cluster, address) {
  const { pid } = cluster.spawn(["unshare", "--net", "cat"]);
  await eventually(() => readlinkSync(`/proc/${pid}/ns/net`) !== readlinkSync("/proc/self/ns/net"));
  const prefix = ["nsenter", `--net=/proc/${pid}/ns/net`];
  ip([`link add v${pid} type veth peer name eth0 netns ${pid}`, `link set v${pid} up`, `address add ${hub} peer ${address} dev v${pid}`]);
  ip(["link set lo up", "link set eth0 up", `address add ${address} peer ${hub} dev eth0`, `route add default via ${hub}`], prefix);
  return { address, prefix };
}

async function startServers(cluster) {
  const machines = await Promise.all([1, 2, 3].map((number) => machine(cluster, `10.0.1.${number}`)));
  const routes = machines.map(({ address }) => `nats://${address}:6222`).join(",");
  cluster.url = routes.replaceAll("6222", "4222");
  return Promise.all(machines.map(async ({ address, prefix }) => {
    const options = ["-a", address, "-p", "4222", "-m", "8222", "--cluster_name", "test", "--cluster", `nats://${address}:6222`, "--routes", routes];
    const server = { address, start: async () => (server.child = await cluster.nats(options, { name: address, prefix })) };
    await server.start();
    return server;
  }));
}

/** The server that leads the sessions' logs, once every stream has three replicas that are current. */
const leaderOf = (servers) => eventually(async () => {
  const streams = (await Promise.all(servers.map(async ({ address }) => {
    const state = await (await fetch(`http://${address}:8222/jsz?streams=1&accounts=1`)).json();
    return (state.account_details?.[0]?.stream_detail ?? []).filter(({ cluster }) => cluster?.leader === address);
  }))).flat();
  const isWhole = streams.filter(({ cluster }) => cluster.replicas?.filter(({ current }) => current).length === 2).length === 5;
  return isWhole && servers.find(({ address }) => address === streams.find(({ name }) => name === "drover-log").cluster.leader);
});

/**
 * A task stops halfway until it is let go: an even one in a command, which holds a lock, and an odd
 * one in a model request. Whoever goes on with it must find neither still there.
 */
class Task {
  #go = Promise.withResolvers();

  constructor(world, id, waitsInCommand) {
    Object.assign(this, { id, waitsInCommand, file: join(world.workspace, id) });
    const wait = `flock ${id}.lock sh -c 'touch ${id}.waits; until test -e ${id}.go; do sleep 0.2; done'`;
    this.prompt = script(
      { comment: `<${id}>`, run: `echo once >> ${id}.count` },
      waitsInCommand ? { call: "exec_command", arguments: { cmd: wait, yield_time_ms: 30_000 } } : { run: "true" },
      { run: `flock -n ${id}.lock true || touch ${id}.overlap` },
      { say: `${id} `, times: 20 },
    );
    this.requests = [];
    this.overlaps = [];
  }

  hear(request) {
    this.overlaps.push(...this.requests.filter(({ worker, open }) => open && worker !== request.worker));
    this.requests.push(request);
    if (request.body.includes("function_call_output")) this.halfway ??= request;
    if (!this.waitsInCommand && request === this.halfway) return this.#go.promise;
    // Codex gives the model a command that still runs after 30 s.
    if (this.waitsInCommand && request.body.includes("Process running") && request.worker === this.halfway.worker) return this.#go.promise;
  }

  isHalfway() {
    return this.waitsInCommand ? existsSync(`${this.file}.waits`) : this.halfway;
  }

  letGo() {
    writeFileSync(`${this.file}.go`, "");
    this.#go.resolve();
  }
}

/** Each breaks something, and may give what mends it once the batch is done. */
const faults = {
  "a worker is killed": ({ victim }) => {
    process.kill(innerProcess(victim), "SIGKILL");
    return { hits: true };
  },
  "a worker is frozen past its lease": ({ victim }) => {
    const processes = [victim.pid, innerProcess(victim)];
    for (const pid of processes) process.kill(pid, "SIGSTOP");
    return { hits: true, mend: () => processes.reverse().forEach((pid) => process.kill(pid, "SIGCONT")) };
  },
  "a worker is cut off from NATS, but not from the model": ({ victim }) => {
    ip(["route add blackhole 10.0.1.0/24"], victim.prefix);
    return { hits: true, mend: () => ip(["route del blackhole 10.0.1.0/24"], victim.prefix) };
  },
  "the NATS leader is killed": async ({ servers }) => {
    const leader = await leaderOf(servers);
    leader.child.kill("SIGKILL");
    await leader.child.exited;
    return { mend: () => leader.start().then(() => leaderOf(servers)) };
  },
  "the submitter is killed": async (run) => {
    run.batch.kill("SIGKILL");
    await run.batch.exited;
    run.batch = run.submit();
    return {};
  },
};

async function check(api, task, result, live, wasHit) {
  assert.equal(result.text, `${task.id} `.repeat(20), JSON.stringify(result));
  assert.deepEqual([task.overlaps, existsSync(`${task.file}.overlap`)], [[], false], `${task.id} had two owners`);
  await live.until("turn.finished");
  const stored = await api.stored(result.session);
  assertGapless(stored);
  assert.deepEqual(live.events, stored.slice(0, live.events.length));
  const count = (type) => stored.filter((event) => event.type === type).length;
  assert.deepEqual([count("turn.queued"), count("turn.finished"), count("tool.result")], [1, 1, count("tool.call")]);
  live.response.destroy();
  if (!wasHit) return;
  assert.ok(stored.some(({ kind }) => kind === "worker_lost") && task.requests.at(-1).body.includes("was lost"));
  const unknown = stored.filter(({ kind }) => kind === "recovered").flatMap(({ calls }) => calls ?? []);
  assert.equal(unknown.length > 0, task.waitsInCommand);
  assert.equal(execFileSync("cat", [`${task.file}.count`], { encoding: "utf8" }), "once\n");
}

test("every task has one result, a gapless log, and one owner at a time", inCluster(async (cluster, world) => {
  const user = new User(world);
  ip([`address add ${hub} dev lo`]);
  writeFileSync("/proc/sys/net/ipv4/ip_forward", "1");
  await cluster.model(hub);
  const servers = await startServers(cluster);
  const options = ["--concurrency", String(taskCount), "--set", `cluster.lease=${lease}`, "--set", "limits.recoveries=100"];
  const workers = [];
  for (const number of [1, 2, 3]) {
    const { prefix } = await machine(cluster, `10.0.2.${number}`);
    workers.push(Object.assign(await cluster.worker(options, { prefix }), { prefix }));
  }
  const api = await serve(world, ["--nats", cluster.url]);
  cluster.children.push(api.child);
  const readers = new Map();

  for (let round = 0; round < rounds * 5; round++) {
    const [name, fault] = Object.entries(faults)[round % 5];
    const tasks = Array.from({ length: taskCount }, (_, index) => new Task(world, `r${round}t${index}`, index % 2 === 0));
    cluster.delay = (request) => tasks.find(({ id }) => request.body.includes(`<${id}>`))?.hear(request);
    const out = join(world.dir, `results-${round}.jsonl`);
    const submit = () => {
      cluster.children.push(user.start(tasks.map(({ id, prompt }) => ({ id, prompt })), ["--nats", cluster.url, "--out", out]));
      return cluster.children.at(-1);
    };
    const run = { servers, submit, batch: submit() };
    await eventually(() => tasks.every((task) => task.isHalfway()));
    for (const { id } of (await api.ok("GET", "/v1/sessions?limit=1000")).sessions) readers.set(id, readers.get(id) ?? (await api.follow(id)));
    const calls = () => [...readers.values()].flatMap(({ events }) => events.filter(({ type }) => type === "tool.call").map(({ input }) => input.command)).join();
    await eventually(() => tasks.every(({ id, waitsInCommand }) => calls().includes(`${id}.${waitsInCommand ? "waits" : "count"}`)));

    const victim = workers.find((worker) => worker.name === tasks[round % taskCount].requests.at(-1).worker);
    const starts = victim.starts;
    const start = Date.now();
    const { hits, mend } = await fault(Object.assign(run, { victim }));
    const hit = tasks.filter((task) => hits && task.halfway.worker === victim.name && task.requests.at(-1) === task.halfway);
    for (const task of tasks.filter((one) => !hit.includes(one))) task.letGo();
    await eventually(() => run.batch.exitCode !== null);
    const seconds = (Date.now() - start) / 1000;
    await user.finish(run.batch, 0);
    await mend?.();
    if (hits) await eventually(() => victim.starts > starts);

    const results = user.sh(`cat ${out}`).split("\n").map((line) => JSON.parse(line));
    assert.deepEqual(results.map(({ id }) => id).sort(), tasks.map(({ id }) => id).sort());
    for (const result of results) {
      const task = tasks.find(({ id }) => id === result.id);
      await check(api, task, result, readers.get(result.session), hit.includes(task));
    }
    const moved = results.filter(({ session }) => readers.get(session).events.some(({ kind }) => kind === "worker_lost")).length;
    console.log(`${name}: ${results.length} results ${seconds.toFixed(1)} s later; ${moved} sessions moved`);
  }
}));
