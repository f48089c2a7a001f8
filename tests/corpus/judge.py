"""Holds a report against what the program's runs noted for themselves."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from journal import Journal, Outcome

Json = dict[str, Any]
WHOLE_BATCH = "(batch)"
WATCHED_STEPS = 200


class Remark(NamedTuple):
    case: str
    text: str
    is_fault: bool = True


@dataclass
class Evidence:
    alone: dict[str, Outcome]  # Without detcheck.
    checked: list[Journal]
    report: Json


def judge_ops(evidence: Evidence) -> Iterator[Remark]:
    warned, blamed = set(), set()
    for finding in evidence.report["findings"]:
        name = op_at(finding["source"])
        outcome = evidence.alone.get(name, Outcome())
        if finding["kind"] == "probe_effect":
            warned |= set(map(op_at, finding["tensors"]))
        elif finding["kind"] == "nonfinite" and (outcome.has_nan or outcome.has_inf):
            blamed.add(name)
        else:
            yield remark_on(name, finding)
    for name, outcome in evidence.alone.items():
        if name in blamed:
            yield Remark(name, "gives NaN or Inf, and the report says so", is_fault=False)
        elif outcome.has_nan:
            yield Remark(name, "gives NaN, and the report does not say so")
    yield from judge_runs(evidence, warned)


def judge_architectures(evidence: Evidence) -> Iterator[Remark]:
    names, report = list(evidence.alone), evidence.report
    for finding in report["findings"]:
        # Each architecture takes two steps.
        yield remark_on(dict(enumerate(names)).get(finding["step"] // 2, WHOLE_BATCH), finding)
    if report["verdict"] != "pass":
        yield Remark(WHOLE_BATCH, f"the verdict is {report['verdict']}")
    if (steps := [run["steps"] for run in report["runs"]]) != [2 * len(names)] * 2:
        yield Remark(WHOLE_BATCH, f"the compared runs have {steps} steps, not {2 * len(names)} each")
    yield from judge_runs(evidence, warned=set())


def judge_watched(evidence: Evidence) -> Iterator[Remark]:
    names, report = list(evidence.alone), evidence.report
    for finding in report["findings"]:
        yield remark_on(names[finding["step"] // WATCHED_STEPS], finding)
    if (report["verdict"], report["runs"][0]["steps"]) != ("pass", WATCHED_STEPS * len(names)):
        yield Remark(WHOLE_BATCH, f"{report['verdict']} after {report['runs'][0]['steps']} steps")
    for name, alone in evidence.alone.items():
        if [run.outcomes.get(name) for run in evidence.checked] != [alone]:
            yield Remark(name, "gives other bits when it is watched")


def op_at(place: str | None) -> str:
    match = re.search(r"([\w.]+)\.py:\d+", place or "")
    return match[1] if match else WHOLE_BATCH


def remark_on(name: str, finding: Json) -> Remark:
    kind, severity, cause = finding["kind"], finding["severity"], finding["cause"]
    if (kind, severity) == ("nondeterministic", "warning") and "order is free on a GPU" in cause:
        return Remark(name, "is warned that an order is free on a GPU", is_fault=False)
    return Remark(name, f"false {kind} {severity} on {finding['kernel']} at {finding['source']}: {cause}")


def judge_runs(evidence: Evidence, warned: set[str]) -> Iterator[Remark]:
    """`warned` has the cases that the report says per-op probes change."""
    report = evidence.report
    if report["inconclusive"]:
        yield Remark(WHOLE_BATCH, f"inconclusive: {report['inconclusive']}")
    if not report["coverage"]["ops"]:
        yield Remark(WHOLE_BATCH, "no op was probed")
    for name in sorted(warned - evidence.alone.keys()):
        yield Remark(name, "the probe_effect warning names something that is no case")
    for name, alone in evidence.alone.items():
        runs = [(run.has_op_probes, run.outcomes[name]) for run in evidence.checked if name in run.outcomes]
        probed = [outcome for has_op_probes, outcome in runs if has_op_probes]
        if not alone.bits or alone.raised:
            yield Remark(name, f"does not run even without detcheck: {alone.raised or 'it has no sample'}")
        elif raised := [entry for _, outcome in runs for entry in outcome.raised.items()]:
            yield Remark(name, "raises under the probe in the {}: {}".format(*raised[0]))
        elif not probed:
            yield Remark(name, "never ran under per-op probes")
        elif any(outcome != alone for has_op_probes, outcome in runs if not has_op_probes):
            yield Remark(name, "gives other bits under detcheck, even without per-op probes")
        elif any(outcome != probed[0] for outcome in probed):
            yield Remark(name, "gives other bits from one run with per-op probes to the next")
        elif probed[0] == alone and name in warned:
            yield Remark(name, "has a probe_effect warning, but the same bits")
        elif name in warned:
            yield Remark(name, "gives other bits under per-op probes, and the report says so", is_fault=False)
        elif probed[0] != alone:
            labels = alone.bits | probed[0].bits
            label = next(label for label in labels if alone.bits.get(label) != probed[0].bits.get(label))
            yield Remark(name, f"gives other bits under per-op probes, first in the {label}")


def judge_same_bits(names: list[str], first: Journal, second: Journal) -> Iterator[Remark]:
    """Of two runs on the reference kernels, with other threads and instruction sets."""
    for name in names:
        if name not in first.outcomes or name not in second.outcomes:
            yield Remark(name, "crashes, or follows one that does")
            continue
        own, other = first.outcomes[name], second.outcomes[name]
        if faults := own.raised | other.raised:
            yield Remark(name, "in the {}, {}".format(*next(iter(faults.items()))))
        labels = [label for label, bits in own.bits.items() if other.bits.get(label, bits) != bits]
        if labels:
            yield Remark(name, f"gives other bits on another machine, first in the {labels[0]}")
        if own.uncovered:
            yield Remark(
                f"{name} ({', '.join(own.uncovered)})", "has an op without a reference kernel", is_fault=False
            )
