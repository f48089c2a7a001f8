"""The cause and the advice of a NaN, of a recomputation that differs, and of the warnings before a NaN."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(("setting", "value"), [("lr", "inf"), ("weight_decay", "nan")])
@pytest.mark.parametrize("form", ["", "foreach=True", "fused=True"])
def test_an_optimizers_setting_that_is_not_finite_is_the_origin(
    detcheck, small_program, setting, value, form
):
    train = small_program(f"""
        optimizer = torch.optim.AdamW(model.parameters(), {form})
        train()
        optimizer.param_groups[0]["{setting}"] = float("{value}")
        train(), train()
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("node", "step") == [(f"optimizer.{setting}", 1)]
    assert result.report["coverage"]["skipped_updates"] == 0


@pytest.mark.parametrize(
    "mask",
    [
        "torch.tensor([0.0, NEVER])",
        "torch.tensor([[0.1, NEVER]] * 6 + [[0.2, NEVER]])",
        "torch.tensor([1.0, 0.0]).log()",
    ],
)
def test_a_mask_is_told_by_what_it_does(detcheck, small_program, mask):
    train = small_program(f"""
        NEVER = -1e999
        mask = {mask}
        logs = (model(x) + mask).log_softmax(-1)
        update(optimizer, (logs.exp() * logs).sum())  # entropy
    """)
    assert detcheck("run", *train.command).blamed("source") == [(train.at("entropy"),)]


def test_a_mask_stays_one_when_it_is_moved(detcheck, small_program):
    train = small_program("""
        mask = torch.tensor([[1.0, 0.0]]).log().clone().repeat(4, 1)
        mask = torch.cat([mask, mask]).index_select(0, torch.arange(8))[torch.arange(7)]
        mask = mask.masked_fill(mask == 0, 0.5).index_fill(1, torch.tensor([0]), 0.1)
        logs = torch.baddbmm(mask, model(x)[None], torch.eye(2)[None]).log_softmax(-1)
        update(optimizer, (logs.exp() * logs).sum())  # entropy
    """)
    assert detcheck("run", *train.command).blamed("source") == [(train.at("entropy"),)]


def test_data_is_no_mask_for_spelling_inf(detcheck, small_program):
    train = small_program("""
        x = torch.tensor([[0.5, 2.0, float("-inf")]])  # data
        update(optimizer, model[0](x).log_softmax(-1).sum())
    """)
    assert detcheck("run", *train.command).blamed("source") == [(train.at("data"),)]


@pytest.mark.parametrize(
    ("value", "origin"), [("logged", "root"), ('float("nan")', "made"), ("torch.nan", "made")]
)
def test_a_literal_nan_is_not_an_earlier_one_that_comes_back(detcheck, small_program, value, origin):
    train = small_program(f"""
        train()
        logged = torch.tensor(-1.0).sqrt().item()  # root
        weight = torch.tensor({value})  # made
        update(optimizer, model(x).sum() * weight)
    """)
    findings = detcheck("run", *train.command).report["findings"]
    assert [one["source"] for one in findings if one["severity"] == "error"] == [train.at(origin)]


def test_a_run_that_diverged_first_says_so_first(detcheck, small_program):
    train = small_program("""
        model[1] = nn.Identity()
        optimizer.param_groups[0]["lr"] = 3.0
        for step in range(30):
            train()
    """)
    (error,) = detcheck("run", *train.command).errors
    assert (
        error["cause"].startswith("training diverged first: the loss grew")
        and "learning rate" in error["fix"]["advice"]
    )


def test_weights_that_grow_under_a_bounded_loss_are_a_divergence_too(detcheck, small_program):
    train = small_program("""
        for step in range(60):
            train()
            model[0].weight.data *= 10
    """)
    (error,) = detcheck("run", *train.command).errors
    assert "the largest weight grew" in error["cause"]


def test_reloading_a_bad_checkpoint_is_no_second_cause(detcheck, program):
    train = program("""
        torch.save({"w": torch.tensor([1.0, -1.0]).sqrt()}, "w.pt")  # root
        print(torch.load("w.pt")["w"].sum())
    """)
    assert detcheck("run", *train.command).blamed("source") == [(train.at("root"),)]


@pytest.mark.parametrize(
    ("term", "says", "never"),
    [
        ("(h - 9.5).sqrt()", "is negative", "small number"),
        ("(h * 0).sqrt()", "small number", "negative"),
        ("(h + 200).exp()", "clamp", "where"),
        ("torch.where(h > 500, (h + 200).exp(), h)", "where", "negative"),
        ("h[:0]", "nothing is selected", "domain"),
        ("h * float('nan')", "the number that this op is given", "domain"),
    ],
)
def test_advice_follows_the_operands(detcheck, small_program, term, says, never):
    train = small_program(f"h = model(x)\nupdate(optimizer, ({term}).mean())")
    result = detcheck("run", *train.command)
    (error,) = result.errors
    assert says in error["fix"]["advice"] and never not in error["fix"]["advice"]
    assert f"  line    update(optimizer, ({term}).mean())\n" in result.stdout


def test_one_run_for_nans_writes_a_reproducer(detcheck, small_program, tmp_path):
    train = small_program("update(optimizer, model(x).masked_fill(x[:, :2] > 9, -torch.inf).log().mean())")
    result = detcheck("run", "--only", "nonfinite", *train.command)
    shown = subprocess.run(
        [sys.executable, result.errors[0]["reproducer"]], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.report["coverage"]["runs"], shown.returncode) == (1, 1)
    assert shown.stdout.startswith("log at train.py")


CHECKPOINTED = """
    from torch.utils.checkpoint import checkpoint
    layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 3))
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)
    random.seed(0)
    def block(h):
        return layers(h) * ({factor})  # block
    for step in range(2):
        h = checkpoint(layers, x.clone().requires_grad_(), use_reentrant={reentrant})  # layers
        update(optimizer, checkpoint(block, h, use_reentrant={reentrant}, {options}).square().mean())
"""


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    ("factor", "options", "ops"),
    [("h", "", []), ("h", "preserve_rng_state=False", ["bernoulli"]), ("h * random.random()", "", ["mul"])],
)
def test_a_recomputation_that_differs_is_a_mismatch(detcheck, small_program, reentrant, factor, options, ops):
    train = small_program(CHECKPOINTED.format(factor=factor, options=options, reentrant=reentrant))
    findings = detcheck("run", *train.command).report["findings"]
    assert [(one["kind"], one["op"], one["phase"], one["source"]) for one in findings] == [
        ("mismatch", op, "forward", train.at("block")) for op in ops
    ]
    recorded = detcheck("record", "--probe", "ops", "--trace", "one.trace", *train.command)
    assert recorded.blamed("kind", "op") == [("mismatch", op) for op in ops]
    assert detcheck("report", "one.trace").blamed("kind", "op") == [("mismatch", op) for op in ops]


@pytest.mark.parametrize(("noise", "count"), [("1.0", 0), ("tf.random.uniform([2])", 1)])
def test_a_recomputation_in_tensorflow(detcheck, tf_program, noise, count):
    train = tf_program(f"""
        tf.random.set_seed(0)
        w, optimizer = tf.Variable(normal(3, 2)), keras.optimizers.SGD()
        @tf.recompute_grad
        def block(x):
            return tf.tanh(x @ w) * {noise}  # block
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(block(tf.constant(normal(4, 3))))
        optimizer.apply([tape.gradient(loss, w)], [w])
    """)
    assert (
        detcheck("run", *train.command).blamed("kind", "source") == [("mismatch", train.at("block"))] * count
    )


@pytest.mark.parametrize(
    ("term", "kinds"),
    [
        ("(h.half() + 40000).float() * 1e-5", ["near_overflow"]),
        ("h + (h.detach() + 1000).to(torch.float8_e4m3fn).float().nan_to_num()", ["near_overflow"]),
        ("h.half().float() * 1e-9", ["underflow"]),
        ("(h.half().masked_fill(h > 0, -6e4) + 20).float() * 0.1", []),
        ("h + (h.detach() / h.detach().abs().max() * 448).to(torch.float8_e4m3fn).float()", []),
    ],
)
def test_narrow_types_near_their_limits_get_a_warning(detcheck, small_program, torch_release, term, kinds):
    if "nan_to_num" in term and torch_release < (2, 13):
        pytest.skip("the cast gives NaN, which the program masks")
    train = small_program(f"""
        for step in range(3):
            h = model(x)
            update(optimizer, ({term}).mean())  # term
    """)
    findings = detcheck("run", *train.command).report["findings"]
    assert [(one["kind"], one["source"]) for one in findings] == [(kind, train.at("term")) for kind in kinds]


def test_float16_near_its_limit_gets_a_warning_in_tensorflow(detcheck, tf_program):
    train = tf_program("print(tf.cast(tf.constant([1.0, 2.0]), tf.float16) * 25000)  # product")
    findings = detcheck("run", *train.command).report["findings"]
    assert [(one["kind"], one["source"]) for one in findings] == [("near_overflow", train.at("product"))]


@pytest.mark.parametrize(("rate", "stalled"), [(1e-3, [["gain"]]), (0.0, []), (0.05, [])])
def test_a_parameter_whose_updates_round_away_is_named(detcheck, small_program, rate, stalled):
    train = small_program(f"""
        model.gain = nn.Parameter(torch.ones(2, dtype=torch.bfloat16))
        groups = [{{"params": model[0].parameters()}}, {{"params": [model.gain], "lr": {rate}}}]
        optimizer = torch.optim.Adam(groups)
        for step in range(10):
            update(optimizer, (model(x) * model.gain).square().mean())
    """)
    assert [one["tensors"] for one in detcheck("run", *train.command).findings("warning")] == stalled


def test_generated_code_is_not_the_users_and_ids_stay_the_same(detcheck, small_program):
    train = small_program("""
        import runpy, tempfile
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            file.write("def root(h): return h.sqrt()")
            file.flush()
            root = runpy.run_path(file.name)["root"]
        update(optimizer, root(torch.fx.symbolic_trace(model)(x)).mean())  # call
    """)
    first, second = (detcheck("run", *train.command).blamed("source", "id") for _ in range(2))
    assert first == second and first[0][0] == train.at("call")


@pytest.mark.parametrize(("values", "warnings"), [("(x > 0).float()", 0), ("x", 1)])
def test_a_sum_that_is_exact_gets_no_warning_of_a_gpus_order(detcheck, small_program, values, warnings):
    train = small_program(f"update(optimizer, model(x).mean() * {values}.flatten().cumsum(0).sum())")
    assert len(detcheck("run", *train.command).findings("warning")) == warnings
