"""A framework of a few ops on lists of numbers. It knows nothing of detcheck."""

import math
import random

_chance = random.SystemRandom()
is_deterministic = False


class Tensor:
    def __init__(self, values, name=""):
        self.values = [float(value) for value in values]
        self.name = name


def _racy_sum(values):
    total = 0.0
    for value in values if is_deterministic else _chance.sample(values, len(values)):
        total += value
    return [total]


KERNELS = {
    "mul": lambda a, b: [x * y for x, y in zip(a, b, strict=True)],
    "sub": lambda a, b: [x - y for x, y in zip(a, b, strict=True)],
    "sqrt": lambda a: [math.sqrt(x) if x >= 0 else math.nan for x in a],
    "sum": lambda a: [sum(a)],
    "racy_sum": _racy_sum,
    "assign": list,
}


def run(op, *operands, out=None):
    result = out or Tensor([])
    result.values = KERNELS[op](*(operand.values for operand in operands))
    return result


def region(function, *operands):
    return function(*operands)


def backward(loss, gradient):
    """There is no autograd: the program gives the gradient."""
    return gradient


class Optimizer:
    def __init__(self, weight):
        self.weight = weight

    def apply(self, gradient):
        rate = Tensor([0.125] * len(gradient.values))
        run("sub", self.weight, run("mul", gradient, rate), out=self.weight)
