"""Small training programs for `./dev gpu`.

usage: python live_programs.py DEVICE NAME [pinned]
"""

import contextlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

DEVICE, NAME = torch.device(sys.argv[1]), sys.argv[2]
STEPS = 4


def batches(*shape: int) -> Iterator[Tensor]:
    return (torch.randn(shape).to(DEVICE) for _ in range(STEPS))


def take_step(optimizer: torch.optim.Optimizer, output: Tensor) -> None:
    torch.autograd.backward(output.float().square().mean())
    optimizer.step()


def train(
    model: nn.Module, data: Iterable[Tensor], forward: Callable[[Tensor], Tensor], **options: Any
) -> None:
    optimizer = torch.optim.Adam(model.to(DEVICE).parameters(), **options)
    for batch in data:
        optimizer.zero_grad()
        take_step(optimizer, forward(batch))


def perceptron(width: int = 256, layers: int = 2) -> nn.Module:
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(layers)))


def attention(backend: SDPBackend) -> None:
    layer = nn.Linear(64, 3 * 64)

    def forward(x: Tensor) -> Tensor:
        query, key, value = layer(x).bfloat16().chunk(3, -1)
        with sdpa_kernel(backend), pinned():
            return nn.functional.scaled_dot_product_attention(query, key, value)

    train(layer, batches(2, 4, 2048 if DEVICE.type == "cuda" else 32, 64), forward)


def pinned() -> contextlib.AbstractContextManager[object]:
    if "pinned" not in sys.argv:
        return contextlib.nullcontext()
    import detcheck

    return detcheck.torch.pin()


def lstm() -> None:
    model = nn.LSTM(64, 64, num_layers=2, dropout=0.3)
    train(model, batches(32, 8, 64), lambda x: model(nn.functional.dropout(x))[0])


def convolution() -> None:
    torch.backends.cudnn.benchmark = True
    model = nn.Sequential(nn.Conv2d(16, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3))
    train(model, batches(16, 16, 48, 48), model)


def checkpointing() -> None:
    """Its gradient is NaN at the root."""
    model = perceptron()

    def forward(x: Tensor) -> Tensor:
        x = (model(x) * 0).sqrt()
        for _ in range(2):
            x = checkpoint(lambda x: model(x.square().add(1).sqrt()), x, use_reentrant=False)
        return x

    train(model, batches(8, 256), forward)


def graph() -> None:
    model, x = perceptron().to(DEVICE), torch.zeros(8, 256, device=DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    warming = torch.cuda.Stream()
    warming.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warming):
        take_step(optimizer, model(x))
    torch.cuda.current_stream().wait_stream(warming)
    optimizer.zero_grad()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        take_step(optimizer, model(x))
    for batch in list(batches(8, 256))[1:]:
        x.copy_(batch)
        captured.replay()


def fused() -> None:
    """It adds its peak of memory to the file that it is given."""
    model = perceptron(2048 if DEVICE.type == "cuda" else 256, 32)
    train(model, batches(64, 2048 if DEVICE.type == "cuda" else 256), model, fused=True)
    with Path(sys.argv[3]).open("a") as peaks:
        print(torch.cuda.max_memory_allocated() or 1, file=peaks)


def transformer() -> None:
    model = nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True)
    train(model, batches(4, 32, 64), model)


def warping() -> None:
    """PyTorch has no deterministic gradient on a GPU for most of it."""
    stem = nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect")
    model = nn.Sequential(stem, nn.BatchNorm2d(16), nn.Dropout(0.1), nn.Conv2d(16, 2, 1))

    def forward(x: Tensor) -> Tensor:
        features = model[:3](x)
        warped = nn.functional.grid_sample(
            features, model[3](features).tanh().permute(0, 2, 3, 1), align_corners=False
        )
        return nn.functional.interpolate(nn.functional.adaptive_avg_pool2d(warped, 7), 30, mode="bicubic")

    train(model, batches(4, 3, 40, 40), forward)


def with_unseeded_noise(rows: list[Tensor]) -> Tensor:
    return torch.stack(rows) + random.Random().random()


def workers() -> None:
    model, rows = perceptron(), list(torch.randn(16, 256))
    loader: Any = torch.utils.data.DataLoader(
        rows,  # type: ignore[arg-type]
        8,
        collate_fn=with_unseeded_noise,
        num_workers=2,
        pin_memory=DEVICE.type == "cuda",
    )
    train(model, (batch.to(DEVICE, non_blocking=True) for _ in range(2) for batch in loader), model)


if __name__ == "__main__":
    torch.manual_seed(0)
    if backend := getattr(SDPBackend, NAME, None):
        attention(backend)
    else:
        globals()[NAME]()
