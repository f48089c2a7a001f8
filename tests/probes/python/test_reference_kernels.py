"""`detcheck.torch.reference()` in programs that detcheck does not run."""

import os
import subprocess
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
START = """
import warnings, detcheck
from detcheck.torch import reference
from torch.testing import assert_close
warnings.filterwarnings("error", "detcheck")
torch.manual_seed(0)
"""


@pytest.fixture
def passes(program):
    def run(body, *words):
        script = program(START + textwrap.dedent(body))
        paths = os.pathsep.join(str(ROOT / folder) for folder in ("build/python", "tests/corpus"))
        done = subprocess.run(
            [script.python, script.path, *map(str, words)],
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.slow
def test_a_seeded_sample_of_op_db_has_pytorchs_results_and_gradients(passes):
    passes("""
    from reference_ops import OPS, TOLERANCES, check
    warnings.simplefilter("ignore")
    chosen = random.Random(0).choices(list(TOLERANCES), [3, 1, 1, 1], k=len(OPS))
    outcomes = {name: check(name, 3, [dtype]) for name, dtype in zip(OPS, chosen)}
    assert not (faults := {name: one.raised for name, one in outcomes.items() if one.raised}), faults
    assert sum(bool(one.bits) and not one.uncovered for one in outcomes.values()) > 450
    """)


@pytest.mark.slow
def test_the_emulated_gpu_gives_the_bits_of_the_cpu(passes):
    passes(
        """
        import pathlib, reference_ops
        from detcheck._adapters.torch.kernels import engine
        class Emulated(engine.Cpu):
            def open(self, _device, _state):
                return engine.Device.gpu(0, 0, pathlib.Path(sys.argv[1]))
        warnings.simplefilter("ignore")
        names = random.Random(0).sample([name for name in reference_ops.OPS if "sampler_3d" not in name], 200)
        on_cpu = [reference_ops.check(name, 1, [torch.float32]) for name in names]
        engine.KINDS["cpu"] = Emulated()
        vars(engine._opened).clear()
        differing = [
            name for name, own in zip(names, on_cpu) if reference_ops.check(name, 1, [torch.float32]) != own
        ]
        assert not differing, differing
        """,
        ROOT / "build/detcheck-emulated-cuda.so",
    )


def test_a_block_leaves_pytorch_as_it_was(passes):
    passes("""
    def state():
        torch.manual_seed(0)
        x = torch.randn(1, 2, 5, 8, requires_grad=True)
        flags = (
            torch.backends.mkldnn.enabled,
            torch.backends.cudnn.enabled,
            torch.are_deterministic_algorithms_enabled(),
        )
        return (
            x.tolist(),
            F.dropout(x).tolist(),
            F.scaled_dot_product_attention(x, x, x).grad_fn.name(),
            flags,
        )
    before = state()
    with reference():
        inside = state()
        with reference():
            assert state() == inside
        assert state() == inside and inside[0] != before[0]
    assert state() == before
    """)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_row_does_not_depend_on_its_batch(passes, dtype):
    passes(
        """
        reference()
        dtype = getattr(torch, sys.argv[1])
        stem = nn.Sequential(
            nn.Conv1d(30, 30, 3, padding=1), nn.GroupNorm(3, 30), nn.Linear(600, 64), nn.RMSNorm(64)
        )
        model = (
            nn.Sequential(stem, nn.TransformerEncoderLayer(64, 4, batch_first=True), nn.LogSoftmax(-1))
            .eval()
            .to(dtype)
        )
        x = torch.randn(9, 30, 600, dtype=dtype)
        whole = model(x)
        assert torch.equal(model(x[4:5]), whole[4:5])
        with torch.inference_mode():
            assert torch.equal(model(x[2:7]), whole[2:7])
        """,
        dtype,
    )


def test_draws_have_their_distributions_and_follow_the_generator(passes):
    passes("""
    from torch.utils.checkpoint import checkpoint
    count, weights = 200_000, torch.tensor([0.0, 1, 0, 3, 4])
    draws = [
        lambda x: x.uniform_(-1, 3),
        lambda x: x.normal_(2, 3),
        lambda x: x.bernoulli_(0.3),
        lambda x: x.exponential_(2),
        lambda x: x.geometric_(0.2),
        lambda x: x.log_normal_(0, 0.5),
        lambda x: x.cauchy_(1, 2).atan(),
        lambda x: F.dropout(x + 1, 0.2),
        lambda x: torch.normal(x + 1, x + 2),
        lambda x: torch.bernoulli(x + 0.1),
        lambda x: F.rrelu(x - 1, training=True),
        lambda x: torch.randn_like(x),
        lambda x: nn.init.trunc_normal_(x, b=1),
        lambda x: weights.multinomial(count, True),
        lambda x: weights.expand(count, 5).multinomial(2)[:, 1],
    ]
    def moments(draw):
        x = draw(torch.zeros(count)).double()
        return torch.stack([x.mean(), x.std(), (x - x.mean()).pow(3).mean() / x.std() ** 3 / 10])
    for draw in draws:
        with reference():
            ours = moments(draw)
        assert_close(ours, moments(draw), atol=0.03, rtol=0.01)
    with reference():
        assert set(weights.multinomial(count, True).tolist()) == {1, 3, 4}
        own = lambda: torch.rand(4, generator=torch.Generator().manual_seed(5))
        assert torch.equal(own(), own()) and not torch.equal(torch.rand(4), torch.rand(4))
        x = torch.ones(99, requires_grad=True)
        y = checkpoint(lambda x: F.dropout(x).square(), x, use_reentrant=False)
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], 2 * y)
    """)


def test_every_form_of_an_optimizer_follows_pytorchs(passes):
    passes("""
    import inspect
    from torch import optim
    start, gradients = torch.randn(2, 40), torch.randn(4, 2, 40)
    def trained(kind, options):
        parameters = [nn.Parameter(row.clone()) for row in start]
        optimizer, scaler = (
            kind(parameters, lr=0.1, **options),
            torch.amp.GradScaler("cpu", enabled="fused" in options),
        )
        for step, gradient in enumerate(gradients):
            optimizer.zero_grad()
            loss = (torch.stack(parameters) * gradient).sum() * (
                torch.inf if step == 2 and "fused" in options else 1
            )
            scaler.scale(loss).backward()
            scaler.step(optimizer), scaler.update()
        return torch.stack(parameters)
    variants = [
        (optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (optim.SGD, {"momentum": 0.5, "dampening": 0.1, "maximize": True}),
        (optim.Adam, {"amsgrad": True}),
        (optim.Adagrad, {"lr_decay": 0.1}),
        (optim.RMSprop, {"centered": True}),
        *(
            (kind, {})
            for kind in (optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam, optim.Adadelta, optim.ASGD)
        ),
        (optim.Adafactor, {}),
    ]
    for kind, options in variants:
        for form in {"foreach", "fused", "weight_decay"} & set(inspect.signature(kind).parameters):
            chosen = {**options, form: True, "weight_decay": 0.1}
            with reference():
                ours = trained(kind, chosen)
            assert_close(ours, trained(kind, chosen), msg=f"{kind} {chosen}")
    """)


def test_a_mixture_of_experts_has_pytorchs_gradients(passes, torch_release):
    if torch_release < (2, 10):
        pytest.skip("it has no grouped product")
    passes("""
    shapes, ends = ((16, 8), (3, 8, 12)), torch.tensor([4, 4, 16], dtype=torch.int32)
    tokens, experts = (torch.randn(shape, requires_grad=True) for shape in shapes)
    def results(multiply):
        y = multiply()
        return y, *torch.autograd.grad(y.square().sum(), (tokens, experts))
    plain = results(lambda: torch.cat([tokens[:4] @ experts[0], tokens[4:] @ experts[2]]))
    with reference():
        assert_close(results(lambda: F.grouped_mm(tokens, experts, offs=ends)), plain, atol=1e-4, rtol=1e-5)
    """)


def test_a_mistake_gets_pytorchs_own_error(passes):
    passes("""
    x, ids = torch.ones(2, 3), torch.tensor([0, -1])
    def update_before_backward():
        weight = x.clone().requires_grad_()
        loss = weight.square().sum()
        torch._foreach_mul_([weight.detach()], 2)
        loss.backward()
    mistakes = [
        lambda: x @ x,
        lambda: x @ x.T.double(),
        lambda: x.add(x.T, alpha=2),
        lambda: x.sum(2),
        lambda: x.sum((0, 0)),
        lambda: x.index_add(0, ids, x),
        lambda: x.index_add(0, -5 * ids, x),
        lambda: x[0].add_(x, alpha=2),
        lambda: F.cross_entropy(x, ids + 7),
        lambda: F.cross_entropy(x, ids),
        lambda: x[:1].expand(2, 3).exp_(),
        lambda: F.conv1d(x[None], x[None, :1]),
        lambda: x.long().div_(2),
        lambda: torch.bernoulli(x + 1),
        lambda: F.binary_cross_entropy(x + 1, x),
        lambda: F.layer_norm(x, (2,)),
        lambda: x.softmax(3),
        lambda: F.cross_entropy(torch.ones(2, 4, 8, 8), torch.zeros(2, 4, 4).long()),
        lambda: F.cross_entropy(x, ids.abs().int()),
        lambda: F.binary_cross_entropy(x, x.long()),
        lambda: F.scaled_dot_product_attention(x, x, x, torch.ones(2, 2).long()),
        lambda: 1.0 - x.bool(),
        lambda: x[:1].expand(2, 3).uniform_(),
        lambda: torch._foreach_add_([x.clone(), x.clone()], [x, x.T], alpha=2),
        update_before_backward,
    ]
    def error_of(mistake):
        try:
            mistake()
        except Exception as error:
            return type(error), str(error)
    for at, mistake in enumerate(mistakes):
        expected = error_of(mistake)
        with reference():
            assert expected and error_of(mistake) == expected, (at, error_of(mistake), expected)
    """)


def test_corner_cases_have_pytorchs_values_and_layouts(passes):
    passes("""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    class Tagged(torch.Tensor):
        pass
    x, tenths, count = torch.randn(3, 2, 2, 4), torch.tensor([0.5, 0.7, 0.9, 1.4]), torch.tensor(70000)
    z, image, steps = torch.view_as_complex(x[..., :2]), torch.randn(1, 1, 9, 9), x.permute(1, 2, 0, 3)
    attend, mask = F.scaled_dot_product_attention, torch.randn(3, 3)
    def enlarged(image):
        return F.interpolate(image, scale_factor=2.05)
    cases = [
        lambda: (tenths // 0.7, tenths % 0.7, tenths.div(torch.tensor([0.1]), rounding_mode="trunc")),
        lambda: (tenths.half() * 1000 / count, tenths.half() / 1000 * count),
        lambda: (z.abs(), z.sgn(), z - z.flip(0)),
        lambda: (enlarged(image), torch.func.grad(lambda x: enlarged(x).square().sum())(image)),
        lambda: torch.sum(torch.full((3000,), 100.0).half(), 0, out=torch.empty(())),
        lambda: (Tagged([1.0, 2.0]), Tagged(x)),
        lambda: (attend(steps, steps, steps), attend(steps, steps, steps, mask, is_causal=True)),
        sdpa_kernel(SDPBackend.MATH)(lambda: attend(*[x.transpose(1, 2)] * 3)),
        lambda: (F.rms_norm(x.mT, (2,)), F.logsigmoid(x.mT)),
    ]
    for at, case in enumerate(cases):
        with reference():
            results = case()
        assert_close(results, case(), check_stride=True, msg=lambda text: f"{at}: {text}")
    """)


def test_compiled_code_and_function_transforms_run_on_them_too(passes):
    passes("""
    reference()
    x = torch.randn(50, 70)
    def f(x):
        return F.dropout(x.tanh() @ x.T, 0.1).logsumexp(1)
    def seeded(f):
        torch.manual_seed(1)
        return f(x)
    assert torch.equal(seeded(torch.compile(f)), seeded(f))
    slopes = torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)
    assert torch.equal(slopes, x.cos())
    """)


def test_an_op_without_a_reference_kernel_warns_once_and_still_runs(passes):
    passes("""
    x = torch.randn(4, 4)
    with reference(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [torch.linalg.inv(x), torch.linalg.inv(x)]
    assert len(caught) == 1 and "aten.linalg_inv_ex" in str(caught[0].message), caught
    assert torch.equal(results[0], torch.linalg.inv(x))
    """)


def test_a_pin_uses_them_only_where_pytorch_has_no_kernel_that_repeats(passes):
    passes("""
    x, places = torch.randn(9000), torch.randint(3, (9000,))
    torch.use_deterministic_algorithms(True)
    with detcheck.torch.pin():
        put, total = torch.zeros(3).put(places, x), x.sum()
        unpooled = F.max_unpool1d(x[None], places[None], 1)[0, :3]
    assert put.tolist() == unpooled.tolist() == [x[places == at][-1] for at in range(3)]
    assert total == x.sum()
    """)
