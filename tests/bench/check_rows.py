"""What probes and whole checks cost, from start to exit, beside a plain run."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from table import NotComparable, Row, Setup, cost_of, ratios, seconds_in_turns

TINY = Path(__file__).resolve().parents[2] / "testdata" / "classifier.json"


def probe_rows(setup: Setup) -> Iterator[Row]:
    for model in setup.models:
        options = [str(model), "--kernels", "reference", *setup.options]
        commands = {level: ["record", *options, "--probe", level] for level in ("gradients", "none", "ops")}
        commands["run"] = ["run", *options]
        rounds = [seconds_in_turns(commands) for _ in range(setup.rounds)]
        for key, measure in (
            ("gradients", "`--probe gradients` over `--probe none`"),
            # Probes split no kernel, so the plain run is also the same program without probes.
            ("ops", "`--probe ops` over `--probe none`, the same program"),
            ("run", "A passing `run` over a plain run"),
        ):
            yield Row(f"{measure}: {model.stem}", [turn[key] / turn["none"] for turn in rounds])


def failing_rows(setup: Setup) -> Iterator[Row]:
    for model in (model for model in setup.models if model.stem == "mpnn"):
        plain, failing = [], []
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.json"
            for _ in range(setup.rounds):
                plain.append(cost_of("record", model, "--probe", "none", *setup.options).seconds)
                failing.append(cost_of("run", model, "--json", report, *setup.options, status=1).seconds)
                errors = [f for f in json.loads(report.read_text())["findings"] if f["severity"] == "error"]
                if not all(error["fix"]["verified"] for error in errors):
                    raise NotComparable(f"a fix for {model.name} was not verified")
        note = f"{len(errors)} sources, {statistics.median(failing):.1f} s"
        yield Row(f"A failing `run` over a plain run: {model.stem}", ratios(failing, plain), note=note)


def start_rows(setup: Setup) -> Iterator[Row]:
    times = [cost_of("run", TINY, *setup.options).seconds * 1e3 for _ in range(setup.rounds)]
    yield Row(f"`run` on `{TINY.name}`, start to exit", times, " ms")
