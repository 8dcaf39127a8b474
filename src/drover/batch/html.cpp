#include <drover/batch/html.hpp>
#include <drover/messages/json.hpp>

namespace drover::batch {
namespace {

constexpr std::string_view style = R"css(
:root { color-scheme: light dark; --page: #f3f5f8; --card: #fff; --sunk: #f5f7fa; --line: #dfe3ea;
  --text: #1a2130; --quiet: #5d6878; --accent: #2f6fed; --good: #15803d; --warn: #b45309; --bad: #c62828; }
@media (prefers-color-scheme: dark) { :root { --page: #0d1118; --card: #161c27; --sunk: #10151e;
  --line: #283142; --text: #e3e8f0; --quiet: #93a0b4; --accent: #6c9eff; --good: #4ecb84; --warn: #f2b04c; --bad: #ff7b7b; } }
* { box-sizing: border-box; margin: 0; min-width: 0; }
[hidden] { display: none !important; }
body { max-width: 1180px; margin: auto; padding: 28px 20px; background: var(--page); color: var(--text); font: 14px/1.45 system-ui, sans-serif; }
h1 { font-size: 22px; overflow-wrap: anywhere; } h2 { font-size: 14px; }
h3 { margin: 14px 0 4px; color: var(--quiet); font-size: 12px; overflow-wrap: anywhere; }
small, .quiet { color: var(--quiet); font-weight: 400; }
.passed, .completed { --tone: var(--good); } .failed { --tone: var(--bad); }
.check-failed { --tone: var(--warn); } .interrupted, .not-run { --tone: var(--quiet); }
.card { margin-top: 14px; padding: 14px 16px; border: 1px solid var(--line); border-radius: 10px; background: var(--card); }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(190px, 1fr)); column-gap: 14px; }
.figures b { display: block; font-size: 28px; line-height: 1.3; }
.share { display: flex; gap: 2px; height: 8px; margin-top: 14px; } .share i { border-radius: 4px; background: var(--tone); min-width: 3px; }
svg { display: block; width: 100%; margin-top: 10px; background: var(--sunk); } rect { fill: var(--tone); opacity: .8; } rect:hover { opacity: 1; }
line { stroke: var(--quiet); stroke-dasharray: 4; vector-effect: non-scaling-stroke; }
.axis { display: flex; justify-content: space-between; color: var(--quiet); font-size: 12px; }
.tasks { padding: 0; overflow: hidden; } nav { display: flex; flex-wrap: wrap; gap: 6px; padding: 12px 16px; }
button, input { padding: 4px 10px; border: 1px solid var(--line); border-radius: 6px; background: none; color: inherit; font: inherit; }
button { cursor: pointer; } button[aria-pressed=true] { border-color: var(--accent); color: var(--accent); } input { margin-left: auto; }
.group { content-visibility: auto; contain-intrinsic-size: auto 3700px; }
.task { border-top: 1px solid var(--line); } .task[open] > summary, .task > summary:hover { background: var(--sunk); }
.row { display: grid; grid-template-columns: 110px minmax(90px, 1fr) 2.4fr 110px 64px 64px 64px; gap: 12px; padding: 8px 16px; align-items: baseline; }
.row > * { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; } summary { cursor: pointer; }
.row > :nth-child(n+4) { text-align: right; font-variant-numeric: tabular-nums; }
.head { color: var(--quiet); font-size: 12px; } .state { color: var(--tone); font-weight: 600; }
.body { padding: 0 16px 16px; } .attempt { margin-top: 10px; padding: 8px 12px; border: 1px solid var(--line); border-radius: 8px; }
pre { max-height: 480px; overflow: auto; padding: 8px 10px; border-radius: 6px; background: var(--sunk); font: 12px/1.5 ui-monospace, Menlo, Consolas, monospace; white-space: pre-wrap; overflow-wrap: anywhere; }
pre + pre { margin-top: 6px; } pre.prose { font: inherit; } pre i { color: var(--accent); font-style: normal; }
ins, del { text-decoration: none; } ins { color: var(--good); } del { color: var(--bad); }
@media (max-width: 760px) { .row { grid-template-columns: 100px 1fr 56px; } .row > :nth-child(n+3):not(:last-child) { display: none; } }
)css";

constexpr std::string_view page_script = R"js(
const tasks = [...document.querySelectorAll(".task")];
const buttons = [...document.querySelectorAll("nav button")];
const search = document.querySelector("nav input");
let state = "";
function filter() {
  const words = search.value.toLowerCase();
  const has = (task) => (task.words ??= task.textContent.toLowerCase()).includes(words);
  for (const task of tasks) {
    task.hidden = (state && !task.classList.contains(state)) || (words && !has(task));
  }
  for (const group of document.querySelectorAll(".group")) group.hidden = [...group.children].every((task) => task.hidden);
  for (const button of buttons) button.setAttribute("aria-pressed", button.value === state);
}
for (const button of buttons) button.onclick = () => { state = button.value; filter(); };
let typing;
search.oninput = () => { clearTimeout(typing); typing = setTimeout(filter, 200); };
document.querySelector("svg")?.addEventListener("click", (event) => {
  const task = tasks[event.target.dataset.n];
  if (!task) return;
  state = search.value = "";
  filter();
  task.open = true;
  task.scrollIntoView({ block: "center" });
});
)js";

}  // namespace

Html escaped(std::string_view text) {
  Html out;
  for (const char c : to_utf8(text)) {
    if (c == '<') {
      out.text += "&lt;";
    } else if (c == '>') {
      out.text += "&gt;";
    } else if (c == '&') {
      out.text += "&amp;";
    } else if (c == '"' || c == '\'') {
      out.text += fmt::format("&#{};", static_cast<int>(c));
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t' && c != '\r') {
      out.text += fmt::format("&#{};", 0x2400 + c);  // Its picture.
    } else {
      out.text += c;
    }
  }
  return out;
}

Html page_start(std::string_view title) {
  return html(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{}: Drover batch</title><style>{}</style>
)",
              title, Html{std::string(style)});
}

Html page_end() { return html("<script>{}</script></html>\n", Html{std::string(page_script)}); }

}  // namespace drover::batch
