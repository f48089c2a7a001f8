"""Takes the logarithm of what dropout has zeroed, inside one generated kernel."""

import sys

import torch

torch.manual_seed(0)
values = torch.rand(4096).to(sys.argv[1]) + 1
print(torch.compile(lambda x: torch.nn.functional.dropout(x, 0.001).log())(values))
