// A race: a line for each worker, with their accesses in the order that they happened.

addFindingView(5, ({ accesses, schedule, tensors }) => {
  if (accesses.length === 0) return null;
  const workers = [...new Set(accesses.map(({ worker }) => worker))].sort((a, b) => a - b);
  const mark = ({ kind, node, step, source }, order) =>
    html(
      "div",
      { class: `access ${kind}` },
      html("b", {}, `${order + 1}. ${kind}s`),
      html("code", {}, node),
      html("small", {}, `step ${step}`),
      html("small", {}, source),
    );
  const lane = (worker) =>
    html(
      "div",
      { class: "lane" },
      html("span", {}, `worker ${worker}`),
      accesses.map((access, order) => html("div", {}, access.worker === worker && mark(access, order))),
    );
  return figure(
    "timeline wide",
    ["Who uses ", html("code", {}, tensors[0] ?? ""), ", in order of time"],
    html("div", { class: "scrolls" }, workers.map(lane)),
    schedule && aside(`It takes ${schedule.length === 1 ? "1 switch" : `${schedule.length} switches`} between workers.`),
  );
});
