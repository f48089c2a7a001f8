"""Programs that use torch.compile. Each kernel takes seconds to build, so the models are tiny."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.real_processes

GPT = """
    import contextlib, detcheck
    torch.manual_seed(0)
    torch.set_num_threads(2)
    pin = detcheck.torch.pin if "pinned" in sys.argv else contextlib.nullcontext

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(40, 32), nn.Embedding(64, 32)
            self.norm, self.mix, self.head = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 40)

        def forward(self, tokens):
            with pin():
                h = self.words(tokens)  # embedding
            h = F.dropout(h + self.places(torch.arange(64)), 0.1)
            q, k, v = self.mix(self.norm(h)).view(-1, 64, 3, 2, 16).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            return self.head(h + mixed.transpose(1, 2).flatten(2))

    model = torch.compile(GPT())
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(2):
        optimizer.zero_grad()
        for part in range(2):
            tokens = torch.randint(40, (16, 65))
            F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()
"""


def test_atomics_are_blamed_on_the_embedding_and_the_advice_mends_them(detcheck, program):
    train = program(GPT)
    result = detcheck("run", *train.command)
    assert result.blamed("source", "phase", "module") == [(train.at("embedding"), "backward", "words")]
    assert result.errors[0]["fix"]["verified"] and result.report["coverage"]["runs"] == 5
    pinned = detcheck("run", "--against", "compile=off", *train.command, "pinned")
    assert (pinned.status, ["attention" in one["note"] for one in pinned.report["findings"]]) == (0, [True])

    moved = program("\n\n" + GPT)
    assert detcheck("run", "--only", "replay", *moved.command).blamed("source") == [(moved.at("embedding"),)]


def test_atomics_fail_without_a_race_and_pass_where_their_order_cannot_matter(detcheck, program, monkeypatch):
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    train = program("""
        torch.manual_seed(0)
        torch.set_num_threads(2)
        total = torch.compile(lambda rows, places: torch.zeros(4096, 16).index_add(0, places, rows))  # sum
        rows, places = torch.randn(4096, 16), torch.randint(8, (4096,))
        print(total(rows, torch.randperm(4096)), total(rows.round(), places))
        if "repeated" in sys.argv:
            print(total(rows, places))
    """)
    assert detcheck("run", "--only", "replay", *train.command).report["findings"] == []
    result = detcheck("run", "--only", "replay", *train.command, "repeated")
    assert result.blamed("source", "evidence") == [(train.at("sum"), "provoked")]


def test_nans_are_traced_to_ops_through_masks_draws_breaks_and_new_shapes(detcheck, program):
    train = program("""
        torch.manual_seed(0)
        w = nn.Parameter(torch.randn(4, 4))

        @torch.compile(dynamic=True)
        def losses(x):
            scores = (x @ w).masked_fill(x > 1, -torch.inf)
            weights = scores.softmax(-1)
            torch._dynamo.graph_break()
            kept = F.dropout(x.abs() + 1, 0.02)
            return (weights * x).sum() + kept.log().sum()  # log

        optimizer = torch.optim.SGD([w], lr=0.1)
        step = torch.compile(optimizer.step)
        for rows in (2, 3, 200):
            optimizer.zero_grad()
            losses(torch.randn(rows, 4).clamp(max=torch.tensor([0.0, 9, 9, 9]))).backward()
            step()
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op", "step", "approximate") == [(train.at("log"), "log", 2, False)]
    assert "log(0)" in result.errors[0]["cause"]


def test_a_nan_that_only_the_compiled_form_makes_names_its_kernel(detcheck, program):
    train = program("""
        import torch._inductor.config

        def drop_abs(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.abs.default):
                node.replace_all_uses_with(node.args[0])

        torch._inductor.config.post_grad_custom_post_pass = drop_abs
        print(torch.compile(lambda x: x.abs().sqrt())(torch.tensor([1.0, -1.0])))  # root
    """)
    (error,) = detcheck("run", "--only", "nonfinite", *train.command).errors
    assert error["source"] == train.at("root")
    assert error["cause"].startswith("only the compiled form fails") and "cpp_fused" in error["cause"]


def test_a_wrong_pass_over_two_ops_of_the_joint_graph_is_narrowed_to_them(detcheck, program):
    train = program("""
        import torch._inductor.config
        aten = torch.ops.aten

        def cancel(graph):
            for node in graph.find_nodes(op="call_function", target=aten.sqrt.default):
                if node.args[0].target is aten.pow.Tensor_Scalar:
                    node.replace_all_uses_with(node.args[0].args[0])

        @torch.compile
        def size(x, w):
            h = x @ w
            square = h**2  # square
            root = square.sqrt()  # root
            return root @ w

        torch._inductor.config.joint_custom_pre_pass = cancel
        torch.manual_seed(0)
        print(size(torch.randn(5, 3), torch.randn(3, 3)))
    """)
    (error,) = detcheck("run", "--against", "compile=off", *train.command).errors
    assert [link["source"] for link in error["chain"]] == [train.at("square"), train.at("root")]


def test_a_program_that_compiles_nothing_cannot_pass_against_its_eager_form(detcheck, program):
    train = program("print(torch.ones(2) + 1)")
    result = detcheck("run", "--against", "compile=off", *train.command)
    assert result.status == 2 and "no compiled region" in result.report["inconclusive"]
    assert "must be off" in detcheck("run", "--against", "compile=on", *train.command).stderr


def test_cond_is_seen_into_and_custom_ops_are_replayed(detcheck, program):
    train = program("""
        @torch.library.custom_op("mine::shaky", mutates_args=())
        def shaky(x: torch.Tensor) -> torch.Tensor:
            return x + int.from_bytes(os.urandom(2), "little")

        shaky.register_fake(torch.empty_like)

        @torch.compile
        def branch(x):
            y = shaky(x)  # custom
            return y, torch.cond(x.sum() < 0, lambda x: x.log(), lambda x: x.exp(), (x,))  # cond

        print(branch(-torch.ones(3)))
        print(torch.cond(torch.tensor(True), lambda x: x.sqrt(), lambda x: x + 1, (-torch.ones(2),)))  # eager
    """)
    result = detcheck("run", "--only", "replay", *train.command)
    assert result.blamed("source", "op") == [
        (train.at("custom"), "shaky"),
        (train.at("cond"), "log"),
        (train.at("eager"), "sqrt"),
    ]


UNITS = """
import torch
from torch._inductor import inductor_prims
from detcheck._adapters.torch.compiled.draws import STAND_INS
from detcheck._adapters.torch.compiled.kernels import intercept_kernels

seed = torch.tensor(-123456789012345)
draw = torch.compile(lambda seed: [inductor_prims.random([5, 7], seed, mode) for mode in ("rand", "randn")])
uniform, normal = draw(seed)
assert torch.equal(uniform, STAND_INS["prims.inductor_random.default"]([5, 7], seed, "rand"))
torch.testing.assert_close(normal, STAND_INS["prims.inductor_random.default"]([5, 7], seed, "randn"))

class Autotuner:
    inductor_meta = {"mutated_arg_names": ["in_out_ptr0", "out_ptr0"]}
    pointers = dict.fromkeys(["in_out_ptr0", "in_ptr0", "out_ptr0"], "*fp32")
    triton_meta = {"signature": pointers | {"xnumel": "i32", "XBLOCK": "constexpr"}}
    def run(self, *args, stream):
        return args, stream

scope = {"triton_poi_0": Autotuner()}
intercept_kernels(scope, lambda kernel, run, args: ([role.name for role in kernel.roles], run(*args)))
launched = scope["triton_poi_0"].run(1, 2, 3, 4, stream=9)
assert launched == (["UPDATE", "READ", "OVERWRITE", "READ"], ((1, 2, 3, 4), 9))
"""


def test_draws_are_inductors_own_and_a_triton_launch_is_intercepted(detcheck, python_with):
    package = detcheck.executable.parent / "python"
    done = subprocess.run([sys.executable, "-c", UNITS], cwd=package, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_probe_breaks_no_graph(detcheck, program):
    train = program("""
        layers = nn.ModuleList([nn.Tanh(), nn.ReLU()])

        @torch.compile(fullgraph=True, backend="eager")
        def forward(x):
            for layer in layers[:1]:
                x = layer(x)
            return x

        print(forward(torch.ones(2)))
    """)
    assert detcheck("run", *train.command).status == 0


def test_a_region_with_a_checkpoint_buffers_draws_and_autocast_is_compared(detcheck, program):
    train = program("""
        from torch.utils.checkpoint import checkpoint
        torch.manual_seed(0)
        layers = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2))

        @torch.compile(backend="aot_eager")
        def loss_of(x):
            with torch.autocast("cpu", torch.bfloat16):
                return checkpoint(layers, x, use_reentrant=False).float().square().mean()

        update(torch.optim.SGD(layers.parameters()), loss_of(torch.randn(5, 6)))
    """)
    result = detcheck("run", "--against", "compile=off", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert not any("eager form" in line for line in result.report["coverage"]["not_seen"])
