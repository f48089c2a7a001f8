"""Holds the named ops of op_db on the reference kernels against PyTorch's own, or lists them all."""

import random
import sys
import warnings
from collections.abc import Callable
from typing import Any

import bits
import journal
import numpy as np
import torch
from op_case import differentiable
from ops import OPS
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import detcheck.torch
from detcheck._adapters.torch.kernels.uncovered import uncovered

# Of the largest element. Where PyTorch is itself further than this from float64, ours may be as far.
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-11, torch.bfloat16: 2e-2, torch.float16: 2e-3}

RANKINGS = ("sort", "msort", "argsort", "topk", "kthvalue", "median", "nanmedian")


def results_of(op: Any, sample: Any, convert: Callable[[Tensor], Tensor]) -> list[Any]:
    """Its outputs and gradients, and then what its in-place form writes."""

    def copy(tensor: Tensor) -> Tensor:
        return convert(tensor.detach().clone()).requires_grad_(tensor.requires_grad)

    first, args, kwargs = tree_map_only(Tensor, copy, (sample.input, sample.args, sample.kwargs))
    output = op(first, *args, **kwargs)
    results: list[Any] = [None] if op.has_nondeterministic_output else tree_leaves(output)
    inputs = differentiable([first, args, kwargs])
    if inputs and (
        roots := [root.to_dense() for root in differentiable(sample.output_process_fn_grad(output))]
    ):
        weights = [
            ((torch.arange(root.numel()) * 5 % 13 - 6) / 4).view(root.shape).to(root.dtype) for root in roots
        ]
        results += torch.autograd.grad(roots, inputs, weights, allow_unused=True)
    if op.inplace_variant and isinstance(output, Tensor) and not sample.broadcasts_input:
        with torch.no_grad():
            target = first.clone()
            if target.dtype is output.dtype and target.shape == output.shape:
                results.append(op.inplace_variant(target, *args, **kwargs))
    return results


def distance(result: Tensor, expected: Tensor) -> float:
    """Over the largest finite element. A NaN or an Inf must be matched."""
    got, wanted = (one.detach().to_dense().to(torch.complex128) for one in (result, expected))
    is_matched = (got == wanted) | (got.isnan() & wanted.isnan())
    gaps = (got - wanted).abs().nan_to_num(torch.inf, torch.inf)[~is_matched]
    size = wanted.abs().nan_to_num(0, 0).max() if gaps.numel() else 1
    return float(gaps.max() / max(size, 1)) if gaps.numel() else 0


def spacing(tensor: Tensor) -> list[int]:
    is_strided = tensor.layout is torch.strided and tensor.numel()
    return (
        [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
        if is_strided
        else []
    )


def fault_of(
    op: Any, sample: Any, dtype: torch.dtype, ours: list[Any], theirs: list[Any], draws: bool
) -> str:
    for at, (own, other) in enumerate(zip(ours, theirs, strict=True)):
        if not isinstance(other, Tensor):
            if own != other and own == own:
                return f"result {at} is {own}, not {other}"
            continue
        # Statistics stay wide, as on a GPU.
        is_statistic = "norm" in op.name and at in (1, 2) and own.dtype is torch.float32
        if own.shape != other.shape or (own.dtype is not other.dtype and not is_statistic):
            return f"result {at} is {own.dtype} {own.shape}, not {other.dtype} {other.shape}"
        if at == 0 and spacing(own) != spacing(other):
            return f"the result has the strides {own.stride()}, not {other.stride()}"
        tolerance = max(TOLERANCES[dtype], TOLERANCES.get(other.dtype, 0))
        if op.name == "nn.functional.hardsigmoid":  # PyTorch's slope is a float32 in every type.
            tolerance = max(tolerance, 1e-7)
        if op.name.startswith("logspace"):  # PyTorch rounds the exponent to the type of the result.
            tolerance *= 4
        # PyTorch does not say which of equal elements it picks.
        if draws or distance(own, other) <= tolerance or has_ties(op, sample):
            continue
        wide = results_of(op, sample, lambda one: one.double() if one.is_floating_point() else one)[at]
        if distance(own, wide.to(own.dtype)) > max(tolerance, min(2 * distance(other, wide), 1e3)):
            return f"result {at} is off by {distance(own, other):.2g}"
    return ""


def has_ties(op: Any, sample: Any) -> bool:
    is_ranking = op.name.removeprefix("masked.") in RANKINGS
    return is_ranking and sample.input.unique().numel() < sample.input.numel()


def check(name: str, most_samples: int | None = None, dtypes: Any = TOLERANCES) -> journal.Outcome:
    op, outcome = OPS[name], journal.Outcome()
    for dtype in (one for one in dtypes if one in op.supported_dtypes("cpu")):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        has_backward = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
        uncovered.names.clear()
        with detcheck.torch.reference():
            samples = list(
                enumerate(op.sample_inputs("cpu", dtype, requires_grad=has_backward, set_seed=False))
            )
        are_samples_portable = not uncovered.names
        for number, sample in random.sample(samples, min(len(samples), most_samples or len(samples))):
            label = f"{dtype} sample {number}"
            try:
                with DrawWatch() as watch:  # type: ignore[no-untyped-call]
                    theirs = results_of(op, sample, lambda one: one)
            except Exception:  # It is no sample for this form.
                continue
            torch.manual_seed(number)
            uncovered.names.clear()
            try:
                with detcheck.torch.reference():
                    ours = results_of(op, sample, lambda one: one)
                fault = "" if uncovered.names else fault_of(op, sample, dtype, ours, theirs, watch.has_drawn)
            except Exception as error:
                ours, fault = [], f"{type(error).__name__}: {error}".splitlines()[0]
            outcome.uncovered = sorted({*outcome.uncovered, *uncovered.names})
            if fault:
                outcome.raised[label] = fault
            elif are_samples_portable and not uncovered.names:
                bits.note(outcome, label, ours)
    return outcome


class DrawWatch(TorchDispatchMode):
    """Some ops of op_db set a seed of their own, and put the generator back."""

    has_drawn = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        state = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        self.has_drawn |= not torch.equal(state, torch.get_rng_state())
        return result


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if names := sys.argv[1:]:
        journal.write(names, check, has_op_probes=False)
    else:
        print(*OPS, sep="\n")
