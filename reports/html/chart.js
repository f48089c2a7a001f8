// Axes and lines, drawn anew at each width so that the text keeps its size.

const CHART = { height: 210, left: 52, right: 14, top: 18, bottom: 36 };

function resizing(label, draw, height = CHART.height) {
  const holder = html("div", { class: "chart", style: `height: ${height}px` });
  new ResizeObserver(() => {
    const width = holder.clientWidth;
    if (width > 0) holder.replaceChildren(svg("svg", { width, height, role: "img", "aria-label": label }, draw(width)));
  }).observe(holder);
  return holder;
}

// Halved, so that the span of the widest doubles does not overflow.
const scale = (low, high, from, to) => (value) =>
  high / 2 > low / 2 ? from + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (to - from) : (from + to) / 2;

function ticksBetween(low, high, most, leastGap = 0) {
  const rough = Math.max(high / most - low / most, leastGap);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = [1, 2, 5, 10].map((times) => times * unit).find((size) => size >= rough);
  if (!(gap > 0)) return [low];
  const ticks = Array.from({ length: most + 1 }, (_, i) => (Math.ceil(low / gap) + i) * gap).filter((tick) => tick <= high);
  return ticks.length > 0 ? ticks : [low];
}

function tickText(value) {
  const plain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  return plain ? String(Number(value.toPrecision(6))) : Number(value.toPrecision(3)).toExponential();
}

function valueAxis(ticks, y, width, text) {
  return ticks.map((tick) => [
    svg("line", { class: "rule", x1: CHART.left, x2: width - CHART.right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: CHART.left - 6, y: y(tick) + 4, "text-anchor": "end" }, text(tick)),
  ]);
}

const underAxis = (x, text, line = 0) =>
  svg("text", { x, y: CHART.height - CHART.bottom + 16 + 15 * line, "text-anchor": "middle" }, text);

function extent(values) {
  return values.length > 0 ? [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))] : [0, 1];
}

// A value that cannot be drawn breaks the line, and a point that is left alone becomes a dot.
function seriesMarks(points, x, y, dotted) {
  const has = (i) => Number.isFinite(points[i]?.[1]);
  let path = "";
  const dots = [];
  points.forEach(([at, value], i) => {
    if (!has(i)) return;
    path += `${has(i - 1) ? "L" : "M"}${x(at).toFixed(1)} ${y(value).toFixed(1)}`;
    if (dotted || (!has(i - 1) && !has(i + 1))) dots.push(svg("circle", { cx: x(at), cy: y(value), r: dotted ? 3 : 2 }));
  });
  return [svg("path", { d: path }), dots];
}

function eventMark({ at, label }, line, x, width) {
  const flips = x(at) > width * 0.6;
  return [
    svg("line", { class: "event", x1: x(at), x2: x(at), y1: 2 + 12 * line, y2: CHART.height - CHART.bottom }),
    svg("text", { x: x(at) + (flips ? -5 : 5), y: 10 + 12 * line, "text-anchor": flips ? "end" : "start" }, label),
  ];
}

// `series` are {label, points: [[x, y]], dotted}, and `events` are {at, label}.
function lineChart({ label, series, xLabel, events = [], log = false }) {
  const lines = series.map(({ points }) => points.map(([at, value]) => [at, log ? Math.log10(value) : value]));
  const [first, last] = extent([...lines.flat().map(([at]) => at), ...events.map(({ at }) => at)]);
  let [low, high] = extent(lines.flat().map(([, value]) => value).filter(Number.isFinite));
  if (log) [low, high] = [Math.floor(low), Math.ceil(high)];
  const style = (i) => ({ class: `series series-${i}` });
  const chart = resizing(label, (width) => {
    const x = scale(first, last, CHART.left + 6, width - CHART.right - 6);
    const y = scale(low, high, CHART.height - CHART.bottom - 4, CHART.top + 12 * Math.max(0, events.length - 1));
    return [
      valueAxis(ticksBetween(low, high, 5, log ? 1 : 0), y, width, log ? (power) => `1e${power}` : tickText),
      ticksBetween(first, last, Math.ceil(width / 80), 1).map((tick) => underAxis(x(tick), grouped(tick))),
      underAxis((CHART.left + width - CHART.right) / 2, xLabel, 1),
      events.map((event, i) => eventMark(event, i, x, width)),
      lines.map((points, i) => svg("g", style(i), seriesMarks(points, x, y, series[i].dotted))),
    ];
  });
  const sample = (i) => svg("svg", { width: 24, height: 8, ...style(i) }, svg("path", { d: "M0 4H24" }));
  return [chart, html("div", { class: "legend" }, series.map((one, i) => html("span", {}, sample(i), one.label)))];
}

