"""Short ways to write the models that the tests run."""

from typing import Any

Json = dict[str, Any]


def node(name: str, op: str, *inputs: Any, **keys: Any) -> Json:
    return {"name": name, "op": op, "inputs": list(inputs), **keys}


def normal(*shape: int, **keys: Any) -> Json:
    return {"shape": list(shape), "normal": [0, 1], **keys}


def by_step(*rows: Any, **keys: Any) -> Json:
    """An input that is one of these rows in each step."""
    return {"values": list(rows), "batch": 1, **keys}


def trained(forward: list[Json], **keys: Any) -> Json:
    """A model whose loss is the mean of its last node."""
    loss = node("loss", "ReduceMean", forward[-1]["name"])
    return {"forward": [*forward, loss], "loss": "loss", "optimizer": {"type": "SGD", "lr": 0.01}, **keys}
