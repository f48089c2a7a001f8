"""The three model files of the benchmark, with random data."""

import json
from pathlib import Path
from typing import Any

import numpy as np

Document = dict[str, Any]


class Builder:
    def __init__(self, **inputs: Document) -> None:
        self._document: Document = {"steps": 20, "inputs": inputs, "parameters": {}, "forward": []}

    def weight(self, *shape: int, spread: float = 0.02, fill: int | None = None) -> str:
        name = f"w{len(self._document['parameters'])}"
        values = {"normal": [0, spread]} if fill is None else {"fill": fill}
        self._document["parameters"][name] = {"shape": shape, **values}
        return name

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{op}{len(self._document['forward'])}"
        self._document["forward"].append({"name": name, "op": op, "inputs": inputs, "attributes": attributes})
        return name

    def trained(self, loss: str, **optimizer: Any) -> Document:
        return self._document | {"loss": loss, "optimizer": optimizer}


def mpnn(folder: Path) -> Document:
    """Three rounds of message passing, 128 wide, on 1,000 rings of 15 atoms."""
    molecules, size, width = 1000, 15, 128
    atoms = np.arange(molecules * size)
    following = atoms // size * size + (atoms + 1) % size
    indices = {
        "sender": np.r_[atoms, following],
        "receiver": np.r_[following, atoms],
        "molecule": atoms // size,
    }
    for name, values in indices.items():
        np.save(folder / f"{name}.npy", values)
    op = Builder(
        **{name: {"file": f"{name}.npy"} for name in indices},
        kind={"shape": [len(atoms)], "integers": [0, 9]},
        charge={"shape": [len(atoms), 4], "normal": [0, 1]},
        wanted={"shape": [molecules, 1], "normal": [0, 1]},
    )
    state = op("Add", op("Gather", op.weight(9, width), "kind"), op("MatMul", "charge", op.weight(4, width)))
    for _ in range(3):
        sent = op("Gather", op("MatMul", state, op.weight(width, width)), "sender")
        received = op("UnsortedSegmentSum", sent, "receiver", len(atoms))
        state = op(
            "Tanh", op("Add", op("Gemm", state, op.weight(width, width), op.weight(width, fill=0)), received)
        )
    guess = op("Gemm", op("SegmentSum", state, "molecule"), op.weight(width, 1), op.weight(1, fill=0))
    error = op("Sub", guess, "wanted")
    return op.trained(op("ReduceMean", op("Mul", error, error), keepdims=0), type="Adam", lr=1e-3)


def transformer(_folder: Path) -> Document:
    """Four layers, 256 wide, on 8 texts of 128 words."""
    texts, length, width, heads, words = 8, 128, 256, 4, 2048
    rows = [texts * length, width]
    op = Builder(
        text={"shape": [texts, length], "integers": [0, words]},
        following={"shape": rows[:1], "integers": [0, words]},
    )

    def normalised(state: str) -> str:
        return op("LayerNormalization", state, op.weight(width, fill=1), op.weight(width, fill=0))

    def by_head(state: str, *order: int) -> str:
        projected = op("MatMul", state, op.weight(width, width))
        return op("Transpose", op("Reshape", projected, [texts, length, heads, width // heads]), perm=order)

    state = op(
        "Reshape", op("Add", op("Gather", op.weight(words, width), "text"), op.weight(length, width)), rows
    )
    for _ in range(4):
        given = normalised(state)
        scores = op("Mul", op("MatMul", by_head(given, 0, 2, 1, 3), by_head(given, 0, 2, 3, 1)), 0.125)
        attended = op("MatMul", op("Softmax", scores), by_head(given, 0, 2, 1, 3))
        merged = op("Reshape", op("Transpose", attended, perm=[0, 2, 1, 3]), rows)
        state = op("Add", state, op("MatMul", merged, op.weight(width, width)))
        hidden = op("Gelu", op("MatMul", normalised(state), op.weight(width, 4 * width)))
        state = op("Add", state, op("MatMul", hidden, op.weight(4 * width, width)))
    loss = op("SoftmaxCrossEntropyLoss", op("MatMul", state, op.weight(width, words)), "following")
    return op.trained(loss, type="AdamW", lr=1e-3)


def convnet(_folder: Path) -> Document:
    """Six convolutions of 3 by 3, on 32 images of 32 by 32."""
    op = Builder(
        image={"shape": [32, 3, 32, 32], "normal": [0, 1]}, label={"shape": [32], "integers": [0, 10]}
    )
    state, channels = "image", 3
    for layer, width in enumerate((32, 32, 64, 64, 128, 128)):
        if layer in (2, 4):
            state = op("MaxPool", state, kernel_shape=[2, 2], strides=[2, 2])
        kernel = op.weight(width, channels, 3, 3, spread=(2 / 9 / channels) ** 0.5)
        state, channels = op("Relu", op("Conv", state, kernel, op.weight(width, fill=0), pads=[1] * 4)), width
    features = op("Reshape", op("GlobalAveragePool", state), [32, channels])
    loss = op("SoftmaxCrossEntropyLoss", op("MatMul", features, op.weight(channels, 10)), "label")
    return op.trained(loss, type="SGD", lr=0.01, momentum=0.9)


def write_models(folder: Path) -> list[Path]:
    paths = []
    for make in (convnet, mpnn, transformer):
        paths.append(folder / f"{make.__name__}.json")
        paths[-1].write_text(json.dumps(make(folder)), encoding="utf-8")
    return paths
