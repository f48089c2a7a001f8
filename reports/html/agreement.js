// The errors of one program against another, in the order of a step, over the band that rounding explains.

const MOST_RATIO = 8;

function agreementMarks(points, width) {
  const power = (value) => Math.log10(Number(value));
  const powers = points.flatMap(({ error, explained }) => [power(error), power(explained), power(MOST_RATIO * explained)]);
  const [least, most] = extent(powers.filter(Number.isFinite));
  const [low, high] = [Math.floor(least), Math.ceil(most)];
  const floor = CHART.height - CHART.bottom;
  const slot = (width - CHART.left - CHART.right) / points.length;
  const x = (at) => CHART.left + at * slot;
  // An error of 0 lies on the floor, and one that is not finite on the ceiling.
  const yOfPower = scale(low, high, floor, CHART.top);
  const y = (value) => yOfPower(Math.max(low, Math.min(high, Number.isNaN(power(value)) ? high : power(value))));
  const band = (times) => {
    const edge = points.map(({ explained }, at) => `V${y(times * explained).toFixed(1)}H${x(at + 1).toFixed(1)}`);
    return svg("path", { class: "band", d: `M${x(0)} ${floor}${edge.join("")}V${floor}Z` });
  };
  const dots = points.map(({ name, error, explained }, at) => {
    const isFault = !(Number(error) <= MOST_RATIO * explained);
    const about = svg("title", {}, `${name}: off by ${Number(error).toPrecision(2)}; rounding explains ${Number(explained).toPrecision(2)}`);
    return svg("circle", { class: isFault ? "fault" : "sound", cx: x(at + 0.5), cy: y(error), r: isFault ? 4 : 2 }, about);
  });
  const starts = points.flatMap(({ phase }, at) => (phase === points[at - 1]?.phase ? [] : [at]));
  const phases = starts.map((at, i) => {
    const end = starts[i + 1] ?? points.length;
    return [
      at > 0 && svg("line", { class: "event", x1: x(at), x2: x(at), y1: CHART.top, y2: floor }),
      x(end) - x(at) > 7 * points[at].phase.length && underAxis(x((at + end) / 2), points[at].phase),
    ];
  });
  const title = underAxis((CHART.left + width - CHART.right) / 2, "depth, in the order of a step", 1);
  return [valueAxis(ticksBetween(low, high, 5, 1), yOfPower, width, (tick) => `1e${tick}`), band(MOST_RATIO), band(1), phases, dots, title];
}

function agreementCard({ agreement }) {
  if (!agreement?.points.length) return null;
  const key = (kind, text) => html("span", {}, html("i", { class: kind }), text);
  const plot = figure(
    "agreement wide",
    "Relative error at each paired tensor, in its worst step",
    resizing("The error against depth, over what rounding explains", (width) => agreementMarks(agreement.points, width)),
    html("div", { class: "legend" }, key("explained", "what rounding explains"), key("allowed", `${MOST_RATIO} times that`), key("fault", "beyond it")),
  );
  return html("div", { class: "card figures" }, plot);
}

