// What Drover prints for shells and for `man`, in the real ones.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { built, inWorld } from "./world.js";

const drover = (...args) => spawnSync(built("drover"), args, { encoding: "utf8" });

/** Each gives what the shell offers at the end of the line in $LINE. */
const offers = {
  bash: ["--norc", "-c", `source ../script; read -ra COMP_WORDS <<<"$LINE"; [[ $LINE != *" " ]] || COMP_WORDS+=("")
    COMP_CWORD=$((\${#COMP_WORDS[@]} - 1)); _drover drover "\${COMP_WORDS[-1]}"; printf '%s\\n' "\${COMPREPLY[@]}"`],
  fish: ["--no-config", "-c", 'source ../script; complete -C "$LINE"'],
  // zsh completes only on a terminal. There, a widget writes down each match.
  zsh: ["-f", "-c", `zmodload zsh/zpty; cp ../script ../_drover; : >../matches
    >../.zshrc <<'END'
fpath=(\${PWD:h} $fpath); autoload -U compinit; compinit -u
compadd() { local -a found; [[ " $* " == *" -"[ADO]" "* ]] || { builtin compadd -O found "$@"; print -rl -- $found >>../matches }; builtin compadd "$@" }
zle-line-init() { LBUFFER=$LINE; zle complete-word; print FINISHED }; zle -N zle-line-init
END
    zpty shell 'ZDOTDIR=.. TERM=xterm exec zsh -di'; zpty -r shell seen '*FINISHED*'; zpty -d shell; cat ../matches`],
};

for (const [shell, args] of Object.entries(offers)) {
  test(`${shell} completes commands, options, choices, files and folders`, inWorld((world) => {
    writeFileSync(join(world.dir, "script"), drover("completions", shell).stdout);
    writeFileSync(join(world.workspace, "tasks.csv"), "");
    mkdirSync(join(world.workspace, "target"));
    for (const [line, expected] of Object.entries({
      "drover se": ["serve", "sessions"],
      "drover sessions --offline ex": ["export"],
      "drover sessions events --fo": ["--follow"],
      "drover batch --worktree --con": ["--concurrency", "--config"],
      "drover completions z": ["zsh"],
      "drover batch tas": ["tasks.csv"],
      "drover run --cwd ta": ["target"],
    })) {
      const offered = world.run(shell, args, { LINE: line }).split("\n").map((match) => match.split("\t")[0].replace(/[/=]$/, ""));
      assert.deepEqual([...new Set(offered.filter(Boolean))].sort(), expected, line);
    }
  }));
}

test("the manual page has each command and option of --help, and no mistake", () => {
  const page = spawnSync("groff", ["-man", "-ww", "-Tascii", "-P-cbou", "-rLL=300n"], { input: drover("manual").stdout, encoding: "utf8" });
  assert.equal(page.stderr, "");
  const commands = [...drover("--help").stdout.split("Subcommands:")[1].matchAll(/^ {2}([a-z-]+) /gm)].map(([, name]) => name);
  assert.ok(commands.includes("batch"));
  for (const command of commands) {
    assert.ok(page.stdout.includes(`   drover ${command}`), command);
    for (const [, option] of drover(command, "--help").stdout.matchAll(/^ +(--[a-z0-9-]+)/gm)) assert.match(page.stdout, new RegExp(`^ +${option}\\b`, "m"));
  }
  assert.match(page.stdout, /drover sessions fork ID \[NEW\]/);
});

test("a template is refused without http URLs and a hash", () => {
  const [url, hash] = ["https://files.example/a", "a".repeat(128)];
  for (const [args, reason] of [
    [["--drover-url", url, "--codex-url", url], /--drover-file FILE, or --drover-sha512/],
    [["--drover-url", url, "--codex-url", url, "--drover-sha512", "$(id)".padEnd(128, "a")], /128 hexadecimal digits/],
    [["--drover-url", url, "--codex-url", url, "--drover-file", "/"], /is not a file/],
    [["--drover-url", url, "--codex-url", "file:///a", "--drover-sha512", hash], /--codex-url is not an http/],
    [["--drover-url", `${url}\nid`, "--codex-url", url, "--drover-sha512", hash], /--drover-url is not an http/],
  ]) {
    const { status, stdout, stderr } = drover("template", ...args);
    assert.deepEqual([status, stdout], [2, ""]);
    assert.match(stderr, reason);
  }
});
