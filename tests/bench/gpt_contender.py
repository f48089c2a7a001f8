"""Trains a GPT in eager PyTorch under one tool, a few steps each time that it is given its turn."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from turns import take_turns

# The width, the layers and the length. A small step is all dispatching, as the host's part is on a GPU.
SIZES = {"small": (32, 8, 16), "large": (256, 4, 256)}
BATCH, HEADS, WORDS = 4, 4, 256


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before_attention = nn.LayerNorm(width)
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, state: Tensor) -> Any:
        heads = self.project(self.before_attention(state)).view(*state.shape[:2], 3, HEADS, -1)
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        state = state + self.merge(attended.transpose(1, 2).reshape(state.shape))
        return state + self.feed_forward(state)


class IdleMode(TorchDispatchMode):
    """The least that seeing each op from Python can cost."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func._op(*args, **kwargs or {})


@contextmanager
def debug_mode() -> Iterator[None]:
    from torch.utils._debug_mode import DebugMode

    with DebugMode(), DebugMode.log_tensor_hashes():
        yield


# What surrounds each step. detcheck needs nothing: it is the command that starts this program.
TOOLS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "none": nullcontext,
    "idle": IdleMode,
    "debug": debug_mode,
    "anomaly": lambda: torch.autograd.set_detect_anomaly(True),
}


def main(size: str, tool: str, threads: str, address: str) -> None:
    torch.set_num_threads(int(threads))
    width, layers, length = SIZES[size]
    model = nn.Sequential(
        nn.Embedding(WORDS, width), *(Layer(width) for _ in range(layers)), nn.Linear(width, WORDS)
    )
    # The reference kernels draw other numbers than PyTorch's, so the values come from elsewhere.
    source = np.random.default_rng(0)
    for parameter in model.parameters():
        values = source.normal(0, 0.05, parameter.shape) + (parameter.detach().numpy() == 1).all()
        parameter.detach().copy_(torch.from_numpy(values))
    texts = torch.tensor(source.integers(WORDS, size=(64, BATCH, length + 1)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, foreach=True)

    def train_step(step: int) -> float:
        with TOOLS[tool]():
            text = texts[step % len(texts)]
            loss = functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss.item()

    take_turns(address, train_step)


if __name__ == "__main__":
    main(*sys.argv[1:])
