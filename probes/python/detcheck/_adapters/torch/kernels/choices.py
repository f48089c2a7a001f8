"""PyTorch picks the ops behind some functions by the device. These take one way everywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import (
    DYNAMO,
    attention_backend_for,
    attention_by_parts,
    library_switches,
    replace_composite,
    run_kernel,
    suggest_memory_format,
)
from detcheck._adapters.torch.kernels.engine import working_type
from detcheck._adapters.torch.kernels.rules import composed
from detcheck._recorder.hooks import Hooks

aten = torch.ops.aten


def _as_pytorch_does(operator: Any, *args: Any, **kwargs: Any) -> Any:
    return run_kernel(operator, torch.DispatchKey.CompositeImplicitAutograd, args, kwargs)


@composed("scaled_dot_product_attention")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    arguments = (query, key, value, mask, dropout, is_causal)
    fits = all(one.dtype is query.dtype and one.dim() >= 2 and not one.is_nested for one in arguments[:3])
    if not fits or (mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype)):
        return _as_pytorch_does(aten.scaled_dot_product_attention.default, *arguments, **options)
    backend = attention_backend_for(*arguments, **options)
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -torch.inf)
    if mask is not None and is_causal and backend != "MATH":
        is_later = query.new_ones((query.shape[-2], key.shape[-2]), dtype=torch.bool).triu(1)
        mask, is_causal = torch.where(is_later, -torch.inf, mask), False
    result = attention_by_parts(query, key, value, mask, dropout, is_causal, **options)[0]
    if backend == "MATH" or result.dim() != 4:
        return result
    # A program may view the result as a fused kernel lays it out.
    order = (
        [0, 2, 1] if backend == "EFFICIENT_ATTENTION" else sorted(range(3), key=query.stride, reverse=True)
    )
    return result.permute(*order, 3).contiguous().permute(*map(order.index, range(3)), 3)


@composed("dropout")
def _dropout(x: Tensor, chance: float, is_training: bool) -> Any:
    if is_training and 0 < chance < 1 and x.numel():
        return torch.native_dropout(x, chance, is_training)[0]
    return _as_pytorch_does(aten.dropout.default, x, chance, is_training)


@composed("rms_norm")
def _rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None) -> Any:
    fits = (
        shape and x.shape[-len(shape) :] == tuple(shape) and (weight is None or weight.shape == tuple(shape))
    )
    if not (fits and x.is_floating_point()):
        return _as_pytorch_does(aten.rms_norm.default, x, shape, weight, eps)
    wide = x.to(working_type(x.dtype))
    squares = wide.pow(2).mean(list(range(-len(shape), 0)), keepdim=True)
    unit = wide * (squares + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    result = (unit if weight is None else unit * weight).to(x.dtype)
    return result.contiguous(memory_format=suggest_memory_format(x))


CHOICES: dict[Any, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.dropout.default: _dropout,
    aten.rms_norm.default: _rms_norm,
}


def take_one_way(undo: ExitStack, applies: Callable[[], bool]) -> None:
    """For the whole process. `applies` tells whether the calling thread is on the reference kernels."""

    def replace(operator: Any, own: Callable[..., Any]) -> None:
        def choose(*args: Any, **kwargs: Any) -> Any:
            return own(*args, **kwargs) if applies() else _as_pytorch_does(operator, *args, **kwargs)

        undo.enter_context(replace_composite(operator, choose))

    for operator, own in CHOICES.items():
        replace(operator, own)
    for is_on, turn in library_switches():
        undo.callback(turn, is_on())
        turn(False)
    hooks = undo.enter_context(Hooks())
    hooks.when_imported(DYNAMO, lambda _: hooks.enter_context(torch.compiler.set_stance("force_eager")))
