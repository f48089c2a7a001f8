// How far apart two results are: the spread of their gaps, and the widest side by side.

function ulpHistogram(histogram) {
  // Empty bins to the right show that nothing is further apart.
  const counts = Array.from({ length: Math.max(8, histogram.length) }, (_, bin) => histogram[bin] ?? 0);
  const shortPower = (power) => (power < 10 ? String(2 ** power) : `${2 ** (power % 10)}${" KMGTPE"[Math.floor(power / 10)]}`);
  const range = (bin) => (bin === 0 ? "1" : `${grouped(2 ** bin)} to ${grouped(2 ** (bin + 1) - 1)}`);
  const most = Math.max(...counts, 1);
  return resizing("Elements by how many ulps apart they are", (width) => {
    const slot = (width - CHART.left - CHART.right) / counts.length;
    const floor = CHART.height - CHART.bottom;
    const y = scale(0, most, floor, CHART.top);
    const every = Math.ceil(30 / slot);
    const bars = counts.map((count, bin) => {
      const x = CHART.left + bin * slot;
      // A lone outlier must show beside thousands.
      const height = count === 0 ? 0 : Math.max(2, floor - y(count));
      const about = svg("title", {}, `${counted(count, "element")}, ${range(bin)} ulp apart`);
      return [
        svg("rect", { class: "bin", x: x + 1, y: floor - height, width: Math.max(1, slot - 2), height }, about),
        count > 0 && slot > 6.5 * grouped(count).length &&
          svg("text", { x: x + slot / 2, y: floor - height - 4, "text-anchor": "middle" }, grouped(count)),
        bin % every === 0 && underAxis(x + slot / 2, shortPower(bin)),
      ];
    });
    const title = underAxis((CHART.left + width - CHART.right) / 2, "ulps apart, at least", 1);
    return [valueAxis(ticksBetween(0, most, 4, 1), y, width, tickText), bars, title];
  });
}

// The fewest digits that tell it from its neighbours, as the terminal gives it.
function digitsOf(value, dtype) {
  if (typeof value === "string") return value;
  if (Object.is(value, -0)) return "-0";
  for (let digits = 1; digits < 10 && dtype.includes("float") && dtype !== "float64"; ++digits) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

function markedAgainst(text, other) {
  let same = 0;
  while (same < text.length && text[same] === other[same]) ++same;
  return [text.slice(0, same), html("b", {}, text.slice(same))];
}

addFindingView(10, ({ size }) => {
  if (!size?.histogram.length) return null;
  const rest = size.differing - size.histogram.reduce((a, b) => a + b);
  return figure(
    "ulps",
    `${grouped(size.differing)} of ${counted(size.total, `${size.dtype} element`)} differ`,
    ulpHistogram(size.histogram),
    rest > 0 && aside(`Not drawn: ${grouped(rest)} where a NaN meets a number, or 0 meets -0.`),
  );
});

addFindingView(11, ({ size, kind }) => {
  if (!size?.widest.length) return null;
  const rows = size.widest.map(({ element, first, second, ulps }) => {
    const [a, b] = [first, second].map((value) => digitsOf(value, size.dtype));
    return [`[${element}]`, markedAgainst(a, b), markedAgainst(b, a), ulps > 0 ? grouped(ulps) : "–"];
  });
  const sides = kind === "mismatch" ? ["First side", "Other side"] : ["One result", "Another"];
  return figure("pairs", "The widest gaps", table(["Element", ...sides, "ulps"], rows));
});

