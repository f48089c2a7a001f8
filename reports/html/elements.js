// Makes elements. Text always goes in as text nodes, so no name can become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const aside = (...text) => html("p", { class: "aside" }, text);
const figure = (name, caption, ...contents) => html("figure", { class: name }, html("figcaption", {}, caption), contents);

function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const body = html("tbody", {}, rows.map((cells) => row("td", cells)));
  return html("div", { class: "scrolls" }, html("table", {}, html("thead", {}, row("th", headings)), body));
}

const grouped = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const isSameOp = (a, b) => a.node === b.node && a.op === b.op && a.phase === b.phase;

// Each file in views/ adds its own: a function of a finding and its report, that returns a figure, or nothing if
// the finding has none of that sort. Lower ranks come first.
const findingViews = [];
const addFindingView = (rank, draw) => findingViews.push({ rank, draw });

