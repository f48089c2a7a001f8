"""Times the search for a NaN that is born at a late step of a small model, beside a plain run."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROUNDS = 9


def write_model(path: Path, fault_step: int) -> None:
    """The example classifier, with a factor on its loss that ends as the root of a negative number."""
    model = json.loads((ROOT / "testdata" / "classifier.json").read_text(encoding="utf-8"))
    model["forward"] += [
        {"name": "left", "op": "Sub", "inputs": [fault_step - 1, "step"]},
        {"name": "share", "op": "Cast", "inputs": ["left"], "attributes": {"to": "float32"}},
        {"name": "root", "op": "Sqrt", "inputs": ["share"]},
        {"name": "weighted", "op": "Mul", "inputs": ["loss", "root"]},
    ]
    path.write_text(json.dumps(model | {"loss": "weighted", "steps": fault_step + 1}), encoding="utf-8")


def measure(folder: Path, status: int, *arguments: str) -> tuple[float, float]:
    """Seconds from start to exit, and peak memory in MB."""
    start = time.perf_counter()
    command = [str(ROOT / "build" / "detcheck"), *arguments, "model.json", "--json", "report.json"]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, ending, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(ending)
    if child.returncode != status:
        sys.exit(f"{' '.join(command)} exited {child.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    for fault_step in (500, 5000, 50000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_model(folder / "model.json", fault_step)
            ratios = []
            for _ in range(ROUNDS):
                # It stops short of the NaN, which `record` would go back to trace.
                plain, _ = measure(folder, 0, "record", "--probe", "none", "--steps", str(fault_step))
                search, memory = measure(folder, 1, "run", "--only", "nonfinite")
                ratios.append(search / plain)
            finding = json.loads((folder / "report.json").read_text(encoding="utf-8"))["findings"][0]
        place = f"`{finding['node']}` blamed at step {finding['step']}"
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{place}: {statistics.median(ratios):.2f}x a plain run ({spread}), {memory:.0f} MB")


if __name__ == "__main__":
    main()
