// With DROVER_SCREENSHOT=FILE, the last test also saves the report there.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { asUser, read, running } from "./batches.js";
import { eventually, madeUpKey, script } from "./world.js";

const sleeper = `sleep 900.${process.pid}`;
const sleepers = (user) => user.sh(`cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -ac 'slee[p] 900.${process.pid}' || true`);

for (const version of ["0.177.4", "0.157.1", "0.153.4"]) {
  test(`a check has the sandbox and the variables of its task, on Codex ${version}`, asUser(async (user, world) => {
    user.write({ ".codex/config.toml": `[permissions.drover.filesystem]\n"${world.dir}" = "write"\n` });
    user.sh("echo 'echo reads bashrc' > ~/.bashrc");
    const check = `touch here && echo writes; touch ../there && echo escapes; ls ${world.state} && echo sees
      (: < /dev/tcp/127.0.0.1/${new URL(world.modelUrl).port}) && echo connects; echo "$MINE|$OPENAI_API_KEY|$CODEX_HOME|$(printenv a.b)"`;
    const task = (id, more) => ({ id, prompt: "hello", check: `{ ${check}; } 2>/dev/null`, env: { "MINE": "it's $x", "a.b": "odd" }, ...more });
    const results = await user.batch([
      task("usual"),
      task("exec", { backend: "exec", network: true }),
      task("reads", { sandbox: "read-only" }),
    ], ["--set", `codex.version=${version}`]);
    assert.equal(results.usual.check.output, "writes\nit's $x|||odd\n");
    assert.equal(results.exec.check.output, "writes\nconnects\nit's $x|||odd\n");
    assert.equal(results.reads.check.output, "it's $x|||odd\n");
  }));
}

test("a check is bounded, leaves nothing running, and decides the exit status", asUser(async (user, world) => {
  user.write({ key: madeUpKey });
  const out = ["--out", join(world.dir, "out")];
  const tasks = `Id;Prompt;Check;Check Timeout;Sandbox
slow;hi;echo begun && ${sleeper};2.0;
loud;hi;seq 100000 && cat key >&2 && exit 3;;
leaves;hi;setsid ${sleeper} &;;full-access
broken;"${script({ status: 400, body: "no" }).replaceAll('"', '""')}";touch ran;;`;
  const { slow, loud, leaves, broken } = await user.batch(tasks, out, { status: 1 });
  assert.deepEqual([slow.status, slow.passed, slow.check.timed_out, slow.check.exit_code], ["completed", false, true, null]);
  assert.deepEqual([loud.check.exit_code, loud.check.truncated, loud.check.output.length], [3, true, 16384]);
  assert.ok(loud.check.output.endsWith("100000\n[redacted]"));
  assert.deepEqual([leaves.passed, sleepers(user)], [true, "0"]);
  assert.deepEqual([broken.passed, broken.check, existsSync(join(world.workspace, "ran"))], [false, null, false]);

  const one = tasks.replace(/^(slow|leaves|broken).*$/gm, "");
  assert.equal((await user.batch(one, out, { status: 1 })).loud.session, loud.session);
  assert.notEqual((await user.batch(one, [...out, "--retry-checks"], { status: 1 })).loud.session, loud.session);

  const child = user.start([{ prompt: "hi", check: `touch begun; ${sleeper}` }]);
  await eventually(() => existsSync(join(world.workspace, "begun")));
  child.kill("SIGINT");
  assert.deepEqual([JSON.parse(await user.finish(child, 130)).status, sleepers(user)], ["interrupted", "0"]);

  const errors = await user.refusal([{ attempts: 1.5 }, { check: ["a"] }, { check: "true", environment: "none" }].map((x) => ({ prompt: "hi", ...x })));
  assert.match(errors, /line 1: `attempts` must be a whole[^]*line 2: `check` must be text[^]*line 3: .*no `check`/);
}));

test("after Ctrl-C, a rerun keeps out of the checkout, and --retry-checks asks the model again", asUser(async (user, world) => {
  user.commit({ file: "1\n" });
  const [begun, out] = [join(world.dir, "begun"), join(world.dir, "out")];
  const options = ["--worktree", "--concurrency", "1", "--out", out, "--sandbox", "full-access"];
  const tasks = [
    { id: "fails", prompt: "hi", check: "false" },
    { id: "waits", prompt: "hi", check: `touch litter; test -e ${begun} || { touch ${begun}; ${sleeper}; }` },
  ];
  const child = user.start(tasks, options);
  await eventually(() => existsSync(begun));
  child.kill("SIGINT");
  await user.finish(child, 130);
  const before = read(out);
  const { fails, waits } = await user.batch(tasks, [...options, "--retry-checks"], { status: 1 });
  assert.deepEqual([waits.passed, user.sh("git status -s"), user.folders()], [true, "", []]);
  assert.deepEqual([before.includes(waits.session), before.includes(fails.session)], [true, false]);
}));

test("an attempt that runs out of its budget does not hide one that passed", asUser(async (user) => {
  user.commit({ file: "1\n" });
  const options = ["--concurrency", "1", "--set", "session.budget.batch.steps=1"];
  const { tries } = await user.batch([{ id: "tries", prompt: "hi", attempts: 2, check: "true" }], options);
  assert.deepEqual([tries.best, tries.passed, tries.attempts[1].error.code], [1, true, "budget_exceeded"]);
}));

test("a higher priority goes first", asUser(async (user) => {
  const tasks = Object.entries({ a: -1, b: null, c: 5, d: 0, e: 5 }).map(([id, priority]) => ({ id, priority, prompt: "hi" }));
  assert.deepEqual(Object.keys(await user.batch(tasks, ["--concurrency", "1"])), [..."cebda", "errors"]);
}));

test("attempts work apart, and the report shows all tasks as text", asUser(async (user, world) => {
  user.commit({ answer: "none\n" });
  const markup = `</pre></script><img src=x onerror="document.title='run'">{}`;
  const report = join(world.dir, "report.html");
  const options = ["--out", join(world.dir, "out"), "--report", report, "--set", `prices."*".input=1000`, "--set", `prices."*".output=1000`];
  const tries = { id: "tries", attempts: 3, prompt: running("basename $PWD | cut -d- -f2 > answer"), check: "touch litter; grep '[23]' answer" };
  const first = (await user.batch([tries], options)).tries;
  assert.deepEqual(first.attempts.map((one) => [one.passed, read(one.worktree, "answer")]), [[false, "1\n"], [true, "2\n"], [true, "3\n"]]);
  assert.deepEqual([first.best, first.passed, first.branch, first.usage.input_tokens], [2, true, first.attempts[1].branch, 600]);
  assert.deepEqual([first, ...first.attempts].map((one) => one.cost.toFixed(6)), ["0.660000", "0.220000", "0.220000", "0.220000"]);
  assert.equal(user.sh(`git ls-tree --name-only ${first.branch}`), "answer");

  const marked = { id: markup, prompt: script({ run: "cat > '<b>' <<'E'\n" + markup + "\nE" }, { say: markup }), check: "cat '<b>'; false" };
  await user.batch([tries, marked], options, { status: 1 });
  const browser = await chromium.launch({ executablePath: user.sh("command -v chromium"), args: ["--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    await page.goto(`file://${report}`);
    assert.match(await page.textContent(".figures"), /Pass rate50%1 of 2 tasks, 2 of 4 attempts.*Tokens880.*Cost0\.8800/);
    assert.deepEqual(await Promise.all(["img", "rect", ".task.passed .attempt"].map((what) => page.locator(what).count())), [0, 4, 3]);
    assert.match(await page.textContent(".task.passed"), /earlier[^]*-none\n\+2\n/);
    await page.click("button.check-failed");
    await page.click(".task:visible > summary");
    const shown = await page.innerText(".tasks");
    assert.ok(shown.includes(`Answer\n${markup}`) && shown.includes(`+${markup}`) && !shown.includes("tries"), shown);
    if (process.env.DROVER_SCREENSHOT) await page.screenshot({ path: process.env.DROVER_SCREENSHOT });
  } finally {
    await browser.close();
  }
  await user.drover("clean");
  assert.deepEqual([user.folders(), user.branches().length], [[], 4]);
}));
