"""How the time and memory of a whole `run` grow with the model."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from table import Row, Setup, cost_of, ratios

SMALL = {"nodes": 2000, "steps": 1000, "rows": 10000}


def message_passing(nodes: int = 6, steps: int = 5, rows: int = 64) -> dict[str, Any]:
    forward: list[dict[str, Any]] = []
    for layer in range(nodes // 4):
        last = forward[-1]["name"] if forward else "x"
        forward += [
            {"name": f"message{layer}", "op": "MatMul", "inputs": [last, "w"]},
            {"name": f"sent{layer}", "op": "Gather", "inputs": [f"message{layer}", "source"]},
            {"name": f"sum{layer}", "op": "UnsortedSegmentSum", "inputs": [f"sent{layer}", "target", rows]},
            {"name": f"h{layer}", "op": "Tanh", "inputs": [f"sum{layer}"]},
        ]
    forward.append({"name": "loss", "op": "ReduceMean", "inputs": [forward[-1]["name"]]})
    edges = {"integers": [0, rows], "shape": [2 * rows]}
    return {
        "seed": 0,
        "steps": steps,
        "inputs": {"x": {"normal": [0, 1], "shape": [rows, 32]}, "source": edges, "target": edges},
        "parameters": {"w": {"normal": [0, 0.1], "shape": [32, 32]}},
        "forward": forward,
        "loss": "loss",
        "optimizer": {"type": "Adam", "lr": 1e-6},
    }


def scale_rows(setup: Setup) -> Iterator[Row]:
    for what, count in SMALL.items():
        with tempfile.TemporaryDirectory() as folder:
            paths = {size: Path(folder) / f"{size}.json" for size in (count, 10 * count)}
            for size, path in paths.items():
                path.write_text(json.dumps(message_passing(**{what: size})), encoding="utf-8")
            rounds = [
                [cost_of("run", path, "--kernels", "reference", *setup.options) for path in paths.values()]
                for _ in range(setup.rounds)
            ]
        small, large = zip(*rounds, strict=True)
        note = f"{count:,} and {10 * count:,}"
        times = ratios((cost.seconds for cost in large), (cost.seconds for cost in small))
        yield Row(f"Time of `run` with ten times the {what}", times, note=note)
        if what == "steps":
            sizes = ratios((cost.megabytes for cost in large), (cost.megabytes for cost in small))
            yield Row(
                "Its peak memory", sizes, note=f"{small[0].megabytes:.0f} and {large[0].megabytes:.0f} MB"
            )
