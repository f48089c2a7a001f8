"""Trains each named architecture for two steps on the reference kernels, or lists them all."""

import sys
import warnings

import journal
from architectures import MODELS, train

import detcheck.torch
from detcheck._adapters.torch.kernels.uncovered import uncovered


def train_on_reference(name: str) -> journal.Outcome:
    uncovered.names.clear()
    with detcheck.torch.reference():
        outcome = train(name)
    return journal.Outcome(uncovered=sorted(uncovered.names)) if uncovered.names else outcome


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if names := sys.argv[1:]:
        journal.write(names, train_on_reference, has_op_probes=False)
    else:
        print(*MODELS, sep="\n")
