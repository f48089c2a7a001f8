"""Checks PyTorch's op_db and shrunken architectures under the probe, and on the reference kernels."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import journal
from judge import (
    WHOLE_BATCH,
    Evidence,
    Remark,
    judge_architectures,
    judge_ops,
    judge_same_bits,
    judge_watched,
)


class Part(NamedTuple):
    judge: Callable[[Evidence], Iterator[Remark]] | None  # None for a part on the reference kernels.
    batch_size: int
    words: tuple[str, ...] = ("run",)


PARTS = {
    "ops": Part(judge_ops, 240),
    "architectures": Part(judge_architectures, 40),
    "compiled": Part(judge_architectures, 5, ("run", "--against", "compile=off")),
    "watched": Part(judge_watched, 10, ("watch",)),
    "reference_ops": Part(None, 120),
    "reference_architectures": Part(None, 20),
}
# Some samples of op_db come in the order of a set. Waiting threads must not spin, since batches share cores.
ENVIRONMENT = {"PYTHONHASHSEED": "0", "HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "passive"}


def program(part: str) -> list[str]:
    return [sys.executable, str(Path(__file__).resolve().with_name(f"{part}.py"))]


def names_in(part: str) -> list[str]:
    listed = subprocess.run(program(part), env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    if listed.returncode != 0 or not listed.stdout:
        sys.exit(f"could not list the {part}:\n{listed.stderr}")
    return listed.stdout.split()


@dataclass
class Batch:
    part: str
    names: list[str]
    folder: Path

    def check(self, detcheck: Path, threads: int) -> list[Remark]:
        """A crash hides the cases after it, so the batch starts again without the one that crashed."""
        if not (judge := PARTS[self.part].judge):
            return self.check_same_bits(threads)
        remarks: list[Remark] = []
        names = self.names
        while names:
            folder, command = self.folder / f"try-{len(remarks) + 1}", [*program(self.part), *names]
            alone = run(command, folder / "alone", threads)
            if not alone:
                return [*remarks, Remark(WHOLE_BATCH, "the program did not start")]
            if crashed := alone[0].crashed_in:
                remarks.append(Remark(crashed, "crashes even without detcheck"))
            else:
                check = [str(detcheck), *PARTS[self.part].words, "--json", "report.json", "--", *command]
                checked = run(check, folder / "checked", threads)
                crashed = next((one.crashed_in for one in checked if one.crashed_in), None)
                if not crashed:
                    return remarks + judged(judge, alone[0], checked, folder / "checked/report.json")
                remarks.append(Remark(crashed, "crashes under the probe"))
            names = [name for name in names if name != crashed]
        return remarks

    def check_same_bits(self, threads: int) -> list[Remark]:
        command = [*program(self.part), *self.names]
        plainest = {"ATEN_CPU_CAPABILITY": "default"}
        runs = run(command, self.folder / "best", threads) + run(
            command, self.folder / "plainest", 1, plainest
        )
        if len(runs) < 2:
            return [Remark(WHOLE_BATCH, "the program did not start")]
        return list(judge_same_bits(self.names, *runs))


def judged(
    judge: Callable[[Evidence], Iterator[Remark]],
    alone: journal.Journal,
    checked: list[journal.Journal],
    report: Path,
) -> list[Remark]:
    if not report.exists():
        return [Remark(WHOLE_BATCH, "detcheck wrote no report")]
    return list(dict.fromkeys(judge(Evidence(alone.outcomes, checked, json.loads(report.read_text())))))


def run(
    command: list[str], folder: Path, threads: int, variables: dict[str, str] | None = None
) -> list[journal.Journal]:
    folder.mkdir(parents=True)
    environment = os.environ | ENVIRONMENT | {"OMP_NUM_THREADS": str(threads)} | (variables or {})
    with (folder / "output.txt").open("w") as output:
        subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output)
    return journal.read_all(folder)


def batches_of(parts: list[str], patterns: list[str], folder: Path) -> list[Batch]:
    cases = {part: names_in(part) for part in parts}
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for names in cases.values() for name in names):
            sys.exit(f"nothing is named {pattern} among the {' and '.join(parts)}")
    batches = []
    for part, names in cases.items():
        chosen = [name for name in names if any(fnmatchcase(name, one) for one in patterns or ["*"])]
        size = PARTS[part].batch_size
        for number, start in enumerate(range(0, len(chosen), size), start=1):
            batches.append(Batch(part, chosen[start : start + size], folder / f"{part}-{number}"))
    return batches


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev corpus", description=__doc__)
    parser.add_argument("detcheck", type=Path, help="the executable; ./dev gives the one that it builds")
    parser.add_argument("names", nargs="*", help="ops or architectures, or patterns such as 'linalg.*'")
    parser.add_argument("--only", choices=PARTS, help="one part")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="batches at a time")
    parser.add_argument("--threads", type=int, default=2, help="for each op")
    parser.add_argument("--keep", action="store_true", help="keep the reports and output, even with no fault")
    arguments = parser.parse_intermixed_args()
    detcheck = arguments.detcheck.resolve()
    if not shutil.which(detcheck):
        parser.error(f"{detcheck} is not an executable")

    os.environ["PYTHONPATH"] = str(detcheck.with_name("python"))

    def check(batch: Batch) -> list[Remark]:
        start = time.monotonic()
        remarks = batch.check(detcheck, arguments.threads)
        faults = [f"  FAULT {remark.case}: {remark.text}" for remark in remarks if remark.is_fault]
        heading = f"{batch.folder.name}: {len(batch.names)} checked in {time.monotonic() - start:.0f} s"
        print("\n".join([heading, *faults]), flush=True)
        return remarks

    folder = Path(tempfile.mkdtemp(prefix="detcheck-corpus-"))
    batches = batches_of([arguments.only] if arguments.only else list(PARTS), arguments.names, folder)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        remarks = [remark for found in pool.map(check, batches) for remark in found]

    accepted = defaultdict(list)
    for remark in remarks:
        if not remark.is_fault:
            accepted[remark.text].append(remark.case)
    for text, names in accepted.items():
        print(f"\nEach of these {text}: {', '.join(names)}")
    faults = sum(remark.is_fault for remark in remarks)
    print(f"\ncases: {sum(len(batch.names) for batch in batches)}, faults: {faults}")
    if faults or arguments.keep:
        print(f"The reports and output are in {folder}")
    else:
        shutil.rmtree(folder)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
