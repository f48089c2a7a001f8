"""Sums rows with index_add, whose additions race on a GPU."""

import sys

import torch

device = torch.device(sys.argv[1])
torch.manual_seed(0)
features = torch.randn(20_000, 32).to(device)
groups = torch.randint(50, (20_000,)).to(device)
layer = torch.nn.Linear(32, 32).to(device)
optimizer = torch.optim.SGD(layer.parameters(), lr=1e-4)


def pool() -> torch.Tensor:
    return torch.zeros(50, 32, device=device).index_add(0, groups, layer(features))


forward = torch.compile(pool) if "compiled" in sys.argv else pool
for _ in range(3):
    totals = forward()
    optimizer.zero_grad()
    torch.autograd.backward(totals.square().mean())
    optimizer.step()
