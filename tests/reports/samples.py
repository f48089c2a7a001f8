"""Models, and the commands that give each kind of report."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphs import Json, by_step, node, normal, trained

EXAMPLES = Path(__file__).parents[2] / "testdata"

PROGRAM = """\
import torch

torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(6):
    points = model(torch.ones(2, 4) * torch.tensor([[1.0], [step - 2.0]]))
    distance = ((points[0] - points[1]) ** 2).sum().sqrt()
    optimizer.zero_grad()
    distance.backward()
    optimizer.step()
"""


def late_nan(step: int, steps: int, depth: int = 1) -> Json:
    """`root` takes the root of a negative number from this step on, after a chain of `depth` nodes."""
    forward = [node("n0", "Mul", "w", "x")]
    forward += [node(f"n{i}", "Neg", f"n{i - 1}") for i in range(1, depth)]
    forward += [
        node("left", "Sub", step - 1, "step"),
        node("share", "Cast", "left", attributes={"to": "float32"}),
        node("root", "Sqrt", "share"),
        node("weighted", "Mul", f"n{depth - 1}", "root"),
    ]
    return trained(forward, inputs={"x": normal(2)}, parameters={"w": normal(2)}, steps=steps)


def layers(third: float = 1) -> Json:
    forward = [node("early", "Tanh", "w"), node("scaled", "Mul", "early", "x")]
    return trained(forward, inputs={"x": by_step(1, 2, third, 3)}, parameters={"w": normal(4)}, steps=4)


def diff(detcheck: Any) -> list[Any]:
    detcheck("record", layers(), "--trace", "a.trace", "--probe", "ops", "--threads", 1)
    detcheck("record", layers(third=5), "--trace", "b.trace", "--probe", "ops", "--threads", 2)
    return ["diff", "a.trace", "b.trace"]


def checkpoints(detcheck: Any) -> list[Any]:
    model = EXAMPLES / "forgotten_moments.json"
    detcheck("record", model, "--set", "checkpoint={}", "--save", "a.safetensors")
    detcheck("record", model, "--steps", 9, "--save", "b.safetensors")
    return ["diff", "a.safetensors", "b.safetensors"]


def live(detcheck: Any) -> list[Any]:
    (detcheck.folder / "train.py").write_text(PROGRAM)
    return ["run", "--only", "nonfinite", "--", sys.executable, "train.py"]


def fixed(*words: Any) -> Callable[[Any], list[Any]]:
    return lambda _: list(words)


GRAPH_NETWORK = EXAMPLES / "message_passing.json"
LONG_SUM = {
    "inputs": {"x": normal(64, 4096), "y": normal(4096, 64)},
    "forward": [node("z", "MatMul", "x", "y")],
}
STALLED = layers() | {"optimizer": {"type": "SGD", "lr": 1e-12}, "steps": 24}

# Each with its verdict, and the figures that its page must have.
KINDS = {
    "nondeterministic": (
        fixed("run", GRAPH_NETWORK),
        "fail",
        ".map .losses .gap .round .ulps .pairs .listing",
    ),
    "gpu": (
        fixed("run", GRAPH_NETWORK, "--device", "emulated-cuda", "--steps", 1, "--no-verify"),
        "fail",
        ".kernels",
    ),
    "nonfinite": (fixed("run", EXAMPLES / "all_masked.json"), "fail", ".map .round .chain"),
    "carried": (fixed("run", EXAMPLES / "kept_overflow.json"), "fail", ".map .losses .chain"),
    "invalid": (fixed("run", EXAMPLES / "unknown_token.json"), "fail", ".listing"),
    "mismatch": (
        fixed("run", LONG_SUM, "--against", "kernels=reference", "--bitwise"),
        "fail",
        ".ulps .pairs",
    ),
    "warning": (fixed("run", STALLED), "pass", ".finding .losses"),
    "pass": (fixed("run", EXAMPLES / "classifier.json"), "pass", ".map .losses"),
    "inconclusive": (
        fixed("record", "--", "sh", "-c", "echo no such dataset; exit 3"),
        "inconclusive",
        ".aligned",
    ),
    "diff": (diff, "fail", ".map .round #environment"),
    "race": (fixed("run", EXAMPLES / "shared_scratch.json"), "fail", ".timeline .access.read .listing"),
    "resume": (fixed("resume", EXAMPLES / "forgotten_moments.json"), "fail", ".tensors .losses"),
    "checkpoints": (checkpoints, "fail", ".tensors"),
    "live": (live, "fail", ".map .round .listing"),
    "bisect": (
        fixed("bisect", GRAPH_NETWORK, "--pin", "kernel=reference", "--steps", 3),
        "fail",
        "#bisection",
    ),
    "crash": (
        fixed("bisect", "--vary", "code=0,3", "--", "sh", "-c", "exit {code}"),
        "fail",
        "#bisection .finding",
    ),
    "several": (
        fixed("run", EXAMPLES / "classifier.json", EXAMPLES / "all_masked.json"),
        "fail",
        ".index .map",
    ),
}


def saving(words: list[Any], *formats: str) -> list[Any]:
    """The command, with an option for each of these files."""
    options = {"html": "--html", "xml": "--junit", "md": "--markdown"}
    return [
        words[0],
        *(word for name in formats for word in (options[name.split(".")[-1]], name)),
        *words[1:],
    ]
