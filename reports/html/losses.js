// The runs' losses, and the growth of their gap.

// A program may report no loss in some steps, or several.
function lossAxis({ runs, curves }) {
  const runOf = (line) => runs[line.runs[0]];
  const isStepwise = curves.lines.every((line) => line.count === runOf(line).steps);
  const startTogether = curves.lines.every((line) => runOf(line).first_step === runs[0].first_step);
  const at = (i, line = curves.lines[0]) => curves.points[i] + (isStepwise ? runOf(line).first_step : 0);
  return { isStepwise, startTogether, at };
}

function lossFigure(report) {
  const { curves, divergence, runs } = report;
  if (curves.count < 2 || !curves.lines.some((line) => line.losses.some(Number.isFinite))) return null;
  const { isStepwise, at } = lossAxis(report);
  const series = curves.lines.map((line) => {
    const numbers = line.runs.map((run) => run + 1);
    const role = report.command === "resume" && ["uninterrupted", "resumed"][line.runs[0]];
    const points = line.losses.map((loss, i) => [at(i, line), loss]);
    if (role) return { label: numbers.length > 1 ? "both runs (equal)" : role, points };
    const which = numbers.length > 4 ? `${numbers.length} runs` : `run${numbers.length > 1 ? "s" : ""} ${numbers.join(", ")}`;
    return { label: numbers.length > 1 ? `${which} (equal)` : which, points };
  });
  const events = [];
  if (divergence && !divergence.provoked && isStepwise) events.push({ at: divergence.step, label: "the runs part" });
  const bad = curves.lines.filter((line) => line.losses.includes(null)).map((line) => at(line.losses.indexOf(null), line));
  if (bad.length > 0) events.push({ at: Math.min(...bad), label: "first NaN or Inf" });
  // A spike would flatten the rest.
  const [low, high] = extent(curves.lines.flatMap((line) => line.losses).filter(Number.isFinite));
  const log = low > 0 && high > 1000 * low;
  const undrawn = runs.length - curves.lines.flatMap((line) => line.runs).length;
  return figure(
    "losses",
    log ? "Loss, on a log scale" : "Loss",
    lineChart({ label: "The loss of each run", series, events, log, xLabel: isStepwise ? "step" : "losses, in order" }),
    curves.points.length < curves.count &&
      aside(`Folded: ${grouped(curves.points.length)} of ${grouped(curves.count)} losses, with each stretch's extremes.`),
    undrawn > 0 && aside(`${counted(undrawn, "other run")} not drawn.`),
  );
}

function gapFigure(report) {
  const { curves, divergence } = report;
  if (!divergence) return null;
  const sampled = (key) =>
    divergence.growth.filter((point) => point[key] !== null).map((point) => [point.step, Number(point[key])]);
  const { isStepwise, startTogether, at } = lossAxis(report);
  const [first, second] = curves.lines.map((line) => line.losses);
  const gapAt = (loss, i) => [at(i), Math.abs((loss ?? NaN) - (first[i] ?? NaN))];
  const hasEveryStep = curves.lines.length === 2 && isStepwise && startTogether && !divergence.provoked;
  const series = [
    { label: "in the loss", points: hasEveryStep ? second.map(gapAt) : sampled("loss"), dotted: !hasEveryStep || second.length < 50 },
    { label: "the widest in any parameter", points: sampled("parameters"), dotted: true },
  ].filter(({ points }) => points.length > 1 && points.some(([, gap]) => gap > 0 && Number.isFinite(gap)));
  if (series.length === 0) return null;
  return figure(
    "gap",
    divergence.provoked ? "Gap to a run in another allowed order" : "Gap between the runs",
    lineChart({ label: "The gap between the runs, on a log scale", series, xLabel: "step", log: true }),
    series.some(({ points }) => points.some(([, gap]) => gap === 0)) && aside("A gap of 0 has no place on a log scale."),
  );
}

function lossesCard(report) {
  // The second run of `compare` was forced to the first's values, and a watched job has its course.
  if (report.agreement || report.course) return null;
  const figures = [lossFigure(report), gapFigure(report)].filter(Boolean);
  return figures.length > 0 ? html("div", { class: "card figures" }, figures) : null;
}

