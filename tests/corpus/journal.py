"""What each run of a program notes of its cases, for the driver to hold the report against.

A case is an op or an architecture. Each run has a file, with a line as a case begins and one as it ends.
"""

import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Outcome:
    """`bits` has a hash for each sample and pass, or for each step, and `raised` an exception for some."""

    bits: dict[str, str] = field(default_factory=dict)
    raised: dict[str, str] = field(default_factory=dict)
    has_nan: bool = False
    has_inf: bool = False
    uncovered: list[str] = field(default_factory=list)  # The ops that had no reference kernel.


@dataclass
class Journal:
    has_op_probes: bool
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    crashed_in: str | None = None


def write(names: list[str], run: Callable[[str], Outcome], *, has_op_probes: bool) -> None:
    with Path(f"{time.time_ns()}-{os.getpid()}.journal").open("x", buffering=1) as file:
        print(json.dumps(has_op_probes), file=file)
        for name in names:
            print(json.dumps([name, None]), file=file)
            try:
                print(json.dumps([name, asdict(run(name))]), file=file)
            except SystemExit:  # A search has seen enough, which is no crash.
                print(json.dumps([None, None]), file=file)
                raise


def read_all(folder: Path) -> list[Journal]:
    """In the order of the runs."""
    journals = []
    for path in sorted(folder.glob("*.journal")):
        has_op_probes, *entries = map(json.loads, path.read_text().splitlines())
        journal = Journal(has_op_probes)
        for name, outcome in entries:
            journal.crashed_in = None if outcome else name
            if outcome:
                journal.outcomes[name] = Outcome(**outcome)
        journals.append(journal)
    return journals
