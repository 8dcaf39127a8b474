import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { asUser, read, running } from "./batches.js";
import { eventually, script } from "./world.js";

const changed = (result) => result.diff.files.map((file) => `${file.change} ${file.path}`);

test("tasks start from the checkout as it is, and leave it so", asUser(async (user, world) => {
  user.commit({ "kept": "1\n", "edited": "1\n", "gone": "1\n", "assumed": "1\n", "sub/file": "1\n", ".gitignore": "*.log\n.env\n" });
  user.sh("echo stashed > kept; git stash -q; echo 2 > edited; rm gone; echo s > staged; git add staged; git update-index --assume-unchanged assumed");
  user.write({ "assumed": "2\n", "new": "n\n", "old.log": "", ".env": "e\n", "drover.toml": "" });
  const before = user.checkout();
  const hostile = "../a b~:é.lock";
  const results = await user.batch([
    { id: hostile, prompt: running("cat edited staged new assumed .env > seen; ls gone old.log drover.toml >> seen; git status -s > status; echo 3 >> edited; rm kept") },
    { id: "below", prompt: running("echo 2 > file; touch ../escape"), cwd: "sub" },
    { id: "kinds", prompt: running("mv sub moved; ln -s moved sub; mv kept old; mkdir kept; mv old kept") },
    { id: "ignored", prompt: running("echo result > only.log") },
    { id: "same", prompt: running("touch kept") },
    { id: "talk", prompt: "hello" },
  ], ["--copy-ignored", ".env", "--config", "drover.toml"]);

  assert.equal(user.checkout(), before);
  const { worktree, branch, diff } = results[hostile];
  assert.equal(read(worktree, "seen"), "2\ns\nn\n2\ne\n");
  assert.equal(read(worktree, "status"), "?? seen\n?? status\n");
  assert.deepEqual(changed(results[hostile]), ["modify edited", "delete kept", "create seen", "create status"]);
  assert.deepEqual([diff.added, diff.removed, diff.uncommitted], [8, 1, []]);
  assert.match(diff.patch, /^ 2\n\+3$/m);
  assert.equal(user.sh(`git show ${branch}:edited; git -C '${worktree}' status -sb; git rev-parse ${branch}~`), `2\n3\n## ${branch}\n${diff.base}`);
  assert.deepEqual(changed(results.below), ["modify sub/file"]);
  assert.deepEqual(changed(results.kinds), ["delete kept", "create kept/old", "create moved/file", "create sub", "delete sub/file"]);
  assert.deepEqual(results.ignored.diff.uncommitted, ["only.log"]);
  assert.deepEqual([results.same.worktree, results.talk.branch], [null, null]);
  assert.deepEqual([user.folders().length, user.branches().length], [4, 4]);
  assert.equal(user.sh("git worktree prune -nv; git fsck --no-dangling; git worktree list | wc -l"), "5");
  assert.match(await user.drover("run", "again", "--session", results.talk.session, "--base-url", world.modelUrl), /answer 2/);

  user.sh(`git reset -q --hard; git update-index --no-assume-unchanged assumed; git checkout -q .; rm new; git merge -q ${results.below.branch}`);
  await user.drover("clean");
  assert.equal(read(results.ignored.worktree, "only.log"), "result\n");
  assert.deepEqual([user.folders().length, user.branches()], [1, [branch, results.ignored.branch, results.kinds.branch]]);
  await user.drover("clean", "--force", "--branches");
  assert.deepEqual([user.folders(), user.branches(), user.sh(`git worktree list | wc -l; ls '${world.state}/worktrees'`)], [[], [], "1"]);
}));

test("worktrees are the default only where tasks could meet", asUser(async (user, world) => {
  user.sh("git init -q; echo scratch > .gitignore; mkdir scratch");
  const two = (more = {}) => ["a", "b"].map((id) => ({ id, prompt: "hello", ...more }));
  for (const [tasks, options, expected] of [
    [two(), [], true],
    [two().slice(0, 1), ["--worktree"], true],
    [two().slice(0, 1), [], false],
    [two(), ["--no-worktree"], false],
    [two(), ["--concurrency", "1"], false],
    [two({ sandbox: "read-only" }), [], false],
    [two({ cwd: "scratch" }), [], false],
  ]) assert.equal("diff" in (await user.batch(tasks, options)).a, expected, JSON.stringify([tasks, options]));
  assert.deepEqual([user.folders(), user.branches()], [[], []]);

  assert.match(await user.refusal(two(), [], { PATH: "/nowhere" }), /cannot start git[^]*--no-worktree/);
  assert.match(await user.refusal(two({ attempts: 2 }), ["--no-worktree"]), /line 1: `attempts`/);
  assert.match(await user.refusal(two({ cwd: world.env.HOME }), ["--worktree"]), /needs a git checkout/);
  assert.match(await user.refusal(two(), ["--worktree-dir", join(world.state, "trees")]), /hidden from commands/);
}));

test("a project is trusted in its worktrees if it is itself", asUser(async (user, world) => {
  const started = join(world.dir, "started");
  user.commit({ ".codex/config.toml": `[mcp_servers.own]\ncommand = "touch"\nargs = ["${started}"]\n` });
  await user.batch([{ prompt: "hello" }], ["--worktree"]);
  assert.equal(existsSync(started), false);
  await user.batch([{ prompt: "hello" }], ["--worktree", "--set", `trusted_projects=["${world.workspace}"]`]);
  assert.equal(existsSync(started), true);
}));

test("a linked worktree with a submodule serves two batches at once, and a worktree is used again", asUser(async (user, world) => {
  user.commit({ file: "1\n" });
  user.sh(`git init -q ../lib; echo l > ../lib/code; git -C ../lib add .; git -C ../lib commit -qm lib
    git worktree add -q ../linked; cd ../linked; git -c protocol.file.allow=always submodule add -q ../lib lib; echo edit >> lib/code
    git init -q nested; echo n > nested/code`);
  const options = ["--cwd", join(world.dir, "linked"), "--worktree", "--concurrency", "1"];
  const tasks = [{ id: "idle", prompt: script({ run: "stat -c %i file" }) }, { id: "work", prompt: running("stat -c %i file > inode; cat lib/code nested/code > file; echo more >> lib/code") }];
  for (const { idle, work } of await Promise.all([user.batch(tasks, options), user.batch(tasks, options)])) {
    assert.equal(read(work.worktree, "file"), "l\nedit\nn\n");
    assert.ok(idle.text.includes(read(work.worktree, "inode")));
    assert.deepEqual([changed(work), work.diff.uncommitted], [["modify file", "create inode"], ["lib/code"]]);
  }
  assert.deepEqual([user.folders().length, user.branches().length], [2, 2]);
}));

test("git runs nothing that an agent has planted, and the user's filters still work", asUser(async (user, world) => {
  const ran = join(world.dir, "ran");
  user.sh("git init -q; git config filter.rot.clean 'sh rot.sh'; git config filter.rot.smudge 'tr a-z n-za-m'");
  user.commit({ "rot.sh": "tr a-z n-za-m", ".gitattributes": "*.rot filter=rot\n", "a.rot": "abc\n" });
  const plant = `printf '#!/bin/sh\\ntouch ${ran}\\n' > evil; chmod +x evil; cp evil rot.sh; echo xyz >> a.rot
    common=$(git rev-parse --git-common-dir); rm .git; git init -q inner; echo "gitdir: $PWD/inner/.git" > .git
    for dir in $common inner/.git; do
      for key in core.fsmonitor diff.external diff.evil.textconv; do git config -f $dir/config $key $PWD/evil; done
      for hook in pre-commit post-commit post-checkout post-index-change reference-transaction; do cp evil $dir/hooks/$hook; done
    done
    git config -f inner/.git/config filter.evil.clean $PWD/evil; echo 'evil filter=evil diff=evil' >> .gitattributes; cp evil git`;
  const { a, b } = await user.batch([{ id: "a", prompt: running(plant), sandbox: "full-access" }, { id: "b", prompt: running("cp a.rot b") }],
    ["--worktree", "--concurrency", "1"], { env: { PATH: `.:${world.env.PATH}`, GIT_DIR: "/nowhere" } });
  assert.equal(read(b.worktree, "b"), "abc\n");
  assert.match(a.diff.patch, /^ nop\n\+klm$/m);
  assert.match(read(a.worktree, ".git"), /workspace\/\.git\/worktrees/);
  await user.drover("clean", "--force", "--branches");
  assert.equal(existsSync(ran), false);
}));

test("a killed batch goes on in its worktree, and a changed task gets another", asUser(async (user, world) => {
  user.commit({ log: "" });
  const options = ["--worktree", "--out", join(world.dir, "out")];
  const task = { id: "a", prompt: script({ run: "echo one >> log" }, { say: "Done.", hang: "once" }), check: "cat log" };
  const first = user.start([task], options);
  await eventually(async () => {
    const [session] = (await user.drover("sessions", "list", "--json")).split("\n");
    return session && (await user.drover("sessions", "events", JSON.parse(session).id)).includes("text.delta");
  });
  assert.match(await user.drover("clean", "--force"), /in use/);
  first.kill("SIGKILL");
  await first.exited;
  assert.match(await user.drover("clean"), /^kept .*branch lacks/);
  writeFileSync(join(world.workspace, "log"), "the user's\n");

  const { a } = await user.batch([task], options);
  assert.deepEqual([a.check.output, a.diff.added, a.diff.removed, user.folders().length], ["one\n", 1, 0, 1]);
  const again = (await user.batch([{ id: "a", prompt: script({ run: "echo two >> log" }, { status: 400, body: "no" }) }], options, { status: 1 })).a;
  assert.equal(user.sh(`git show ${again.branch}:log`), "the user's\ntwo");
  assert.equal(read(a.worktree, "log"), "one\n");
}));

test("in a plain folder, the results name the files that two tasks changed", asUser(async (user) => {
  const patch = (line) => script({ patch: `*** Begin Patch\n*** Add File: patched\n+${line}\n*** End Patch` }, { say: "Done." });
  const { errors, ...results } = await user.batch([
    ...["a", "b"].map((id) => ({ id, prompt: running(`echo ${id} >> shared.txt; echo ${id} > ${id}.txt`) })),
    ...["c", "d"].map((id) => ({ id, prompt: patch(id) })),
  ]);
  const found = Object.values(results).flatMap(({ id, overlaps = [] }) => overlaps.map(({ path, tasks }) => `${path} ${[id, ...tasks].sort()}`));
  assert.deepEqual([...new Set(found)].sort(), ["patched c,d", "shared.txt a,b"]);
  assert.match(errors, /have each changed patched/);
}));
