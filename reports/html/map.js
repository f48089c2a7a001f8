// Steps against nodes and tensors: where a difference or a NaN starts, and how it spreads.

const CELL_WORDS = {
  v: "other bits from identical inputs",
  d: "differs between runs",
  i: "Inf",
  n: "NaN",
  I: "Inf, and differs between runs",
  N: "NaN, and differs between runs",
  "=": "same bits in the runs",
  "-": "finite, not compared",
  ".": "not run, or not probed",
};
const TENSOR_GROUPS = { loss: "loss", result: "results", gradient: "gradients", parameter: "parameters", state: "state" };
const groupTitle = (group) => TENSOR_GROUPS[group] ?? `${group} ops`;
const rowCount = (row) => counted(row.count, row.group in TENSOR_GROUPS ? "tensor" : "node");
const stepsOf = ({ first, last }) => (first === last ? `step ${grouped(first)}` : `steps ${grouped(first)} to ${grouped(last)}`);

// Neighbours in which nothing is amiss share a row if their cells are alike.
function joinQuietRows(rows) {
  const isQuiet = (row) => row.first_amiss === null && row.pins.length === 0;
  const joined = [];
  for (const row of rows) {
    const before = joined.at(-1);
    if (before && isQuiet(before) && isQuiet(row) && before.group === row.group && before.cells === row.cells) {
      joined[joined.length - 1] = { ...before, count: before.count + row.count, last: row.last ?? row.name };
    } else {
      joined.push(row);
    }
  }
  return joined;
}

class StepMap {
  constructor({ map, findings, verdict }) {
    this.columns = map.columns;
    this.rows = map.rows.map((row) => ({ ...row, pins: this.pinsOf(row, findings) }));
    this.words = [];
    this.grid = html("div", {
      class: "map",
      tabindex: 0,
      role: "application",
      "aria-label": "Map of steps against nodes and tensors. Arrow keys move, and Enter opens a finding.",
      style: `--columns: ${this.columns.length}`,
    });
    this.axis = html("div", { class: "axis" });
    this.cursor = html("span", { class: "cursor" });
    this.readout = html("p", { class: "readout", "aria-live": "polite" });
    this.everyRow = html("input", { type: "checkbox" });
    this.everyRow.addEventListener("change", () => this.draw());
    this.grid.addEventListener("keydown", (event) => this.onKey(event));
    this.grid.addEventListener("focus", () => this.at || this.moveToStart());
    for (const type of ["pointermove", "pointerdown"]) this.grid.addEventListener(type, (event) => this.onPointer(event));
    new ResizeObserver(() => this.drawAxis()).observe(this.axis);
    const isExcused = verdict === "pass" && findings.length === 0 && this.rows.some((row) => /[in]/i.test(row.cells));
    const excuse = isExcused && aside("A NaN or Inf that is masked, skipped or cleared is drawn here, but is no finding.");
    this.element = html("div", { class: "card" }, this.legend(), this.grid, this.readout, this.foldingNote(), excuse);
    this.draw();
  }

  columnOf(step) {
    return this.columns.findIndex(({ first, last }) => first <= step && step <= last);
  }

  pinsOf(row, findings) {
    const isOwn = (finding) =>
      finding.node === row.name &&
      (row.group in TENSOR_GROUPS ? finding.op === "" : finding.phase === row.group && finding.op === row.op);
    return findings
      .filter((finding) => row.count === 1 && isOwn(finding))
      .map((finding) => ({ finding, column: this.columnOf(finding.step) }))
      .filter(({ column }) => column >= 0);
  }

  legend() {
    const used = new Set(this.rows.flatMap((row) => [...row.cells.toLowerCase()]));
    const keys = Object.keys(CELL_WORDS).filter((letter) => used.has(letter));
    return html(
      "div",
      { class: "legend" },
      this.rows.some((row) => row.pins.length > 0) && html("span", {}, html("i", { class: "pin" }), "finding"),
      keys.map((letter) => html("span", {}, html("i", { "data-cell": letter }), CELL_WORDS[letter])),
      joinQuietRows(this.rows).length < this.rows.length && html("label", {}, this.everyRow, "unfold quiet rows"),
    );
  }

  foldingNote() {
    const notes = [];
    const widest = extent(this.columns.map(({ first, last }) => last - first + 1))[1];
    if (widest > 1) {
      const steps = this.columns.at(-1).last - this.columns[0].first + 1;
      notes.push(`${counted(steps, "step")} into ${this.columns.length} columns, with up to ${grouped(widest)} in an underlined one`);
    }
    const places = this.rows.reduce((sum, row) => sum + row.count, 0);
    if (places > this.rows.length) notes.push(`${grouped(places)} nodes and tensors into ${this.rows.length} rows`);
    return notes.length > 0 && aside(`Folded: ${notes.join("; ")}. A cell shows the worst of what it holds.`);
  }

  filter(words) {
    this.words = words;
    this.draw();
  }

  draw() {
    const text = (row) => `${row.name} ${row.last ?? ""} ${row.op} ${row.group}`.toLowerCase();
    const wanted = this.rows.filter((row) => this.words.every((word) => text(row).includes(word)));
    this.shown = this.everyRow.checked || this.words.length > 0 ? wanted : joinQuietRows(wanted);
    this.lines = this.shown.map((row) => this.lineOf(row));
    const titled = this.lines.flatMap((line, i) => {
      const { group } = this.shown[i];
      return this.shown[i - 1]?.group === group ? [line] : [html("div", { class: "map-group" }, groupTitle(group)), line];
    });
    this.grid.replaceChildren(html("div", { class: "map-row quiet" }, html("span", {}, "step"), this.axis), ...titled);
    this.at = null;
    this.readout.replaceChildren(wanted.length > 0 ? "Point at a cell, or use the arrow keys." : "No row matches the filter.");
  }

  lineOf(row) {
    const stretches = row.cells.match(/(.)\1*/g);
    const cells = stretches.map((same) => html("i", { "data-cell": same[0], style: `flex-grow: ${same.length}` }));
    const pins = row.pins.map(({ finding, column }) =>
      html("a", {
        class: "pin",
        href: `#${finding.anchor}`,
        tabindex: -1,
        style: `--column: ${column}`,
        "aria-label": `The finding at ${row.name}`,
      }),
    );
    const label = row.count > 1 ? [rowCount(row), html("small", {}, `${row.name} … ${row.last}`)] : [row.name, html("small", {}, row.op)];
    const weight = pins.length > 0 ? "blamed" : row.first_amiss === null ? "quiet" : "";
    return html("div", { class: `map-row ${weight}` }, html("span", {}, label), html("div", { class: "cells" }, cells, pins));
  }

  drawAxis() {
    const width = this.axis.clientWidth / this.columns.length;
    if (width === 0) return;
    this.grid.classList.toggle("dense", width < 6);
    const room = Math.ceil((12 + 7 * grouped(this.columns.at(-1).first).length) / width);
    // The steps at which findings lie are named first.
    const pinned = this.rows.flatMap((row) => row.pins.map(({ column }) => column));
    const regular = [...this.columns.keys()].filter((i) => i % (room < 3 ? room : 5 * Math.ceil(room / 5)) === 0);
    const named = [];
    for (const i of [...pinned, ...regular]) {
      if (named.every((other) => Math.abs(other - i) >= room) && i + room <= this.columns.length) named.push(i);
    }
    // One in the last columns is set to their left, so that it stays on the page.
    const last = pinned.find((i) => i + room > this.columns.length);
    const labels = named
      .filter((i) => last === undefined || last - i >= 2 * room - 1)
      .map((i) => html("span", { style: `--column: ${i}` }, grouped(this.columns[i].first)));
    if (last !== undefined) labels.push(html("span", { class: "last", style: `--column: ${last + 1}` }, grouped(this.columns[last].last)));
    const folds = this.columns.flatMap(({ first, last: end }, i) => (end > first ? [html("i", { style: `--column: ${i}` })] : []));
    this.axis.replaceChildren(...labels, ...folds);
  }

  moveToStart() {
    const row = Math.max(0, this.shown.findIndex(({ pins }) => pins.length > 0));
    this.moveTo(row, this.shown[row]?.pins[0]?.column ?? 0);
  }

  moveTo(wantedRow, wantedColumn) {
    if (this.shown.length === 0) return;
    const within = (value, count) => Math.max(0, Math.min(count - 1, value));
    const [line, column] = [within(wantedRow, this.shown.length), within(wantedColumn, this.columns.length)];
    if (this.at?.line === line && this.at.column === column) return;
    const row = this.shown[line];
    this.at = { line, column, finding: row.pins.find((pin) => pin.column === column)?.finding };
    this.cursor.style.setProperty("--column", column);
    this.lines[line].lastChild.append(this.cursor);
    const name = row.count > 1 ? `${rowCount(row)}, ${row.name} … ${row.last}` : row.name;
    const since = row.first_amiss === null ? "" : ` First amiss at step ${grouped(row.first_amiss)}.`;
    this.readout.replaceChildren(
      html("b", {}, name),
      ` (${row.group}), ${stepsOf(this.columns[column])}: ${CELL_WORDS[row.cells[column]]}.${since} `,
      this.at.finding ? html("a", { href: `#${this.at.finding.anchor}` }, "Open the finding") : "",
    );
  }

  onPointer({ target, clientX }) {
    const cells = target.closest(".cells");
    if (!cells) return;
    const { left, width } = cells.getBoundingClientRect();
    this.moveTo(this.lines.indexOf(cells.parentNode), Math.floor(((clientX - left) / width) * this.columns.length));
  }

  onKey(event) {
    if (!this.at || event.altKey || event.ctrlKey || event.metaKey) return;
    const moves = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1], Home: [0, -Infinity], End: [0, Infinity] };
    if (event.key === "Enter") this.readout.querySelector("a")?.click();
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    this.moveTo(this.at.line + moves[event.key][0], this.at.column + moves[event.key][1]);
    this.cursor.scrollIntoView({ block: "nearest" });
  }
}

