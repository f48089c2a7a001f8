"""Matrix products, QR and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.engine import run, shape_only, working_type
from detcheck._adapters.torch.kernels.reductions import total
from detcheck._adapters.torch.kernels.rules import (
    composed,
    new_image,
    per_axis,
    require,
    require_floats,
    rule,
)
from detcheck._kernels.terms import Term, op


def _is_transposed(matrices: Tensor) -> bool:
    return not matrices.is_contiguous() and matrices.stride(-2) == 1


def _gemm(a: Term, b: Term, bias: Term | None, **transposes: bool) -> Term:
    return op("Gemm", a, b, bias, **transposes)


def _matmul(a: Term, b: Term) -> Term:
    return op("MatMul", a, b)


def _weighted_sum(product: Term, alpha: Term, bias: Term | None, beta: Term) -> Term:
    return product * alpha if bias is None else product * alpha + bias * beta


@rule("mm")
def _mm(a: Tensor, b: Tensor, *, bias: Tensor | None = None, result: Tensor | None = None) -> Tensor:
    require_floats(a, b, bias)
    result = a.new_empty((a.shape[0], b.shape[-1])) if result is None else result
    left, right = _is_transposed(a), _is_transposed(b)
    run(_gemm, (a.mT if left else a, b.mT if right else b, bias), (result,), transA=left, transB=right)
    return result


@rule("bmm")
def _bmm(a: Tensor, b: Tensor, *, result: Tensor | None = None) -> Tensor:
    """A product's two gradients are products with one operand transposed, so that one needs no copy."""
    require_floats(a, b)
    require(a.dim() == b.dim() == 3 and a.shape[0] == b.shape[0] and a.shape[2] == b.shape[1])
    result = a.new_empty((*a.shape[:2], b.shape[2])) if result is None else result
    if _is_transposed(a):
        run(_matmul, (b, a.mT, shape_only(result.shape, a.dtype)), (None, result), is_backward=True)
    elif _is_transposed(b):
        run(_matmul, (a, shape_only(result.shape, a.dtype), b.mT), (result, None), is_backward=True)
    else:
        run(_matmul, (a, b), (result,))
    return result


def _with_bias(multiply: Any, bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    """As in BLAS, a beta of 0 drops the bias with any NaN in it."""
    require_floats(a, bias)
    shape = (*a.shape[:-1], b.shape[-1])
    product = multiply(a, b, result=a.new_empty(shape, dtype=working_type(a.dtype)))
    result = a.new_empty(shape)
    run(_weighted_sum, (product, alpha, bias if beta else None, beta), (result,))
    return result


@rule("addmm")
def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _mm(a, b, bias=bias) if beta == alpha == 1 else _with_bias(_mm, bias, a, b, beta, alpha)


@rule("baddbmm")
def _baddbmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _with_bias(_bmm, bias, a, b, beta, alpha)


@rule("addbmm")
def _addbmm(bias: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    require(a.dim() == b.dim() == 3 and a.shape[0] == b.shape[0])
    return _addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@rule("mv")
def _mv(matrix: Tensor, vector: Tensor) -> Tensor:
    require(vector.dim() == 1)
    return _mm(matrix, vector[:, None]).squeeze(1)


@rule("addmv")
def _addmv(bias: Tensor, matrix: Tensor, vector: Tensor, **factors: float) -> Tensor:
    require(vector.dim() == 1)
    return _addmm(bias[..., None], matrix, vector[:, None], **factors).squeeze(1)


@rule("dot", "vdot")
def _dot(a: Tensor, b: Tensor) -> Tensor:
    return _mv(a[None], b).squeeze(0)


@rule("_grouped_mm")
def _grouped_mm(
    a: Tensor, b: Tensor, ends: Tensor | None = None, bias: Any = None, dtype: Any = None
) -> Tensor:
    """As in a mixture of experts. `ends` cuts up each operand that is a single matrix."""
    require(bias is None and dtype in (None, a.dtype) and (ends is None) == (a.dim() == b.dim() == 3))
    if ends is None:
        return _bmm(a, b)
    parts = list(map(slice, [0, *ends.tolist()], ends.tolist()))
    if a.dim() == b.dim():
        return torch.stack([_mm(a[:, part], b[part]) for part in parts])
    require(len(parts) == len(a if a.dim() == 3 else b))
    result = a.new_zeros((a.shape[-2], b.shape[-1]))
    for at, part in enumerate(parts):
        if a.dim() == 2:
            _mm(a[part], b[at], result=result[part])
        else:
            _mm(a[at], b[:, part], result=result[:, part])
    return result


@composed("linalg_qr")
def _qr(x: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """By Householder's reflections, with LAPACK's signs. Orthogonal initialization needs it."""
    require(x.dtype in (torch.float32, torch.float64) and mode in ("reduced", "complete", "r"))
    rows, columns = x.shape[-2:]
    rank = rows if mode == "complete" else min(rows, columns)
    r, normals = x.to(torch.float64, copy=True), []

    def reflect(block: Tensor, normal: Tensor) -> None:
        block -= normal * (normal.mT @ block)

    for at in range(min(rows - 1, columns)):
        normal = r[..., at:, at : at + 1].clone()
        is_needed = normal[..., 1:, :].any(-2, keepdim=True)
        normal[..., :1, :] += torch.linalg.vector_norm(normal, dim=-2, keepdim=True).copysign(
            normal[..., :1, :]
        )
        normals.append(torch.where(is_needed, normal * (2 / normal.square().sum(-2, keepdim=True)).sqrt(), 0))
        reflect(r[..., at:, at:], normals[at])
    q = torch.eye(rows, rank, dtype=r.dtype, device=x.device).repeat(*x.shape[:-2], 1, 1)
    for at in reversed(range(len(normals))):
        reflect(q[..., at:, at:], normals[at])
    q, r = (one.to(x.dtype).mT.contiguous().mT for one in (q, r[..., :rank, :].triu()))
    return x.new_empty(0) if mode == "r" else q, r


def _convolved(x: Term, weight: Term, bias: Term | None, name: str, **attributes: Any) -> Term:
    return op(name, x, weight, bias, **attributes)


def _windows_of(
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> dict[str, Any]:
    rank = weight.dim() - 2
    options = {
        "name": "ConvTranspose" if is_transposed else "Conv",
        "strides": per_axis(stride, rank),
        "pads": per_axis(padding, rank) * 2,
        "dilations": per_axis(dilation, rank),
        "group": groups,
    }
    return options | {"output_padding": per_axis(output_padding, rank)} if is_transposed else options


@rule("convolution")
def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    require_floats(x, weight, bias)
    options = _windows_of(weight, *settings)
    extras = options.get("output_padding")
    shape = [x.shape[0], weight.shape[1] * options["group"] if extras else weight.shape[0]]
    for at, (size, taps) in enumerate(zip(x.shape[2:], weight.shape[2:])):
        stride, excess = (
            options["strides"][at],
            (taps - 1) * options["dilations"][at] - 2 * options["pads"][at],
        )
        shape.append(
            1 + ((size - 1) * stride + excess + extras[at] if extras else (size - 1 - excess) // stride)
        )
    result = new_image(shape, x, weight)
    run(_convolved, (x, weight, bias), (result,), **options)
    return result


@rule("convolution_backward")
def _convolution_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, _bias_sizes: Any, *settings: Any
) -> tuple[Tensor | None, ...]:
    require_floats(gradient, x, weight)
    *windows, wanted = settings
    results = [
        new_image(one.shape, x, weight) if is_wanted else None for one, is_wanted in zip((x, weight), wanted)
    ]
    run(_convolved, (gradient, x, weight, None), results, is_backward=True, **_windows_of(weight, *windows))
    return *results, total(gradient, [0, *range(2, gradient.dim())]) if wanted[2] else None


@rule("_convolution")
def _convolution_with_flags(*arguments: Any) -> Tensor:
    return _convolution(*arguments[:9])
