"""Runs all that needs a GPU, and prints one table. It needs only the standard library."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import Failed, Harness, Row, Skipped, blamed, execute, expect
from live_checks import LiveChecks

HERE = Path(__file__).resolve().parent
EXAMPLES = sorted((HERE.parents[1] / "testdata").glob("*.json"))
MOST_REFERENCE_COST = 1.3
NAME_WIDTH = 26


class Checks(Harness):
    def cpp_tests(self, name: str) -> str:
        output = execute(self.build / "tests" / name, DETCHECK_TEST_DEVICE=self.device)
        return next(line for line in output.splitlines() if "assertions:" in line).split("|")[1].strip()

    def selftest(self) -> str:
        return " ".join(
            execute(self.build / "detcheck", "selftest", "--device", self.device).split("\n")[0].split()
        )

    def findings(self) -> str:
        for model in EXAMPLES:
            on_cpu, on_gpu = self.detcheck("run", model), self.detcheck("run", model, "--device", self.device)
            expect(blamed(on_gpu) == blamed(on_cpu), f"{model.name}: {blamed(on_gpu)}, not {blamed(on_cpu)}")
            for finding in on_gpu["findings"]:
                if finding["kind"] == "nondeterministic" and finding["severity"] == "error":
                    expect(finding["fix"]["verified"], f"{model.name}: the fix was not verified")
                    unseen = on_gpu["coverage"]["not_seen"]
                    expect(bool(finding["launches"]), f"{model.name}: no kernel is listed; {unseen}")
        return f"as on the CPU, with their kernels, in {len(EXAMPLES)} models"

    def same_bits(self, model: Path) -> str:
        sides = ["--kernels", "reference", "--against", f"device={self.device}", "--steps", 3]
        report = self.detcheck("run", model, *sides)
        expect(report["verdict"] == "pass" and not report["findings"], f"{report['findings']}")
        expect(len({run["fingerprint"] for run in report["runs"]}) == 1, "the fingerprints differ")
        native = self.detcheck("run", model, *sides[2:])
        expect("mismatch" not in [kind for kind, _, _ in blamed(native)], f"native: {blamed(native)}")
        return "reference kernels equal the CPU's; native ones differ by rounding at most"

    def cudnn(self) -> str:
        found = re.search(r"(?m)^CUDNN_LIBRARY:\w+=(/.*)", (self.build / "CMakeCache.txt").read_text())
        if not found:
            raise Skipped("cuDNN was not found, so native convolutions ran on detcheck's own kernels")
        return f"native convolutions use {found[1]}"

    def sanitizer(self, tool: str) -> str:
        self.need_real_card()
        expect(shutil.which("compute-sanitizer") is not None, "compute-sanitizer is not on the PATH")
        under = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 9, self.build / "detcheck"]
        for model in EXAMPLES:
            for kernels in ("reference", "native"):
                options = ["--device", self.device, "--kernels", kernels, "--probe", "ops", "--steps", 1]
                execute(*under, "record", model, *options, statuses=(0, 1))
        return f"clean on {len(EXAMPLES)} models"

    def speed(self, model: Path) -> str:
        def step_seconds(kernels: str) -> float:
            options = ["--device", self.device, "--kernels", kernels, "--probe", "none", "--steps", 50]
            return float(self.detcheck("record", model, *options)["runs"][0]["step_seconds"])

        self.need_real_card()
        turns = [(step_seconds("reference"), step_seconds("native")) for _ in range(5)]
        ratio = statistics.median(reference / native for reference, native in turns)
        figures = (
            f"reference takes {ratio:.2f}x native's {statistics.median(n for _, n in turns) * 1e3:.2f} ms"
        )
        expect(ratio <= MOST_REFERENCE_COST, figures)
        return figures

    def runs_on_cpu(self, model: Path) -> bool:
        command = [str(self.build / "detcheck"), "record", str(model), "--steps", "1"]
        return subprocess.run(command, capture_output=True).returncode == 0


def correctness(checks: Checks, models: list[Path]) -> Iterator[Row]:
    yield "op table", partial(checks.cpp_tests, "test_core_ops")
    yield "kernel tests", partial(checks.cpp_tests, "test_kernels")
    yield "C interface", partial(checks.cpp_tests, "test_kernels_library")
    yield "selftest", checks.selftest
    yield "example findings", checks.findings
    for model in models:
        yield f"bits of {model.stem}", partial(checks.same_bits, model)
    yield "cuDNN", checks.cudnn
    yield from LiveChecks(checks.build, checks.device).rows()
    for tool in ("memcheck", "racecheck", "initcheck", "synccheck"):
        yield tool, partial(checks.sanitizer, tool)


def outcome_of(row: Row) -> tuple[str, str]:
    """The status, and the table's line."""
    name, check = row
    start = time.monotonic()
    try:
        status, detail = "pass", check()
    except Skipped as reason:
        status, detail = "skip", str(reason)
    except (Failed, subprocess.TimeoutExpired) as error:
        print(f"{name}: {error}\n", file=sys.stderr, flush=True)
        status, detail = "FAIL", str(error).splitlines()[0][:90]
    return status, f"{name:<{NAME_WIDTH}}{status}  {time.monotonic() - start:4.0f} s  {detail}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev gpu", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--models", type=Path, help="a folder of models to compare and to time")
    parser.add_argument("--device", choices=["cuda", "emulated-cuda"], default="cuda")
    options = parser.parse_args()
    checks = Checks(options.build.resolve(), options.device)
    offered = sorted(options.models.glob("*.json")) if options.models else []
    models = [model for model in offered if checks.runs_on_cpu(model)]
    small = [model for model in EXAMPLES if model.stem in ("classifier", "message_passing")]

    # Timing has the card to itself. The emulator would take too long over large models.
    outcomes = [
        outcome_of((f"speed of {model.stem}", partial(checks.speed, model))) for model in models or small
    ]
    compared = small + models if options.device == "cuda" else small
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        outcomes += pool.map(outcome_of, correctness(checks, compared))
    print(*(line for _, line in outcomes), sep="\n")
    for model in sorted(set(offered) - set(models)):
        print(f"{model.name} is left out: it does not run on the CPU")
    if skipped := [line[:NAME_WIDTH].strip() for status, line in outcomes if status == "skip"]:
        print(f"skipped: {', '.join(skipped)}")
    return 1 if any(status == "FAIL" for status, _ in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
