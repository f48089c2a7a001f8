"""`detcheck compare` on seeded networks. Each program holds many, which share only the optimizer."""

import random

import pytest

NETWORKS = 20  # In a program.
# Of each kind of layer: its result, the same in another order, and wrong ones. `x` is [batch, length, width].
LAYERS = [
    (
        "x @ s.w + s.b",
        "x[..., :8] @ s.w[:8] + s.b + x[..., 8:] @ s.w[8:]",
        ["x @ s.w", "x @ s.w.T + s.b", "(x + s.b) @ s.w", "x @ s.w.detach() + s.b"],
    ),
    (
        "F.layer_norm(x, s.b.shape, 1 + s.b)",
        "(x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt() * (1 + s.b)",
        [
            "(x - x.mean(-1, True)) * (x.var(-1, True, True) + 1e-5).rsqrt() * (1 + s.b)",
            "F.layer_norm(x, s.b.shape, 1 + s.b, eps=1e-3)",
            "(x - x.mean(-1, True).detach()) * (x.var(-1, False, True) + 1e-5).rsqrt() * (1 + s.b)",
        ],
    ),
    (
        "F.gelu(s.inner(x))",
        "(y := s.inner(x)) / 2 + y / 2 * torch.erf(y * 0.5**0.5)",
        ["F.gelu(s.inner(x), approximate='tanh')", "(y := s.inner(x)) * (1.702 * y).sigmoid()"],
    ),
    (
        "x + F.scaled_dot_product_attention(s.inner(x), x, x, is_causal=True)",
        "x + (s.inner(x) @ x.mT / len(s.b) ** 0.5 + later(x, 1)).softmax(-1) @ x",
        [
            "x + F.scaled_dot_product_attention(s.inner(x), x, x, is_causal=True, scale=0.3)",
            "x + (s.inner(x) @ x.mT / len(s.b) ** 0.5 + later(x, 2)).softmax(-1) @ x",
        ],
    ),
    (
        "F.silu(s.inner(x)) * x",
        "(y := s.inner(x)) * x * y.sigmoid()",
        ["(y := s.inner(x)) * x * y.sigmoid().detach()", "s.inner(x) * F.silu(x)"],
    ),
    (
        "x.cumsum(1) / 3",
        "torch.ones(x.shape[1], x.shape[1], dtype=x.dtype).tril() @ (x / 3)",
        ["x.cumsum(1) / 3.001", "(x.cumsum(1) - x) / 3", "x.cumsum(0) / 3"],
    ),
    (
        "F.conv1d(x.mT, s.w[..., None].expand(-1, -1, 3) / 2, padding=1).mT",
        "(x + F.pad(x, (0, 0, 1, -1)) + F.pad(x, (0, 0, -1, 1))) @ s.w.T / 2",
        ["(x + x.roll(1, 1) + x.roll(-1, 1)) @ s.w.T / 2"],
    ),
]
START = """
IS_NEW = "new" in sys.argv
torch.manual_seed(SEED)
def later(x, first):
    return torch.full((x.shape[1],) * 2, -torch.inf, dtype=x.dtype).triu(first)
class Layer(nn.Module):
    def __init__(s, width):
        super().__init__()
        s.w, s.b = nn.Parameter(torch.randn(width, width) / width**0.5), nn.Parameter(torch.randn(width) / 4)
        s.inner = nn.Linear(width, width)
networks, shapes, types = nn.ModuleList(), [], []
"""
END = """
for network, dtype in zip(networks, types):
    network.to(dtype)
optimizer = torch.optim.SGD(networks.parameters(), 0.01, momentum=0.9)
for _ in range(2):
    batches = [torch.randn(shape) for shape in shapes]
    results = [network(x.to(dtype)).float() for network, x, dtype in zip(networks, batches, types)]
    update(optimizer, sum(F.mse_loss(result, x) for result, x in zip(results, batches)))
"""


def generated(seed, *, has_faults):
    """The program, and the module of each fault."""
    draw, lines, faults = random.Random(seed), [START.replace("SEED", str(seed))], []
    for network in range(NETWORKS):
        depth, width = draw.randint(2, 5), draw.choice([16, 24, 48])
        faulty = draw.randrange(depth) if has_faults else None
        dtype = "float32" if has_faults else draw.choice(["float16", "bfloat16", "float32"])
        for layer in range(depth):
            right, reordered, wrong = draw.choice(LAYERS)
            new = draw.choice(wrong) if layer == faulty else draw.choice([right, reordered, reordered])
            lines.append(f"class Layer{layer}(Layer):\n    def forward(s, x):")
            lines.append(f"        if IS_NEW:\n            return {new}\n        return {right}")
        layers = ", ".join(f"Layer{layer}({width})" for layer in range(depth))
        lines.append(f"networks.append(nn.Sequential(nn.Linear({width}, {width}), {layers}))")
        lines.append(f"shapes.append(({draw.randint(2, 5)}, {draw.randint(4, 12)}, {width}))")
        lines.append(f"types.append(torch.{dtype} if IS_NEW else torch.float32)")
        faults += [f"{network}.{faulty + 1}"] if has_faults else []
    return "\n".join([*lines, END]), faults


@pytest.mark.parametrize("seed", range(5))
def test_each_planted_fault_is_named_by_its_module(compare, seed):
    body, faults = generated(seed, has_faults=True)
    findings = compare(body, "", "new").report["findings"]
    assert sorted(one["module"] for one in findings) == sorted(faults)


@pytest.mark.parametrize("seed", range(5, 10))
def test_narrow_types_and_other_orders_pass(compare, seed):
    result = compare(generated(seed, has_faults=False)[0], "", "new")
    assert (result.status, result.report["findings"]) == (0, []), result.stdout
    assert result.report["agreement"]["paired"] == result.report["agreement"]["boundaries"]
