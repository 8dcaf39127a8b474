// A user with a home, a workspace, a made-up key and a scripted model of their own.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));
export const built = (program) => join(process.env.DROVER_BUILD ?? join(root, "build/release"), program);
export const madeUpKey = "sk-made-up-0123456789";

/** A prompt that scripts the model, or the scripted app-server. */
export const script = (...steps) => `script: ${JSON.stringify(steps)}`;

/** Gives what `look` finds, once it finds something. Only a test that is failing waits for long. */
export async function eventually(look, seconds = Number(process.env.DROVER_PATIENCE ?? 90)) {
  for (const end = Date.now() + seconds * 1000; Date.now() < end; await sleep(20)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`this never held: ${look}`);
}

/** Runs `body` with a new world, and then ends all that it started. */
export const inWorld = (body) => async () => {
  const world = new World();
  try {
    world.modelUrl = await world.start(["mock-model"]).url();
    await body(world);
  } finally {
    await world.end();
  }
};

class World {
  /** Not under /tmp, since commands may write there. */
  dir = mkdtempSync("/var/tmp/drover-test-");
  workspace = join(this.dir, "workspace");
  state = join(this.dir, "home/.local/state/drover");
  env = {
    PATH: process.env.PATH,
    HOME: join(this.dir, "home"),
    XDG_DATA_HOME: process.env.XDG_DATA_HOME ?? join(homedir(), ".local/share"),
    OPENAI_API_KEY: madeUpKey,
  };
  /** The command that `start` runs. */
  command = [built("drover")];
  #children = [];

  constructor() {
    for (const folder of [this.workspace, this.env.HOME]) mkdirSync(folder);
  }

  /** Starts `drover ARGS`. The child also has its stderr as `errors`, `exited`, and `url()` for one that listens. */
  start(args, env = {}) {
    const child = spawn(this.command[0], [...this.command.slice(1), ...args], { cwd: this.workspace, env: { ...this.env, ...env } });
    child.errors = "";
    child.stderr.on("data", (bytes) => (child.errors += bytes));
    child.exited = once(child, "close").then(([code, signal]) => code ?? signal);
    child.url = async () => {
      for await (const line of createInterface(child.stdout)) return line.replace("listening on ", "");
      throw new Error(`drover exited with ${await child.exited}: ${child.errors}`);
    };
    this.#children.push(child);
    return child;
  }

  /** Runs a program in the workspace, which must succeed, and gives its output. */
  run(program, args, env = {}) {
    return execFileSync(program, args, { cwd: this.workspace, env: { ...this.env, ...env }, encoding: "utf8" });
  }

  async end() {
    for (const child of this.#children.reverse()) {
      child.kill("SIGTERM");
      await child.exited;
    }
    rmSync(this.dir, { recursive: true, maxRetries: 20 });
    const report = this.#children.find((child) => /Sanitizer|runtime error:/.test(child.errors));
    if (report) throw new Error(report.errors);
  }
}
