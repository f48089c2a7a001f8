"""Runs an op's samples forward and backward. Each op has a copy of this file, so findings bear its name."""

import io
import random
from typing import Any

import bits
import numpy as np
import torch
from journal import Outcome
from torch import Tensor
from torch.utils._pytree import tree_leaves


def run(op: Any) -> Outcome:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    # Its `gelsy` driver truly varies, unless PyTorch fills the new memory that LAPACK takes for pivots.
    torch.use_deterministic_algorithms(op.name == "linalg.lstsq")
    has_backward = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    # Some ops take another path if no gradient is wanted.
    samples = [
        sample
        for requires_grad in sorted({False, has_backward})
        for sample in op.sample_inputs("cpu", torch.float32, requires_grad=requires_grad, set_seed=False)
    ]
    outcome, results = Outcome(), []
    for number, sample in enumerate(samples):
        label = f"forward of sample {number}"
        try:
            output = op(sample.input, *sample.args, **sample.kwargs)
            if op.has_nondeterministic_output:
                # The `empty` family. A sound program writes such a tensor before it reads it.
                output = output.detach().fill_(1)
            bits.note(outcome, label, tree_leaves(output))
            results += tree_leaves(output)
            label = f"backward of sample {number}"
            if gradients := gradients_of(output, sample):
                bits.note(outcome, label, gradients)
                results += gradients
        except Exception as error:
            outcome.raised[label] = f"{type(error).__name__}: {error}".splitlines()[0]
    # What a program without steps saves is what detcheck compares. The zeros of `sgn` have no memory to save.
    torch.save([one for one in results if isinstance(one, Tensor) and not one._is_zerotensor()], io.BytesIO())
    return outcome


def gradients_of(output: Any, sample: Any) -> list[Any]:
    inputs = differentiable([sample.input, sample.args, sample.kwargs])
    if not inputs:
        return []
    # This leaves out what has no gradient, such as the phase of an eigenvector.
    roots = [root.to_dense() for root in differentiable(sample.output_process_fn_grad(output))]
    if not roots:
        return []
    weights = [torch.randn(root.shape, dtype=root.dtype) for root in roots]
    return list(torch.autograd.grad(roots, inputs, weights, allow_unused=True))


def differentiable(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.requires_grad]
