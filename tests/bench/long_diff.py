"""Times `detcheck diff` on traces of ten million ops, and measures its memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DETCHECK = Path(__file__).resolve().parents[2] / "build" / "detcheck"
NODES = 1000
STEPS = 10_000


def record(trace: Path, scale: float) -> None:
    chain = [{"name": f"x{n + 1}", "op": "Add", "inputs": [f"x{n}", "scale"]} for n in range(NODES)]
    inputs = {"x0": {"normal": [0, 1], "shape": [4]}}
    model = trace.with_suffix(".json")
    model.write_text(
        json.dumps({"steps": STEPS, "inputs": inputs, "state": {"scale": scale}, "forward": chain})
    )
    command = [str(DETCHECK), "record", str(model), "--threads", "1", "--probe", "ops", "--trace", str(trace)]
    subprocess.run(command, check=True, capture_output=True)


def time_diff(label: str, first: Path, second: Path, expected_status: int) -> None:
    report = first.with_name("report.json")
    start = time.perf_counter()
    process = subprocess.Popen([DETCHECK, "diff", first, second, "--json", report], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) != expected_status:
        sys.exit(f"{label}: the diff did not exit with {expected_status}")
    ops = json.loads(report.read_text())["coverage"]["ops"]
    print(f"{label}: {ops:,} ops each, {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB at most")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder) / "first", Path(folder) / "second"
        record(first, 1)
        record(second, 2)
        print(f"a trace takes {first.stat().st_size / 2**20:.0f} MiB")
        time_diff("equal", first, first, 0)
        time_diff("every op differs", first, second, 1)


if __name__ == "__main__":
    main()
