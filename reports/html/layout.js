// Lays a small graph out in layers, from the top down, in the order of its nodes.

const BOX = { width: 150, height: 42, across: 16, down: 34, passing: 8 };

function layersOf(count, spans, starts) {
  const layer = Array(count).fill(0);
  for (const [upper, lower] of spans.toSorted((a, b) => a[1] - b[1])) layer[lower] = Math.max(layer[lower], layer[upper] + 1);
  // A node that nothing feeds sits just above its first reader, unless a chain starts there.
  for (let node = count - 1; node >= 0; --node) {
    if (starts.has(node)) continue;
    const below = spans.filter(([upper]) => upper === node).map(([, lower]) => layer[lower]);
    if (below.length > 0 && spans.every(([, lower]) => lower !== node)) layer[node] = Math.min(...below) - 1;
  }
  return layer;
}

// Sorts a layer by where its neighbours are, and puts it as near to them as it fits.
function arrange(row, side) {
  const mean = (values) => values.reduce((a, b) => a + b) / values.length;
  for (const stop of row) stop.wish = stop[side].length > 0 ? mean(stop[side].map(({ x }) => x)) : stop.x;
  row.sort((a, b) => a.wish - b.wish);
  let edge = 0;
  for (const stop of row) {
    stop.x = edge + stop.width / 2;
    edge += stop.width + BOX.across;
  }
  const shift = mean(row.map((stop) => stop.wish - stop.x));
  for (const stop of row) stop.x += shift;
}

// `edges` are {from, to, indirect}. Returns each node's centre, and for each edge the points that it passes from the top down.
function layOut(count, edges) {
  const spans = edges.map(({ from, to }) => [Math.min(from, to), Math.max(from, to)]);
  const layer = layersOf(count, spans, new Set(edges.filter((edge) => edge.indirect).map(({ from }) => from)));
  const rows = [];
  const stopAt = (depth, width) => {
    const stop = { x: 0, y: BOX.height / 2 + 12 + depth * (BOX.height + BOX.down), width, above: [], below: [] };
    (rows[depth] ??= []).push(stop);
    return stop;
  };
  const centres = layer.map((depth) => stopAt(depth, BOX.width));
  // A long edge takes a place in each layer that it crosses, so that it goes round the boxes.
  const routes = spans.map(([upper, lower]) => {
    const route = [centres[upper]];
    for (let depth = layer[upper] + 1; depth <= layer[lower]; ++depth) {
      const stop = depth === layer[lower] ? centres[lower] : stopAt(depth, BOX.passing);
      stop.above.push(route.at(-1));
      route.at(-1).below.push(stop);
      route.push(stop);
    }
    return route;
  });
  const used = rows.flatMap((row) => [row]);
  for (const side of ["above", "below", "above", "below", "above"]) {
    for (const row of side === "above" ? used : used.toReversed()) arrange(row, side);
  }
  const stops = used.flat();
  const [left, right] = extent(stops.flatMap((stop) => [stop.x - stop.width / 2, stop.x + stop.width / 2]));
  for (const stop of stops) stop.x += 8 - left;
  return { centres, routes, width: right - left + 16, height: used.at(-1)[0].y + BOX.height / 2 + 4 };
}

