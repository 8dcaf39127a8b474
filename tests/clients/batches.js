// A user who runs batches on a git checkout.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { inWorld, script } from "./world.js";

export const running = (command) => script({ run: command }, { say: "Done." });
export const read = (...path) => readFileSync(join(...path), "utf8");

/** Runs `body` with a new world and its user. */
export const asUser = (body) => inWorld((world) => body(new User(world), world));

export class User {
  #files = 0;

  constructor(world) {
    this.world = world;
    this.trees = join(world.dir, "trees");
  }

  sh(line) {
    const identity = { GIT_AUTHOR_NAME: "A", GIT_AUTHOR_EMAIL: "a@example.com", GIT_COMMITTER_NAME: "A", GIT_COMMITTER_EMAIL: "a@example.com" };
    return this.world.run("bash", ["-ec", `exec 2>&1; ${line}`], identity).trim();
  }

  write(files) {
    for (const [name, content] of Object.entries(files)) {
      const path = join(this.world.workspace, name);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, content);
    }
  }

  /** Makes the workspace a repository with one commit. */
  commit(files) {
    this.write(files);
    this.sh("git init -q -b main; git add -A; git commit -qm first");
  }

  /** All of the checkout that must stay as it is. */
  checkout() {
    return this.sh("find . -path ./.git -prune -o -type f -print0 | sort -z | xargs -0 md5sum .git/index .git/HEAD; git rev-parse HEAD; git stash list");
  }

  branches() {
    return this.sh("git for-each-ref --format='%(refname:short)' 'refs/heads/drover-*'").split("\n").filter(Boolean);
  }

  folders() {
    return existsSync(this.trees) ? readdirSync(this.trees) : [];
  }

  /** `tasks` are objects, or a file's text. */
  start(tasks, options = [], env = {}) {
    const file = join(this.world.dir, `tasks-${this.#files++}`);
    writeFileSync(file, Array.isArray(tasks) ? tasks.map((task) => JSON.stringify(task)).join("\n") : tasks);
    return this.world.start(["batch", file, "--base-url", this.world.modelUrl, "--worktree-dir", this.trees, ...options], env);
  }

  async finish(child, status) {
    const output = await text(child.stdout);
    assert.equal(await child.exited, status, child.errors + output);
    return output;
  }

  /** Gives the results by id, and stderr as `errors`. */
  async batch(tasks, options = [], { status = 0, env = {} } = {}) {
    const child = this.start(tasks, options, env);
    let output = await this.finish(child, status);
    if (options.includes("--out")) output = readFileSync(options[options.indexOf("--out") + 1], "utf8");
    const results = output.split("\n").filter(Boolean).map((line) => JSON.parse(line));
    assert.equal(new Set(results.map((result) => result.id)).size, results.length);
    return { ...Object.fromEntries(results.map((result) => [result.id, result])), errors: child.errors };
  }

  async refusal(tasks, options = [], env = {}) {
    return (await this.batch(tasks, options, { status: 2, env })).errors;
  }

  drover(...args) {
    return this.finish(this.world.start(args), 0);
  }
}
