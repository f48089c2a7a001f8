"""Trains each named architecture for long enough that a spike could be seen, or lists them all."""

import sys
from functools import partial

import journal
from architectures import MODELS, train
from judge import WATCHED_STEPS

if __name__ == "__main__":
    if names := sys.argv[1:]:
        journal.write(names, partial(train, steps=WATCHED_STEPS), has_op_probes=False)
    else:
        print(*MODELS, sep="\n")
