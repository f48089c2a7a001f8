// The tensors that differ between two checkpoints, or that a resume lost.

addFindingView(6, ({ changes, tensors }) => {
  const MOST_ROWS = 500;
  if (changes.length === 0) return null;
  const words = {
    missing: "only in the first",
    extra: "only in the second",
    reshaped: "another shape",
    retyped: "another type",
    swapped: "swapped",
    nonfinite: "not finite",
    zero: "all zero",
    different: "other values",
    initial: "back at its initial value",
  };
  const hasSizes = changes.some(({ size }) => size);
  const measures = (size) =>
    size
      ? [
          `${grouped(size.differing)} of ${grouped(size.total)}`,
          `[${size.worst}]`,
          digitsOf(size.first, size.dtype),
          digitsOf(size.second, size.dtype),
          size.ulps > 0 ? grouped(size.ulps) : "–",
        ]
      : Array(5).fill("–");
  const row = ({ name, change, detail, size }) => [
    html("code", {}, name),
    [words[change], detail].filter(Boolean).join(": "),
    ...(hasSizes ? measures(size) : []),
  ];
  const headings = ["Name", "What", ...(hasSizes ? ["Differing", "Widest gap at", "First", "Second", "ulps"] : [])];
  return figure(
    "tensors wide",
    counted(changes.length, tensors.length > 0 ? "tensor" : "difference"),
    table(headings, changes.slice(0, MOST_ROWS).map(row)),
    changes.length > MOST_ROWS && aside(`Folded: the first ${MOST_ROWS} are shown. The JSON report has them all.`),
  );
});
