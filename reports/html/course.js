// The loss and each layer's gradient norm over a watched job's steps, with its findings marked.

const MOST_MARKS = 6;
const LAYER_ROW = 13;

const stepOfPoint = (course, point) => point * course.steps_per_point;
const numberIn = (value) => (value === null ? NaN : Number(value));

function courseEvents({ findings }) {
  const inOrder = findings.slice(0, MOST_MARKS).sort((a, b) => a.step - b.step);
  return inOrder.map(({ kind, step }) => ({ at: step, label: `${kind} at ${grouped(step)}` }));
}

function curveFigure(name, title, values, report) {
  const finite = values.filter(Number.isFinite);
  if (finite.length < 2) return null;
  const [low, high] = extent(finite);
  const log = low > 0 && high > 100 * low;
  const points = values.map((value, i) => [stepOfPoint(report.course, i), value]);
  const chart = lineChart({ label: title, series: [{ label: title, points }], events: courseEvents(report), log, xLabel: "step" });
  return figure(name, log ? `${title}, on a log scale` : title, chart[0]);
}

// A row for each layer. A cell's shade is its norm over the layer's own median.
function layerMarks(report, width) {
  const { course } = report;
  const left = Math.min(220, width * 0.35);
  const slot = (width - left - CHART.right) / course.losses.length;
  const bottom = LAYER_ROW * course.layers.length;
  const rows = course.layers.map(({ name, norms }, row) => {
    const sound = norms.map(numberIn).filter((norm) => norm > 0 && Number.isFinite(norm)).sort((a, b) => a - b);
    const median = sound[sound.length >> 1];
    const paths = new Map();
    norms.forEach((norm, i) => {
      if (norm === null || norm === 0) return;
      const power = Math.max(-1, Math.min(2, Math.round(2 * Math.log10(Number(norm) / median)) / 2));
      const shade = Number.isFinite(Number(norm)) ? `level-${2 * power + 2}` : "not-finite";
      paths.set(shade, `${paths.get(shade) ?? ""}M${(left + i * slot).toFixed(1)} ${row * LAYER_ROW}h${(slot + 0.3).toFixed(1)}v${LAYER_ROW - 1}h${-(slot + 0.3).toFixed(1)}Z`);
    });
    const letters = Math.floor(left / 6.5);
    const label = svg("text", { x: left - 6, y: (row + 1) * LAYER_ROW - 3, "text-anchor": "end" }, name.length > letters ? `…${name.slice(1 - letters)}` : name);
    const about = svg("title", {}, sound.length > 0 ? `${name}: median ${tickText(median)}, highest ${tickText(sound.at(-1))}` : name);
    return svg("g", {}, about, label, [...paths].map(([shade, d]) => svg("path", { class: shade, d })));
  });
  const x = (step) => left + (step / course.steps_per_point + 0.5) * slot;
  const last = stepOfPoint(course, course.losses.length - 1);
  const ticks = ticksBetween(0, last, Math.ceil(width / 110), 1).map((tick) => svg("text", { x: x(tick), y: bottom + 22, "text-anchor": "middle" }, grouped(tick)));
  const marks = report.findings.map(({ kind, step }) => svg("path", { class: "mark", d: `M${x(step)} ${bottom + 1}l4 8h-8Z` }, svg("title", {}, `${kind} at step ${grouped(step)}`)));
  return [rows, ticks, marks];
}

function layersFigure(report) {
  const { layers } = report.course;
  if (layers.length === 0) return null;
  const key = (shade, text) => html("span", {}, html("i", { class: shade }), text);
  const levels = [[0, "a tenth or less"], [2, "its median"], [4, "10 times"], [6, "100 times or more"]];
  return figure(
    "layers wide",
    "Each layer's gradient norm, step by step",
    resizing("Each layer's gradient norm over its median", (width) => layerMarks(report, width), LAYER_ROW * layers.length + 26),
    html("div", { class: "legend" }, levels.map(([level, text]) => key(`level-${level}`, text)), key("not-finite", "NaN or Inf"), html("span", {}, "▲ a finding")),
  );
}

function courseCard(report) {
  const { course } = report;
  if (!course?.losses.length) return null;
  const total = course.losses.map((_, i) => {
    const norms = course.layers.map((layer) => layer.norms[i]).filter((norm) => norm !== null);
    return norms.length > 0 ? Math.hypot(...norms.map(Number)) : NaN;
  });
  return html(
    "div",
    { class: "card figures" },
    curveFigure("losses", "Loss", course.losses.map(numberIn), report),
    curveFigure("norms", "Norm of all gradients", total, report),
    layersFigure(report),
    course.steps_per_point > 1 && aside(`Each point has the highest value of ${grouped(course.steps_per_point)} steps.`),
  );
}

