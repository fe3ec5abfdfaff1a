// Switches the panels, and keeps one line of the source chosen in all of them.

const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const sourceLine = (key) => one(`.line[data-key="${key}"]`);

const bytes = Uint8Array.from(atob(one("#data").textContent), (character) => character.charCodeAt(0));
const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

const listings = new Map();
// The key of the chosen line, and which run of its code the listing shows.
let chosen, run = 0;

function visibleListing() {
  const box = one("#code:not([hidden]) .listing:not([hidden])");
  if (box && !listings.has(box)) listings.set(box, new Listing(box, data.stages[box.dataset.stage]));
  return listings.get(box);
}

function update() {
  const listing = visibleListing();
  for (const each of all(".chosen")) each.classList.remove("chosen");
  for (const each of all(`[data-key="${chosen}"]`)) each.classList.add("chosen");

  const rowsOf = Map.groupBy(listing?.keys ?? [], String);
  for (const line of all(".line")) line.firstChild.textContent = rowsOf.get(line.dataset.key)?.length ?? "";
  const runs = listing?.runs(chosen) ?? [], count = rowsOf.get(String(chosen))?.length;
  one("#matches").value = !chosen ? (one("#source") ? "Click a line on either side" : "")
    : count ? `${count} ${count > 1 ? "rows" : "row"}, run ${run + 1} of ${runs.length}` : "This line has no code here";
  one("#previous").disabled = one("#next").disabled = !runs.length;
}

function reveal(wanted = 0) {
  const listing = visibleListing(), runs = listing?.runs(chosen) ?? [];
  run = runs.length ? (wanted + runs.length) % runs.length : 0;
  update();
  if (runs.length) listing.scrollTo(runs[run]);
  else if (!listing) scrollWithin(one("section:not([hidden])"), one("section:not([hidden]) .chosen"));
}

// `scrollIntoView` would also scroll sideways, and scroll the notebook around the page.
function scrollWithin(pane, target) {
  if (!target) return;
  const [outer, inner] = [pane, target].map((each) => each.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom) pane.scrollTop += inner.top - outer.top - outer.height / 3;
}

function choose(target) {
  chosen = Number(target.dataset.key);
  if (target.matches(".line")) {
    reveal();
  } else {
    const listing = visibleListing(), row = listing?.rows.indexOf(target);
    run = listing?.runs(chosen).findLastIndex((first) => first <= row) ?? 0;
    update();
  }
  scrollWithin(one("#source"), sourceLine(chosen));
}

function showTab(tab) {
  for (const each of tab.parentElement.children) {
    each.ariaSelected = each === tab;
    document.getElementById(each.getAttribute("aria-controls")).hidden = each !== tab;
  }
  reveal();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[role=tab]")) showTab(target);
  else if (target.closest("[data-key]")) choose(target.closest("[data-key]"));
});
one("#previous").onclick = () => reveal(run - 1);
one("#next").onclick = () => reveal(run + 1);
one("#source")?.addEventListener("keydown", (event) => {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key], line = step && sourceLine((chosen ?? 0) + step);
  if (!line) return;
  event.preventDefault();
  choose(line);
});

for (const remark of all(".remarks [data-key]")) {
  const line = sourceLine(remark.dataset.key);
  line.classList.add(remark.matches(".bad") ? "conflicted" : "remarked");
  line.title = `${line.title}\n${remark.lastElementChild.textContent.replace(/\s+/g, " ")}`.trim();
}

const figures = all(".layout");
const drawer = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    drawer.unobserve(target);
    drawLayout(target, data.pictures[figures.indexOf(target)]);
  }
});
for (const figure of figures) drawer.observe(figure);
update();
