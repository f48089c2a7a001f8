"""The program behind program.trace. Its arithmetic is exact, so every processor gives the same bits."""

import sys

import torch

rate = float(sys.argv[1])
torch.manual_seed(0)
weight = torch.nn.Parameter(torch.arange(4.0))
optimizer = torch.optim.SGD([weight], lr=rate, momentum=0.5)
for step in range(3):
    picked = weight[torch.tensor([0, 2, 2, step])]
    loss = (picked * picked).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
