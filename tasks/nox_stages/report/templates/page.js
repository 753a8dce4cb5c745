// The list of all tests, and the buttons that copy a command. Users' text is only ever set as text.
"use strict";
const FIRST_ROWS = 10, MORE_ROWS = 200;
const WEB_ADDRESS = /(https?:\/\/[^\s<>"]*[^\s<>".,;])/;
const byId = (id) => document.getElementById(id);
const { texts, tests } = JSON.parse(byId("results").textContent);
let cause = "", found = [];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function link(address, content) {
  return Object.assign(element("a", "", content), { href: address, rel: "noreferrer" });
}

function row([id, result]) {
  const [outcome, run, time, reason, anchor] = result.map((position) => texts[position]);
  const name = element("code", "", id);
  const parts = reason.split(WEB_ADDRESS).map((part, number) => (number % 2 ? link(part, part) : part));
  return element(
    "tr", "",
    element("td", "", element("span", `pill ${outcome}`, outcome)),
    element("td", "grows", anchor ? link(`#${anchor}`, name) : name),
    element("td", "muted", run),
    element("td", "number", time),
    element("td", "reason whole", ...parts),
  );
}

function showMore(count) {
  const rows = byId("rows"), shown = rows.children.length;
  rows.append(...found.slice(shown, shown + count).map(row));
  byId("count").textContent = found.length ? `${rows.children.length} of ${found.length} results` : "No test matches.";
  byId("more").hidden = rows.children.length === found.length;
}

// Each word must be in the test's id or in the reason.
function search() {
  const words = byId("words").value.toLowerCase().split(/\s+/).filter(Boolean);
  const wantedOutcome = byId("outcome").value, wantedRun = byId("run").value;
  const lowerTexts = words.length ? texts.map((text) => text.toLowerCase()) : texts;
  found = [];
  for (const [id, results] of tests) {
    const lowerId = id.toLowerCase();
    const missing = words.filter((word) => !lowerId.includes(word));
    for (const result of results) {
      const [outcome, run, , reason, anchor] = result;
      if (wantedOutcome && texts[outcome] !== wantedOutcome) continue;
      if (wantedRun && texts[run] !== wantedRun) continue;
      if (cause && texts[anchor] !== cause) continue;
      if (missing.every((word) => lowerTexts[reason].includes(word))) found.push([id, result]);
    }
  }
  byId("any-cause").hidden = !cause;
  byId("rows").replaceChildren();
  showMore(FIRST_ROWS);
}

function showOnly(wanted) {
  byId("words").value = byId("run").value = "";
  byId("outcome").value = wanted.outcome ?? "";
  cause = wanted.cause ?? "";
  search();
}

function openCard(hash) {
  const card = byId(hash.slice(1));
  if (card?.matches(".cause")) card.open = true;
}

if (tests.length) {
  byId("finder").hidden = false;
  for (const id of ["words", "outcome", "run"]) byId(id).addEventListener("input", search);
  byId("more").addEventListener("click", () => showMore(MORE_ROWS));
  byId("any-cause").addEventListener("click", () => showOnly({}));
  search();
}
document.addEventListener("click", (event) => {
  const clicked = event.target.closest("a[href^='#']");
  if (clicked?.hash === "#tests") showOnly(clicked.dataset);
  else if (clicked) openCard(clicked.hash);
});
openCard(location.hash);

for (const button of document.querySelectorAll(".copy")) {
  const command = button.previousElementSibling;
  const select = () => getSelection().selectAllChildren(command);
  command.addEventListener("focus", select);
  button.hidden = false;
  button.addEventListener("click", () => {
    select();
    // `navigator.clipboard` is missing on a page that is served without TLS.
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
}
