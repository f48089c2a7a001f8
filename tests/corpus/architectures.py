"""Trains each named architecture for two steps, or lists them all."""

import random
import sys

import bits
import journal
import numpy as np
import timm_models
import torch
import transformers_models

MODELS = transformers_models.MODELS | timm_models.MODELS


def train(name: str, *, is_compiled: bool = False, steps: int = 2) -> journal.Outcome:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    outcome = journal.Outcome()
    model, next_loss = MODELS[name]()
    model.train()
    if is_compiled:
        torch.compiler.reset()
        model.compile()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        optimizer.zero_grad()
        loss = next_loss()
        loss.backward()
        optimizer.step()
        if step < steps - 2:
            continue
        gradients = [parameter.grad for parameter in model.parameters()]
        bits.note(outcome, f"step {step}", [loss, *gradients, *model.parameters()])
    return outcome


if __name__ == "__main__":
    if names := sys.argv[1:]:
        journal.write(names, train, has_op_probes=bits.has_op_probes())
    else:
        print(*MODELS, sep="\n")
