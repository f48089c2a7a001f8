// The GPU kernels that a finding's op launched.

addFindingView(20, ({ launches, other_launches: others }) => {
  if (launches.length === 0 && !others) return null;
  const row = (run) => (launch) => [
    ...(others ? [run] : []),
    html("code", {}, launch.name),
    launch.grid.join("×"),
    launch.block.join("×"),
    launch.stream,
    Number(launch.microseconds).toFixed(1),
    launch.step,
  ];
  const headings = [...(others ? ["Run"] : []), "Kernel", "Grid", "Block", "Stream", "µs", "From step"];
  return figure(
    "kernels wide",
    others ? "GPU kernels, which differ between the runs" : "GPU kernels",
    table(headings, [...launches.map(row(1)), ...(others ?? []).map(row(2))]),
    others?.length === 0 && aside("The second run launched none."),
  );
});

