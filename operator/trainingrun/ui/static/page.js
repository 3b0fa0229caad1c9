// Keeps the page current by asking for its own address again, and carries out filters, selection and actions.

import { drawCharts } from "./charts.js";
import { morph } from "./morph.js";

const main = document.querySelector("main");
const outage = document.getElementById("outage");
const selected = new Set();
const STOPPED = "Trying again: the dashboard does not answer. Check that `trainingrun ui` still runs.";
let timer;
let latest = 0;
let shownQuery = location.search;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const began = performance.now();
  let page, trouble;
  try {
    const answer = await fetch(location.href, { headers: { "X-Refresh": "1" } });
    const text = await answer.text();
    if (answer.ok) page = new DOMParser().parseFromString(text, "text/html");
    else trouble = text;
  } catch {
    trouble = STOPPED;
  }
  if (turn !== latest) return;
  trouble ??= page.getElementById("outage").textContent;
  if (outage.textContent !== trouble) outage.textContent = trouble;
  const content = page?.querySelector("main");
  // Through an outage the page keeps what it last knew.
  const usable = content && !content.hasAttribute("data-outage");
  if (usable) show(page.title, content);
  // A page that is slow to make is asked for less often.
  plan(usable ? Number(main.dataset.refresh) : 2000, 2 * (performance.now() - began));
}

function show(title, content) {
  const log = main.querySelector("[data-follow]");
  const follows = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const focused = document.activeElement;
  document.title = title;
  morph(main, content);
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
  decorate(follows);
}

function decorate(follows) {
  for (const box of main.querySelectorAll("[data-run]")) box.checked = selected.has(box.dataset.run);
  const log = main.querySelector("[data-follow]");
  if (log && follows) log.scrollTop = log.scrollHeight;
  drawCharts(main);
}

function plan(interval, atLeast = 0) {
  if (interval && !document.hidden) timer = setTimeout(refresh, Math.max(interval, atLeast));
}

function view(address, replace) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  shownQuery = location.search;
  refresh();
}

function filter(field) {
  const address = new URL(location.href);
  const value = field.type === "checkbox" ? field.checked && "on" : field.value;
  if (value) address.searchParams.set(field.name, value);
  else address.searchParams.delete(field.name);
  address.searchParams.delete("page");
  if (field.name === "metric") ["sort", "order"].forEach((name) => address.searchParams.delete(name));
  view(address, field.type === "search");
}

function select(box) {
  selected[box.checked ? "add" : "delete"](box.dataset.run);
  const button = document.querySelector("#compare button");
  button.disabled = !selected.size;
  button.textContent = selected.size ? `Compare ${selected.size}` : "Compare";
}

function confirmed(label, name, loss) {
  const dialog = document.getElementById("confirmation");
  dialog.querySelector("#question").textContent = `${label} ${name}?`;
  dialog.querySelector("#loss").textContent = loss;
  dialog.querySelector("[value=yes]").textContent = `Yes, ${label.toLowerCase()}`;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

let toastTimer;
function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), 8000);
}

let acting = false;
async function act(button) {
  const { post, name, loss } = button.dataset;
  if (acting || (loss && !(await confirmed(button.textContent, name, loss)))) return;
  acting = true;
  const outcome = await fetch(post, { method: "POST" })
    .then((answer) => answer.json())
    .catch(() => ({ error: "The dashboard did not answer, so this may not have been done." }));
  acting = false;
  if (outcome.next) return location.assign(outcome.next);
  toast(outcome.error ?? outcome.done);
  refresh();
}

main.addEventListener("input", ({ target }) => {
  if (target.dataset.run) select(target);
  else if (target.closest("form[data-view]")) filter(target);
});
main.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id !== "compare") return;
  location.assign(`/compare?${new URLSearchParams([...selected].map((run) => ["run", run]))}`);
});
main.addEventListener("click", (event) => {
  const button = event.target.closest("[data-post]");
  const link = event.target.closest("a[data-view]");
  if (button) act(button);
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    view(link.href);
  }
});
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input[type=search], select")) {
    event.preventDefault();
    search.focus();
  }
});

// Following a link to a part of the page is no reason to load it again.
addEventListener("popstate", () => location.search !== shownQuery && location.reload());
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && Number(main.dataset.refresh)) refresh();
});

decorate(true);
plan(Number(main.dataset.refresh));
