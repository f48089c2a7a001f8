// Adds the figures to a page whose words are already there, and makes it answer to the filter and the keys.

const maps = [];
const evidenceOf = new Map();

function titledSection(article, name, title, ...contents) {
  return html("section", { id: article.dataset.prefix + name }, html("h2", {}, title), contents);
}

function evidenceBlock(finding, report) {
  const figures = findingViews.map(({ draw }) => draw(finding, report)).filter(Boolean);
  if (figures.length === 0) return null;
  const card = document.getElementById(finding.anchor);
  const id = `${finding.anchor}.evidence`;
  // The graph is tall, so the narrow figures stack up beside it.
  const beside = figures[0].matches(".round") ? figures.slice(1).filter((one) => !one.matches(".wide")) : [];
  const placed = figures.filter((one) => !beside.includes(one));
  if (beside.length > 0) placed.splice(1, 0, html("div", { class: "stack" }, beside));
  const heading = [".badge", "h3"].map((part) => card.querySelector(part).cloneNode(true));
  const block = html(
    "details",
    { class: "card evidence", id, "data-severity": finding.severity },
    html("summary", {}, heading),
    html("div", { class: "body" }, html("div", { class: "figures" }, placed), html("a", { class: "onward", href: `#${finding.anchor}` }, "↑ The finding")),
  );
  block.open = card.open;
  card.querySelector(".body").append(html("a", { class: "onward", href: `#${id}` }, "↓ The evidence"));
  card.querySelector('[data-label="kernels"]')?.remove();
  evidenceOf.set(card, block);
  return block;
}

function addFigures(article, report) {
  const part = (name) => document.getElementById(article.dataset.prefix + name);
  const ending = part("environment") ?? part("coverage");
  if (report.map) {
    maps.push(new StepMap(report));
    (part("runs") ?? ending).before(titledSection(article, "map", "Map", maps.at(-1).element));
  }
  const agreement = agreementCard(report);
  if (agreement) (part("runs") ?? ending).before(titledSection(article, "agreement", "Agreement", agreement));
  const course = courseCard(report);
  if (course) (part("runs") ?? ending).before(titledSection(article, "course", "Course", course));
  const losses = lossesCard(report);
  if (losses) part("runs")?.querySelector(".scrolls").before(losses);
  const blocks = report.findings.map((finding) => evidenceBlock(finding, report)).filter(Boolean);
  if (blocks.length > 0) ending.before(titledSection(article, "evidence", "Evidence", blocks));
}

function setUpFilter(field) {
  const lists = [...document.querySelectorAll("section:has(> .finding)")].map((section) => {
    const count = html("p", { class: "aside", role: "status" });
    section.firstElementChild.after(count);
    return { count, cards: [...section.querySelectorAll(".finding")], texts: [], rest: section.querySelector(".rest") };
  });
  // Without the source lines, which name other nodes.
  const partsOf = (card) => [...card.querySelectorAll(".badge, h3, .place, dd, .effects p")];
  const textOf = (card) => [card.id, ...partsOf(card).map((part) => part.textContent)].join(" ").toLowerCase();
  field.hidden = false;
  field.addEventListener("input", () => {
    const words = field.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const { count, cards, texts, rest } of lists) {
      if (rest && words.length > 0) rest.open = true;
      cards.forEach((card, i) => {
        card.hidden = !words.every((word) => (texts[i] ??= textOf(card)).includes(word));
        evidenceOf.get(card)?.toggleAttribute("hidden", card.hidden);
      });
      const shown = cards.filter((card) => !card.hidden).length;
      count.textContent = words.length > 0 ? `The filter shows ${grouped(shown)} of ${counted(cards.length, "finding")}.` : "";
    }
    for (const map of maps) map.filter(words);
  });
}

function clearFilter(field) {
  field.value = "";
  field.dispatchEvent(new Event("input"));
}

const focusOn = (card) => (card.querySelector("summary") ?? card.querySelector("a")).focus({ preventScroll: true });

// A link must work even if its target is folded or filtered out.
function reveal(hash, field) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  if (target.hidden) clearFilter(field);
  target.closest("details")?.setAttribute("open", "");
  target.scrollIntoView();
  if (target.matches(".finding, .evidence")) focusOn(target);
}

function setUpKeys(field) {
  document.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.target === field) {
      if (event.key === "Escape") clearFilter(field);
      if (event.key === "Escape" || event.key === "Enter") field.blur();
    } else if (event.key === "/") {
      event.preventDefault();
      field.focus();
    } else if (event.key === "j" || event.key === "k") {
      const cards = [...document.querySelectorAll(".finding:not([hidden])")];
      const at = cards.indexOf(document.activeElement.closest(".finding"));
      const next = cards[at < 0 ? 0 : at + (event.key === "j" ? 1 : -1)];
      if (next) reveal(`#${next.id}`, field);
    }
  });
}

function setUpTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const show = (dark) => {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    button.textContent = dark ? "Light" : "Dark";
  };
  show(system.matches);
  system.addEventListener("change", () => show(system.matches));
  button.addEventListener("click", () => show(document.documentElement.dataset.theme !== "dark"));
  button.hidden = false;
}

// Where the clipboard is out of reach, as in a sandboxed frame, the command is selected instead.
function addCopyButton(block) {
  const text = block.firstChild;
  const button = html("button", { type: "button" }, "Copy");
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text.data);
      button.textContent = "Copied";
    } catch {
      getSelection().setBaseAndExtent(text, 0, text, text.length);
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  block.append(button);
}

function start() {
  const field = document.getElementById("filter");
  const reports = JSON.parse(document.getElementById("data").textContent);
  findingViews.sort((a, b) => a.rank - b.rank);
  setUpTheme(document.getElementById("theme"));
  document.querySelectorAll("article").forEach((article, i) => addFigures(article, reports[i]));
  if (reports.length === 1) {
    const jump = (section) => html("a", { href: `#${section.id}` }, section.firstElementChild.textContent);
    document.querySelector(".jumps").append(...[...document.querySelectorAll("section")].map(jump));
  }
  setUpFilter(field);
  setUpKeys(field);
  document.querySelectorAll('.command:not([data-label="id"] *)').forEach(addCopyButton);
  document.querySelector("footer").hidden = false;
  document.addEventListener("click", ({ target }) => {
    const link = target.closest('a[href^="#"]');
    // After the browser's own jump, which would take the focus away.
    if (link) setTimeout(() => reveal(link.hash, field));
  });
  addEventListener("hashchange", () => reveal(location.hash, field));
  reveal(location.hash, field);
}

start();
