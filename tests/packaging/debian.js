// A bare Debian, copied from the packages that this one has installed: no compiler, checkout or network is in it.
import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, cpSync, existsSync, globSync, lstatSync, mkdirSync, mkdtempSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

/** Runs a program, which must succeed, and gives its output. What it throws has `status`, `stdout` and `stderr`. */
export const run = ([program, ...args], options = {}) =>
  execFileSync(program, args, { encoding: "utf8", maxBuffer: 1 << 28, stdio: "pipe", timeout: 600_000, ...options });

export const packages = process.env.DROVER_PACKAGES;
export const packaged = (pattern) => globSync(join(packages, pattern))[0];

/** The essential packages, and all that they and `depends` (in Debian's notation) depend on. */
function closure(depends) {
  const format = "${db:Status-Status}\t${binary:Package}\t${Essential}\t${Provides}\t${Pre-Depends},${Depends}\n";
  const names = (text, separator) => text.split(separator).flatMap((part) => part.match(/[^\s:(]+/) ?? []);
  const rows = run(["dpkg-query", "--show", "--showformat", format]).split("\n").map((line) => line.split("\t"));
  const installed = rows.filter(([status]) => status === "installed").map(([, name, essential, provides, needs]) => ({ name, essential, provides, needs }));
  const byName = new Map([
    ...installed.flatMap((entry) => names(entry.provides, ",").map((name) => [name, entry])),
    ...installed.map((entry) => [entry.name.split(":")[0], entry]),
  ]);
  const found = new Set([{ needs: depends }, ...installed.filter((entry) => entry.essential === "yes")]);
  for (const entry of found) {
    for (const need of entry.needs.split(",").filter((text) => text.trim())) {
      const choice = names(need, "|").find((name) => byName.has(name));
      if (!choice) throw new Error(`${need} is not installed`);
      found.add(byName.get(choice));
    }
  }
  return [...found].flatMap((entry) => entry.name ?? []);
}

export class Debian {
  dir = mkdtempSync("/var/tmp/drover-test-");
  root = join(this.dir, "root");

  constructor(depends = "") {
    const names = closure(depends);
    for (const folder of ["dev", "mnt", "proc", "usr/local/bin", "sys", "root", "tmp", "var/lib/dpkg/info"]) mkdirSync(join(this.root, folder), { recursive: true });
    for (const link of ["/bin", "/sbin", "/lib", "/lib64"].filter((path) => existsSync(path) && lstatSync(path).isSymbolicLink())) {
      mkdirSync(join(this.root, "usr", link), { recursive: true });
      symlinkSync(readlinkSync(link), join(this.root, link));
    }
    const files = run(["dpkg-query", "--listfiles", ...names]).split("\n");
    const lists = names.map((name) => `/var/lib/dpkg/info/${name}.list`);
    const kept = [...new Set([...files, ...lists, "/var/lib/dpkg/info/format"])].filter(
      (path) => /^\/(?!\.|dev|proc|sys|usr\/share\/(doc|info|locale|man)\/)/.test(path) && lstatSync(path, { throwIfNoEntry: false }),
    );
    const copy = 'tar -c -C / --no-recursion --verbatim-files-from --files-from - | tar -x -C "$0" --keep-directory-symlink';
    run(["bash", "-o", "pipefail", "-c", copy, this.root], { input: kept.map((path) => `.${path}\n`).join("") });
    chmodSync(join(this.root, "tmp"), 0o1777);
    this.write("/var/lib/dpkg/status", run(["dpkg-query", "--status", ...names]));
    for (const file of ["passwd", "group"]) cpSync(`/usr/share/base-passwd/${file}.master`, join(this.root, "etc", file));
  }

  write(path, text) {
    mkdirSync(dirname(join(this.root, path)), { recursive: true });
    writeFileSync(join(this.root, path), text);
  }

  /** Puts a copy of a file into /mnt. */
  bring(file, name) {
    cpSync(file, join(this.root, "mnt", name));
    chmodSync(join(this.root, "mnt", name), 0o644);
  }

  /** The command that runs a script there as root. It ends with all that it has started. */
  asRoot(script, { network = false } = {}) {
    const isolation = ["--unshare-pid", "--die-with-parent", ...(network ? [] : ["--unshare-net"])];
    return ["bwrap", "--bind", this.root, "/", "--dev", "/dev", "--proc", "/proc", ...isolation, "--chdir", "/", "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script];
  }

  /** The same for an ordinary user. */
  asUser(script, options) {
    const home = join(this.root, "home/user");
    if (mkdirSync(home, { recursive: true })) chownSync(home, 1234, 1234);
    return [...this.asRoot('export HOME=/home/user; cd; exec setpriv --reuid 1234 --regid 1234 --clear-groups sh -ec "$0"', options), script];
  }

  [Symbol.dispose]() {
    rmSync(this.dir, { recursive: true, maxRetries: 20 });
  }
}
