"""PyTorch exports ops for inference. These are the forms that they have in training."""

import math
from typing import Any

import torch
from onnxscript import ir, opset23

op: Any = opset23


def _number(number: float, like: Any) -> Any:
    return op.CastLike(op.Constant(value=ir.tensor(number, dtype=ir.DataType.DOUBLE)), like)


def _integers(numbers: list[int]) -> Any:
    return op.Constant(value_ints=numbers)


def _batch_norm(
    input: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, Any, Any, Any, Any]:
    zeros, ones = (op.Expand(_number(fill, input), _integers([input.shape[1]])) for fill in (0, 1))
    count = math.prod(input.shape) // input.shape[1]
    # PyTorch keeps the unbiased variance, and ONNX the biased one.
    unbiasing = _number(count / max(count - 1, 1), input)
    scale, shift = ones if weight is None else weight, zeros if bias is None else bias
    mean = zeros if running_mean is None else running_mean
    variance = ones if running_var is None else op.Div(running_var, unbiasing)
    result, mean, variance = op.BatchNormalization(
        input, scale, shift, mean, variance, epsilon=eps, momentum=1 - momentum, training_mode=1
    )
    # The second and third results are what PyTorch's own backward saves.
    return result, op.Identity(zeros), op.Identity(ones), mean, op.Mul(variance, unbiasing)


def _batch_norm_without_statistics(
    input: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> tuple[Any, Any, Any]:
    return _batch_norm(input, weight, bias, None, None, training, momentum, eps)[:3]


def _shared_by_heads(tensor: Any, heads: int) -> Any:
    *outer, own, length, width = tensor.shape
    copies = op.Expand(
        op.Unsqueeze(tensor, _integers([-3])), _integers([*outer, own, heads // own, length, width])
    )
    return op.Reshape(copies, _integers([*outer, heads, length, width]))


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    rank, lengths = len(key.shape), [query.shape[-2], key.shape[-2]]
    if enable_gqa:
        key, value = (_shared_by_heads(tensor, query.shape[-3]) for tensor in (key, value))
    scores = op.MatMul(query, op.Transpose(key, perm=[*range(rank - 2), rank - 1, rank - 2]))
    scores = op.Mul(scores, _number(query.shape[-1] ** -0.5 if scale is None else scale, query))
    zero, never = _number(0, query), _number(-math.inf, query)
    if is_causal:
        later = op.Trilu(op.Expand(never, _integers(lengths)), op.Constant(value_int=1))
        scores = op.Add(scores, later)
    if attn_mask is None:
        weights = op.Softmax(scores)
    else:
        mask = op.Where(attn_mask, zero, never) if attn_mask.dtype.name == "BOOL" else attn_mask
        # A query that may see no key gets zeros, and no NaN in its gradient.
        is_blind = op.Equal(op.ReduceMax(mask, _integers([-1])), never)
        weights = op.Where(is_blind, zero, op.Softmax(op.Add(scores, op.Where(is_blind, zero, mask))))
    if dropout_p:
        is_training = op.Cast(op.Constant(value_int=1), to=ir.DataType.BOOL)
        weights, _ = op.Dropout(weights, op.Constant(value_float=dropout_p), is_training)
    return op.MatMul(weights, value)


def _log_sigmoid(self: Any) -> Any:
    return op.Neg(op.Softplus(op.Neg(self)))


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten._native_batch_norm_legit_functional.default: _batch_norm,
    torch.ops.aten._native_batch_norm_legit.no_stats: _batch_norm_without_statistics,
    torch.ops.aten.scaled_dot_product_attention.default: _attention,
    torch.ops.aten.log_sigmoid.default: _log_sigmoid,
}
