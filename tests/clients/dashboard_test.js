// With DROVER_SCREENSHOT=FILE, the first test also saves its page there.
import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { chromium } from "playwright-core";
import { serve, spentEndpoint, token } from "./server.js";
import { eventually, inWorld, script } from "./world.js";

/** Runs `body` with a page, which may ask nobody but the server for anything, and may have no fault. */
async function browse(world, api, body) {
  const browser = await chromium.launch({ executablePath: world.run("sh", ["-c", "command -v chromium"]).trim(), args: ["--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1440, height: 860 }, colorScheme: process.env.DROVER_COLORS ?? "dark" });
    const faults = [];
    page.setDefaultTimeout(90_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content Security Policy/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(api.url) || faults.push(request.url()));
    await body(page);
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
}

/** Gives the charts a minute of turns first. */
async function portray(api, page, path) {
  for (let second = 0; second < 60; second++) {
    const turns = Array.from({ length: 1 + (second % 13) % 4 }, async (_, index) => {
      const id = `review-${101 + ((second * 4 + index) % 20)}`;
      await api.ok("PUT", id, { group: "g", history: "journal" });
      await api.turn(id, `t${second}`, "Review the change.");
    });
    await Promise.all([...turns, page.waitForTimeout(1000)]);
  }
  await page.screenshot({ path });
}

const shows = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

test("it shows the fleet, a transcript with commands and diffs, the inbox, quotas and the tree", inWorld(async (world) => {
  const api = await serve(world, (await spentEndpoint()).options);
  writeFileSync(join(world.workspace, "retry.py"), "def delay(attempt):\n    return 2 ** attempt\n");
  const patch = "*** Begin Patch\n*** Update File: retry.py\n@@\n def delay(attempt):\n-    return 2 ** attempt\n+    return min(2 ** attempt, 30)\n*** End Patch";
  const start = async (id, settings, ...steps) => {
    await api.ok("PUT", id, { group: "g", ...settings });
    await api.ok("PUT", `${id}/turns/t`, { prompt: script(...steps) });
  };
  await start("cap-backoff", {}, { think: "The delay doubles without a bound.", comment: "I will look at the retry logic.", run: "grep -n attempt retry.py" }, { patch }, { say: "The delay now stops growing at 30 seconds." });
  await start("release-notes", { approvals: { default: "ask" } }, { run: "touch CHANGES.md" });
  await start("migrate-db", {}, { status: 400, body: "no such model" });
  await start("fix-flaky-test", { group: "other" }, { say: "Working", hang: true });
  await start("translate-docs", { endpoint: "spent" }, { say: "Later." });
  await api.ok("GET", "cap-backoff/turns/t?wait=90");

  await browse(world, api, async (page) => {
    await page.goto(`${api.url}/#token=${token}&session=cap-backoff`);
    await shows(page, "#transcript .answer", "stops growing");
    assert.doesNotMatch(page.url(), /token/);
    await shows(page, "#transcript .call", "grep -n attempt retry.py");
    await shows(page, "#transcript .result", "1:def delay");
    await shows(page, "#transcript .added", "min(2 ** attempt, 30)");
    for (const [state, count] of Object.entries({ running: 2, waiting: 1, failed: 1, idle: 1 })) await shows(page, `.tile[data-state=${state}] strong`, RegExp(`^${count}$`));
    await shows(page, "#endpoints [data-key=spent]", /paused.*until.*100% of 5 h, resets/);
    await shows(page, "#tokens-rate", /^[1-9]/);
    assert.ok((await page.locator("#turns-chart path").boundingBox()).height > 10);

    const hosts = (await api.ok("GET", "/v1/tree")).children[0].children;
    process.kill(Number(hosts.find(({ state }) => state === "shared by 1").name.split(" ")[1]), "SIGKILL");
    await shows(page, "#tree [data-key=fix-flaky-test]", "1 restart");
    await shows(page, "#tree [data-key=cap-backoff]", "receipts");
    await shows(page, "#inbox li", "touch CHANGES.md");
    if (process.env.DROVER_SCREENSHOT) await portray(api, page, process.env.DROVER_SCREENSHOT);

    await page.getByRole("button", { name: "Allow" }).click();
    await eventually(() => existsSync(join(world.workspace, "CHANGES.md")));
    await page.locator(".tile[data-state=failed]").click();
    await shows(page, "#list-title", "failed");
    await page.locator("#sessions button").click();
    await shows(page, "#transcript", "no such model");
  });
}));

test("it works by keyboard alone, shows text only as text, and reads on after a restart", inWorld(async (world) => {
  let api = await serve(world, ["--set", "session.approvals.default=ask"]);
  const markup = "<img src=x onerror=alert(1)><b>bold</b>";
  await browse(world, api, async (page) => {
    const { keyboard } = page;
    const tabTo = async (name) => {
      await eventually(async () => {
        await keyboard.press("Tab");
        return page.evaluate((wanted) => (document.activeElement.ariaLabel ?? document.activeElement.textContent) === wanted, name);
      });
    };
    await page.goto(api.url);
    await page.locator("#token:focus").waitFor();
    await keyboard.type("wrong\n");
    await shows(page, "#problem", "token");
    await keyboard.press("Control+A");
    await keyboard.type(`${token}\n`);
    await shows(page, "#session-name", "New session");

    await tabTo("Prompt");
    await keyboard.insertText(script({ run: `echo '${markup}\u202e'` }, { say: markup }));
    await keyboard.press("Enter");
    await shows(page, "#inbox li", `${markup}\\u{202e}`);
    await tabTo("Deny");
    await keyboard.press("Enter");
    await shows(page, "#transcript .answer", markup);
    await shows(page, "#transcript", "Denied by user");
    assert.equal(await page.locator("main img, main b").count(), 0);

    api.child.kill("SIGKILL");
    await shows(page, "#connection", "no answer");
    api = await serve(world, ["--listen", new URL(api.url).host]);
    await tabTo("Prompt");
    await keyboard.insertText(script({ say: "again", hang: true }));
    await keyboard.press("Enter");
    await shows(page, "#transcript .answer", "again");
    await tabTo("Cancel");
    await keyboard.press("Enter");
    await shows(page, "#transcript", "interrupted");
    assert.equal(await page.locator("#transcript .answer").count(), 2);
  });
}));

test("10,000 sessions cost the page no more than a hundred", inWorld(async (world) => {
  const api = await serve(world);
  const { socket, answers } = await api.socket();
  for (let id = 10_000; id < 20_000; id++) socket.send(JSON.stringify({ id, method: "PUT", path: `/v1/sessions/s${id}` }));
  await eventually(() => answers.size === 10_000, 300);
  await browse(world, api, async (page) => {
    await page.goto(`${api.url}/#token=${token}`);
    await shows(page, ".tile[data-state=idle] strong", "10,000");
    await shows(page, "#tree", "and 9,996 more");
    assert.ok((await page.locator("*").count()) < 1000);
    await page.getByRole("button", { name: "Next" }).click();
    await shows(page, "#sessions li", "s10100");
    await page.keyboard.type("/s1987");
    await eventually(async () => (await page.locator("#sessions li").count()) === 10);
    for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
    await shows(page, "#session-name", "s19871");
  });
}));
