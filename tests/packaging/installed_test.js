// Each package, as an ordinary user has it on a Debian that has only what the package asks for.
import assert from "node:assert/strict";
import { existsSync, globSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { built, root, script } from "../clients/world.js";
import { Debian, packaged, run } from "./debian.js";

/** Runs a batch whose second task needs Codex's sandbox. */
function assertWorks(debian, drover) {
  const tasks = [{ prompt: "Hello" }, { prompt: script({ run: "id -u > made; touch ../escaped" }, { say: "Done." }) }];
  debian.write("/mnt/tasks.jsonl", tasks.map((task) => JSON.stringify(task) + "\n").join(""));
  const results = run(debian.asUser(`mkdir work; cd work; ${drover} batch /mnt/tasks.jsonl --offline --codex /mnt/codex/bin/codex`));
  const texts = results.trim().split("\n").map((line) => JSON.parse(line).text);
  assert.deepEqual(texts.sort(), ["Done.", "Scripted answer 1 to: Hello"]);
  assert.equal(readFileSync(join(debian.root, "home/user/work/made"), "utf8"), "1234\n");
  assert.ok(!existsSync(join(debian.root, "home/user/escaped")));
}

function debianWithCodex(depends) {
  const debian = new Debian(depends);
  const codex = run([built("drover"), "install", "--config", "/dev/null"]).trim();
  run(["cp", "-r", "--no-preserve=ownership", join(codex, "../.."), join(debian.root, "mnt/codex")]);
  run(["chmod", "-R", "a+rX", join(debian.root, "mnt")]);
  return debian;
}

function assertNoPathsOfThisMachine(prefix) {
  const files = globSync(join(prefix, "libexec/drover/{drover*,runtime/*}"));
  assert.ok(files.length >= 2);
  for (const [, paths] of run(["readelf", "--dynamic", ...files]).matchAll(/R(?:UN)?PATH.*\[(.*)\]/g))
    for (const path of paths.split(":")) assert.match(path, /^\$ORIGIN\//);
}

const depends = () => run(["dpkg-deb", "--field", packaged("*.deb"), "Depends"]);

test("the .deb installs on what it depends on, and leaves nothing when it is purged", () => {
  using debian = debianWithCodex(depends());
  debian.bring(packaged("*.deb"), "drover.deb");
  run(debian.asRoot("dpkg --no-triggers --install /mnt/drover.deb"));
  assertWorks(debian, "drover");
  assertNoPathsOfThisMachine(join(debian.root, "usr"));
  for (const file of ["man/man1/drover.1", "bash-completion/completions/drover", "zsh/vendor-completions/_drover", "fish/vendor_completions.d/drover.fish"])
    assert.match(readFileSync(join(debian.root, "usr/share", file), "utf8"), /batch/);

  const unit = "/usr/lib/systemd/system/drover.service";
  assert.equal(run(["sh", "-c", '"$@" 2>&1', "-", "systemd-analyze", "verify", "--man=no", "--recursive-errors=no", `--root=${debian.root}`, debian.root + unit]), "");
  run(["systemd-analyze", "security", "--offline=yes", "--threshold=35", debian.root + unit]);
  run(["systemd-sysusers", `--root=${debian.root}`, "drover.conf"]);
  assert.match(readFileSync(join(debian.root, "etc/passwd"), "utf8"), /^drover:.*:\/var\/lib\/drover:/m);

  run(debian.asRoot("dpkg --no-triggers --purge drover"));
  assert.deepEqual(globSync(join(debian.root, "usr/**/*drover*")), []);
});

test("the tarball needs no library but glibc", () => {
  using debian = debianWithCodex();
  debian.bring(packaged("drover-*.tar.gz"), "drover.tar.gz");
  const needs = run(debian.asUser("mkdir 'any where'; cd any*; tar -xf /mnt/drover.tar.gz --strip-components=1; ldd libexec/drover/drover"));
  const fromSystem = [...needs.matchAll(/(\S+) => (?!\/home\/user\/any)/g)].map(([, name]) => name);
  assert.deepEqual(fromSystem.filter((name) => !/^lib(c|dl|m|pthread|resolv|rt)\./.test(name)), []);
  assertWorks(debian, "~/any*/bin/drover");
  const prefix = join(debian.root, "home/user/any where");
  assertNoPathsOfThisMachine(prefix);
  assert.ok(globSync(join(prefix, "share/doc/drover/licences/libcaf*")).length > 0);
});

test("what `cmake --install` leaves can be moved", () => {
  using debian = debianWithCodex(depends());
  run(["cmake", "--install", built("."), "--prefix", join(debian.dir, "first")]);
  renameSync(join(debian.dir, "first"), join(debian.root, "mnt/moved"));
  assertWorks(debian, "/mnt/moved/bin/drover");
  assertNoPathsOfThisMachine(join(debian.root, "mnt/moved"));
  assert.ok(!existsSync(join(debian.root, root, "CMakeLists.txt")));
});
