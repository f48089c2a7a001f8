"""Trains each named architecture for two steps under torch.compile, or lists them all."""

import sys

import bits
import journal
import torch
import torch._inductor.config
from architectures import train

NAMES = (
    "gpt2",
    "llama",
    "bloom",
    "bert",
    "fnet",
    "t5",
    "vit",
    "resnet18",
    "convnextv2_atto",
    "test_efficientnet",
)

# Compiled, their embeddings' gradients truly race on two threads.
RACY = {"llama", "bloom", "bert", "fnet", "t5"}


def train_compiled(name: str) -> journal.Outcome:
    torch.use_deterministic_algorithms(name in RACY)
    return train(name, is_compiled=True)


if __name__ == "__main__":
    if not (names := sys.argv[1:]):
        print(*NAMES, sep="\n")
    elif torch._inductor.config.fallback_random:
        # The run that compares regions with their eager forms draws other numbers, so its bits are not kept.
        for name in names:
            train_compiled(name)
    else:
        journal.write(names, train_compiled, has_op_probes=bits.has_op_probes())
