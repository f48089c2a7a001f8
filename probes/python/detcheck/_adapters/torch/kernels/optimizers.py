"""Fused optimizers, as the steps that their plain forms take."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.kernels.rules import composed


def _descents(
    parameters: list[Tensor], gradients: list[Tensor], decay: float, options: dict[str, Any]
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each parameter and the gradient to follow; none after an overflow. It unscales gradients in place."""
    if options.get("found_inf") is not None and options["found_inf"] == 1:
        return
    for at, (parameter, gradient) in enumerate(zip(parameters, gradients)):
        if options.get("grad_scale") is not None:
            gradient.div_(options["grad_scale"].reshape(()))
        descent = -gradient if options["maximize"] else gradient
        yield at, parameter, descent.add(parameter, alpha=decay) if decay else descent


def _adam(
    is_decoupled: bool,
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    peaks: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    **options: Any,
) -> None:
    for at, parameter, gradient in _descents(
        parameters, gradients, 0 if is_decoupled else weight_decay, options
    ):
        if is_decoupled and weight_decay:
            parameter.mul_(1 - float(lr) * weight_decay)
        step = float(steps[at])
        means[at].lerp_(gradient.to(means[at].dtype), 1 - beta1)
        square = squares[at].mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        if amsgrad:
            square = torch.maximum(peaks[at], square, out=peaks[at])
        scale = (square.sqrt() / (1 - beta2**step) ** 0.5).add_(eps)
        parameter.addcdiv_(means[at], scale, value=-(float(lr) / (1 - beta1**step)))


composed("_fused_adam_")(partial(_adam, False))
composed("_fused_adamw_")(partial(_adam, True))


@composed("_fused_sgd_")
def _sgd(
    parameters: list[Tensor],
    gradients: list[Tensor],
    velocities: list[Tensor],
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **options: Any,
) -> None:
    for at, parameter, gradient in _descents(parameters, gradients, weight_decay, options):
        change = gradient
        if velocities:
            velocity = velocities[at]
            if is_first_step:
                velocity.copy_(gradient)
            else:
                velocity.mul_(momentum).add_(gradient, alpha=1 - dampening)
            change = gradient.add(velocity, alpha=momentum) if nesterov else velocity
        parameter.add_(change, alpha=-float(lr))


@composed("_fused_adagrad_")
def _adagrad(
    parameters: list[Tensor],
    gradients: list[Tensor],
    sums: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    lr_decay: float,
    weight_decay: float,
    eps: float,
    **options: Any,
) -> None:
    for at, parameter, gradient in _descents(parameters, gradients, weight_decay, options):
        scale = sums[at].addcmul_(gradient, gradient).sqrt().add_(eps)
        parameter.addcdiv_(gradient, scale, value=-(float(lr) / (1 + (float(steps[at]) - 1) * lr_decay)))
