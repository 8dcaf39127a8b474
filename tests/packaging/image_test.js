// The runtime image, built and run by Podman on a base made of local files.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { root, script } from "../clients/world.js";
import { Debian, packages, run } from "./debian.js";

test("the image runs a batch as uid 1000, and is built only with the pinned Codex", (t) => {
  const debian = new Debian("bash, ca-certificates, git, passwd, python3, ripgrep");
  const own = ["podman", "--root", join(debian.dir, "storage"), "--runroot", join(debian.dir, "run"), "--tmpdir", join(debian.dir, "tmp"),
    "--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"];
  const podman = (args, options) => run([...own, ...args], options);
  t.after(() => {
    // The storage driver mounts its folder on itself.
    run(["sh", "-c", 'findmnt -rno TARGET | grep "^$0/" | sort -r | xargs -r umount', debian.dir]);
    debian[Symbol.dispose]();
  });
  const confined = ["--network=none", "--pull=never", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"];
  const build = (...more) => podman(["build", ...confined, "--layers", "--build-arg=BASE=localhost/base", ...more, "--file", join(root, "packaging/Dockerfile"), packages]);

  run(["tar", "-c", "-f", "base.tar", "-C", debian.root, "."], { cwd: debian.dir });
  podman(["import", join(debian.dir, "base.tar"), "localhost/base"]);
  build("--tag=drover");
  assert.throws(() => build("--build-arg=CODEX_VERSION=0.1.0"), /This is codex-cli [\d.]+, not 0\.1\.0/);

  const inside = (command, input) =>
    podman(["run", "--rm", "--interactive", ...confined, "--read-only", "--cap-drop=all", "--security-opt=no-new-privileges", "--volume=/home/drover", "localhost/drover", ...command], { input });
  const look = "id -u; git --version; python3 --version; rg --version | head -1; touch $(realpath /usr/local/bin/codex) 2>/dev/null || echo fixed";
  const task = JSON.stringify({ prompt: script({ run: look }) });
  const result = JSON.parse(inside(["drover", "batch", "-", "--offline", "--sandbox", "external"], task));
  assert.equal(result.status, "completed");
  assert.match(result.text, /1000\ngit version .*\nPython 3.*\nripgrep .*\nfixed/);

  const [{ Config }] = JSON.parse(podman(["image", "inspect", "localhost/drover"]));
  assert.deepEqual(Config.Env.map((entry) => entry.split("=")[0]).sort(), ["HOME", "LANG", "PATH"]);
  assert.equal(inside(["find", "/home", "/opt", "/workspace", "-name", "auth.json", "-o", "-name", "installation_id", "-o", "-name", "token"]), "");
});
