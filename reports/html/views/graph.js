// The ops round a finding's own, with its chain.

function clipped(text, most) {
  const letters = [...text];
  // Chinese and the like take two columns.
  let room = most;
  const kept = letters.filter((letter) => (room -= letter > "\u2e7f" ? 2 : 1) >= 0);
  return kept.length === letters.length ? text : `${kept.slice(0, -1).join("")}…`;
}

// A chain lists only the ops that changed the value, so two of its links may have others between them.
function edgesWithChain(graph, links) {
  const edges = graph.edges.filter(({ from, to }) => from !== to).map((edge) => ({ ...edge }));
  const drawn = links.filter((node) => node >= 0);
  drawn.slice(1).forEach((to, i) => {
    const from = drawn[i];
    if (from === to) return;
    const direct = edges.find((edge) => edge.from === from && edge.to === to);
    if (direct) direct.chain = true;
    else edges.push({ from, to, chain: true, indirect: true });
  });
  return edges;
}

function edgeMarks(edge, route) {
  const half = BOX.height / 2;
  const upwards = edge.from > edge.to;
  // Edges meet a box on the side that they come from; one that runs upwards keeps clear of its opposite.
  const port = (box, other) => box.x + Math.max(-40, Math.min(40, (other.x - box.x) / 5)) + (upwards ? 18 : 0);
  const xs = route.map(({ x }) => x);
  xs[0] = port(route[0], route[1]);
  xs[xs.length - 1] = port(route.at(-1), route.at(-2));
  const [top, bottom] = [route[0].y + half, route.at(-1).y - half];
  let path = "";
  for (let i = 1; i < route.length; ++i) {
    const from = route[i - 1].y + half + (i === 1 && upwards ? 6 : 0);
    const to = route[i].y - half - (i === route.length - 1 && !upwards ? 6 : 0);
    path += `${i === 1 ? "M" : "L"}${xs[i - 1]} ${from}C${xs[i - 1]} ${(from + to) / 2} ${xs[i]} ${(from + to) / 2} ${xs[i]} ${to}`;
  }
  const [x, y, back] = upwards ? [xs[0], top, 7] : [xs.at(-1), bottom, -7];
  const wing = edge.chain ? 5.5 : 3.5;
  const classes = ["edge", upwards && "upwards", edge.chain && "chain", edge.indirect && "indirect"].filter(Boolean).join(" ");
  const arrow = svg("polygon", { points: `${x},${y} ${x - wing},${y + back} ${x + wing},${y + back}` });
  return svg("g", { class: classes }, svg("path", { d: path }), arrow);
}

// What went bad only in later steps is an effect, even where it lies upstream.
const wasNonfinite = (node, finding) =>
  node.first_nonfinite !== null && [finding, ...finding.chain].some(({ step }) => node.first_nonfinite <= step);

function nodeMarks(node, centre, finding, numbers) {
  const about = [
    `${node.node}: ${node.op}, ${node.phase}`,
    node.source,
    node.first_nonfinite !== null && `wrote NaN or Inf from step ${node.first_nonfinite}`,
    node.left_out > 0 && `${counted(node.left_out, "neighbour")} not drawn`,
  ];
  const phase = node.phase === "forward" ? "" : `, ${node.phase}`;
  const tag = clipped(numbers.join(","), 9);
  const classes = ["node", isSameOp(node, finding) && "culprit", wasNonfinite(node, finding) && "nonfinite"].filter(Boolean).join(" ");
  return svg(
    "g",
    { class: classes, transform: `translate(${centre.x - BOX.width / 2} ${centre.y - BOX.height / 2})` },
    svg("title", {}, about.filter(Boolean).join("\n")),
    svg("rect", { width: BOX.width, height: BOX.height, rx: 7 }),
    svg("text", { class: "name", x: 9, y: 17 }, clipped(node.node, node.left_out > 0 ? 15 : 18)),
    svg("text", { x: 9, y: 33 }, `${clipped(node.op, 21 - phase.length)}${phase}`),
    node.left_out > 0 && svg("text", { x: BOX.width - 7, y: 17, "text-anchor": "end" }, `+${node.left_out}`),
    tag &&
      svg(
        "g",
        { class: "tag" },
        svg("rect", { x: -7, y: -10, width: 10 + 6.5 * tag.length, height: 16, rx: 8 }),
        svg("text", { x: -2, y: 2 }, tag),
      ),
  );
}

addFindingView(0, (finding) => {
  const { graph } = finding;
  if (!graph?.nodes.length) return null;
  const links = finding.chain.map((link) => graph.nodes.findIndex((node) => isSameOp(node, link)));
  const edges = edgesWithChain(graph, links);
  const { centres, routes, width, height } = layOut(graph.nodes.length, edges);
  const numbersOf = (node) => (links.length < 2 ? [] : links.flatMap((at, i) => (at === node ? [i + 1] : [])));
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      style: `width: clamp(${0.72 * width}px, 100%, ${width}px)`,
      role: "img",
      "aria-label": `The ops round ${finding.node}`,
    },
    edges.map((edge, i) => edgeMarks(edge, routes[i])),
    graph.nodes.map((node, i) => nodeMarks(node, centres[i], finding, numbersOf(i))),
  );
  const key = [
    "The filled box is blamed.",
    graph.nodes.some((node) => wasNonfinite(node, finding)) && "A dashed one had written NaN or Inf by then.",
    links.length > 1 && "Numbers and thick arrows follow the chain.",
    edges.some((edge) => edge.indirect) && "A dashed arrow passes other ops.",
    links.includes(-1) && `${counted(links.filter((at) => at < 0).length, "link")} of the chain not drawn.`,
    graph.nodes.some((node) => node.left_out > 0) && "+N counts neighbours that are not drawn.",
  ];
  return figure("round", "The ops before and after it", html("div", { class: "graph" }, drawing), aside(key.filter(Boolean).join(" ")));
});

