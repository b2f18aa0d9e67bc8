// What every page does: tips, the copy button, links to a span, printing, and keeping up to date.

const UPDATE_MS = 4000;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const tip = document.body.appendChild(make("div", { id: "tip", hidden: true, ariaHidden: "true" }));

function showTip(text, pointer) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const right = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${clamp(pointer.clientX + 14, 0, right)}px`;
  tip.style.top = `${Math.max(pointer.clientY - tip.offsetHeight - 10, 0)}px`;
}

// A title would come late, and on a phone never.
function noteOf(target) {
  const element = target.closest("[title]");
  if (element?.title) [element.note, element.title] = [element.title, ""];
  return element?.note ?? "";
}

function addCopyButton(block) {
  const button = make("button", { className: "copy", ariaLive: "polite" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(block);
    // Only a secure page has the newer way.
    const isCopied = await navigator.clipboard?.writeText(block.textContent).then(() => true, () => false);
    button.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Press Ctrl-C to copy";
    setTimeout(() => (button.textContent = "Copy"), 2500);
  };
  block.after(button);
}

let timelines, tables;

function enliven() {
  timelines = all(".timeline").map((section) => new Timeline(section));
  tables = all("table.sortable").map((table) => new SortedTable(table));
  all(".copied").forEach(addCopyButton);
  for (const link of all("a[data-from]")) {
    link.onclick = () => timelines[0].show(+link.dataset.from, +link.dataset.to);
  }
}

// Puts a newer page's content in place, and leaves it as the reader had it.
function replaceMain(newer) {
  const main = document.querySelector("main"), before = { timelines, tables };
  const open = all("details[open]", main).map((each) => each.firstElementChild.textContent);
  const ticked = all(":checked", main).map((box) => box.value);
  const focusable = () => all("main :is(a, button, input, summary, [tabindex])");
  const focused = focusable().indexOf(document.activeElement);
  main.replaceWith(newer);
  for (const each of all("details")) each.open = open.includes(each.firstElementChild.textContent);
  for (const box of all("main [type=checkbox]")) box.checked = ticked.includes(box.value);
  enliven();
  before.timelines.forEach(({ from, width, span }, place) => {
    const now = timelines[place];
    if (now && width < 1) now.zoom(from * span / now.span, width * span / now.span);
  });
  for (const { headings, column, way, input } of before.tables) {
    const now = tables.find((each) => each.headings.every((cell, n) => cell.textContent === headings[n]?.textContent));
    if (now && column !== null) now.sort(column, way);
    now?.filter(input.value);
  }
  focusable()[focused]?.focus({ preventScroll: true });
}

async function keepUpToDate(status, pause) {
  const isBusy = () => document.querySelector("main :is(:active, form input:not([type=checkbox]):focus)") || !getSelection().isCollapsed;
  while (document.querySelector("main[data-live]")) {
    await new Promise((done) => setTimeout(done, UPDATE_MS));
    if (document.hidden || pause.checked || isBusy()) continue;
    const answer = await fetch(location.href).catch(() => null);
    if (answer?.ok) {
      const newer = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (!isBusy()) replaceMain(newer.querySelector("main"));
    }
    status.textContent = answer?.ok ? `Updated at ${new Date().toLocaleTimeString()}.` : "The portal does not answer, so this may be old.";
  }
  status.textContent = "The job has ended.";
  pause.parentElement.hidden = true;
}

for (const kind of ["pointermove", "pointerdown"]) {
  document.addEventListener(kind, (event) => event.target.closest(".timeline .plot") || showTip(noteOf(event.target), event));
}
addEventListener("scroll", () => showTip(""));
addEventListener("beforeprint", () => {
  const closed = all("details:not([open])");
  for (const each of closed) each.open = true;
  addEventListener("afterprint", () => closed.forEach((each) => (each.open = false)), { once: true });
});
enliven();

const live = document.getElementById("live");
if (live) {
  live.hidden = false;
  keepUpToDate(live.querySelector("span"), live.querySelector("input"));
}
// The portal has put the token in a cookie, and an address may be copied to others.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
