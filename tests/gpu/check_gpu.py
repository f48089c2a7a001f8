"""Runs all that needs a GPU, and prints one table. It needs only the standard library."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
EXAMPLES = sorted((HERE.parents[1] / "testdata").glob("*.json"))
MOST_REFERENCE_COST = 1.3
COMMAND_SECONDS = 180

Report = dict[str, Any]


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


def execute(*command: object, statuses: tuple[int, ...] = (0,), **variables: str) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, timeout=COMMAND_SECONDS
    )
    output = (done.stdout + done.stderr).strip()
    expect(done.returncode in statuses, f"exit {done.returncode} from {' '.join(words)}\n{output[-1500:]}")
    return output


def blamed(report: Report) -> list[tuple[str, str, str]]:
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    return sorted((error["kind"], error["node"], error["phase"]) for error in errors)


@dataclass
class Checks:
    build: Path
    device: str

    def detcheck(self, command: str, *arguments: object) -> Report:
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder) / "report.json"
            execute(
                self.build / "detcheck",
                command,
                "--json",
                saved,
                "--out",
                folder,
                *arguments,
                statuses=(0, 1),
            )
            report: Report = json.loads(saved.read_text(encoding="utf-8"))
        return report

    def need_real_card(self) -> None:
        if self.device != "cuda":
            raise Skipped("needs a real GPU")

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

    def pytorch(self, *words: str) -> str:
        self.need_real_card()
        report = self.detcheck("run", "--", sys.executable, HERE / "racy_index_add.py", "cuda", *words)
        errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
        expect(len(errors) == 1 and "index_add" in errors[0]["op"], f"{blamed(report)}")
        expect(errors[0]["fix"]["verified"], "the fix was not verified")
        return f"{errors[0]['op']} at {errors[0]['source']}, fix verified"

    def triton_nan(self) -> str:
        self.need_real_card()
        report = self.detcheck(
            "run", "--against", "compile=off", "--", sys.executable, HERE / "compiled_nan.py", "cuda"
        )
        errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
        expect(
            [(error["op"], error["approximate"]) for error in errors] == [("log", False)], f"{blamed(report)}"
        )
        return f"log at {errors[0]['source']}, behind Triton's own dropout"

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


Row = tuple[str, Callable[[], str]]


def correctness(checks: Checks, models: list[Path]) -> Iterator[Row]:
    yield "op table", partial(checks.cpp_tests, "test_core_ops")
    yield "kernel tests", partial(checks.cpp_tests, "test_kernels")
    yield "selftest", checks.selftest
    yield "example findings", checks.findings
    for model in models:
        yield f"bits of {model.stem}", partial(checks.same_bits, model)
    yield "PyTorch index_add", checks.pytorch
    yield "Triton atomics", partial(checks.pytorch, "compiled")
    yield "Triton NaN", checks.triton_nan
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
    return status, f"{name:<26}{status}  {time.monotonic() - start:4.0f} s  {detail}"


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
    return 1 if any(status == "FAIL" for status, _ in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
