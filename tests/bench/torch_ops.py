"""Ops as a PyTorch user would write them. Each takes its inputs, then its ONNX attributes by name.

A literal input arrives as a Python number or list, and a skipped one as None.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def gather(data: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= data.dim()
    picked = data.index_select(axis, indices.flatten())
    return picked.view(data.shape[:axis] + indices.shape + data.shape[axis + 1 :])


def unsorted_segment_sum(data: Tensor, ids: Tensor, count: int | Tensor) -> Tensor:
    return data.new_zeros((int(count), *data.shape[1:])).index_add_(0, ids, data)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    if c is not None:
        return torch.addmm(c, a, b, alpha=alpha, beta=beta)
    return a @ b if alpha == 1 else alpha * (a @ b)


def reshape(data: Tensor, shape: list[int]) -> Tensor:
    return data.reshape([size or data.shape[axis] for axis, size in enumerate(shape)])


def reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(data: Tensor, axes: list[int] | None = None, keepdims: int = 1) -> Tensor:
        return function(data, dim=axes or list(range(data.dim())), keepdim=bool(keepdims))

    return reduce


def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def cross_entropy(scores: Tensor, labels: Tensor, weights: Tensor | None = None, **attributes: Any) -> Tensor:
    return functional.cross_entropy(scores, labels.long(), weights, **attributes)


def symmetric(pads: list[int] | None) -> list[int]:
    before, after = (pads[:2], pads[2:]) if pads else ([0, 0], [0, 0])
    if before != after:
        raise TypeError("its pads are not those of an image, alike on both sides")
    return before


# For the benchmark of the probes, which runs in PyTorch alone: a model file does not have these.
IMAGE_OPS: dict[str, Callable[..., Tensor]] = {
    "Conv": lambda x, w, b=None, pads=None, strides=1: functional.conv2d(x, w, b, strides, symmetric(pads)),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "MaxPool": lambda x, kernel_shape, strides=1: functional.max_pool2d(x, kernel_shape, strides),
}

OPS: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": operator.add,
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Div": operator.truediv,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Gather": gather,
    "Gelu": functional.gelu,
    "Gemm": gemm,
    "Identity": lambda x: x,
    "LayerNormalization": layer_norm,
    "Log": torch.log,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": torch.matmul,
    "Mul": operator.mul,
    "Neg": torch.neg,
    "Pow": operator.pow,
    "ReduceL2": reduction(torch.linalg.vector_norm),
    "ReduceMax": reduction(torch.amax),
    "ReduceMean": reduction(torch.mean),
    "ReduceMin": reduction(torch.amin),
    "ReduceSum": reduction(torch.sum),
    "Relu": torch.relu,
    "Reshape": reshape,
    "SegmentSum": lambda data, ids: unsorted_segment_sum(data, ids, ids[-1] + 1),
    "Sigmoid": torch.sigmoid,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "SoftmaxCrossEntropyLoss": cross_entropy,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "StopGradient": Tensor.detach,
    "Sub": operator.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.dim())))),
    "UnsortedSegmentSum": unsorted_segment_sum,
}
