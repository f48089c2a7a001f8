"""Optimizers, loss scaling, accumulation, clipping and precision, against PyTorch."""

import numpy as np
import pytest
import torch
from graphs import node, trained
from safetensors.numpy import load_file, save_file

STEPS = 12
RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=(STEPS, 6, 4)).astype(np.float32)
WEIGHTS = {"w": RANDOM.normal(size=(4, 3)).astype(np.float32), "b": np.float32([0.5, -1, 0.25])}
FORWARD = [node("product", "MatMul", "x", "w"), node("y", "Add", "product", "b"), node("z", "Mul", "y", "y")]


def model(x=X, **keys):
    parameters = {name: values.tolist() for name, values in WEIGHTS.items()}
    inputs = {"x": {"values": x.reshape(-1, 4).tolist(), "batch": 6}}
    return trained(FORWARD, **{"steps": STEPS, "inputs": inputs, "parameters": parameters, **keys})


def saved(detcheck, document, *options):
    result = detcheck("record", document, "--kernels", "reference", "--save", "end.safetensors", *options)
    assert result.status == 0, result.stdout + result.stderr
    return load_file(detcheck.folder / "end.safetensors")


def torch_weights(dtype=torch.float32):
    return {name: torch.tensor(values, dtype=dtype, requires_grad=True) for name, values in WEIGHTS.items()}


def torch_loss(weights, x, narrow=None):
    x, w = torch.tensor(x, dtype=weights["w"].dtype), weights["w"]
    product = (x.to(narrow) @ w.to(narrow)).float() if narrow else x @ w
    return (product + weights["b"]).square().mean()


def assert_same(ours, theirs, tolerance=2e-5):
    for name, values in theirs.items():
        assert not np.allclose(ours[name], WEIGHTS[name], atol=1e-3)
        np.testing.assert_allclose(ours[name], values.detach().numpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "dampening": 0.3, "maximize": True}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("AdamW", {"betas": [0.8, 0.9]}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "eps": 0.01, "momentum": 0.7, "centered": True, "weight_decay": 0.1}),
        ("Adagrad", {}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ],
)
def test_optimizers(detcheck, kind, arguments):
    weights = torch_weights()
    optimizer = getattr(torch.optim, kind)(weights.values(), **arguments)
    for x in X:
        optimizer.zero_grad()
        torch_loss(weights, x).backward()
        optimizer.step()
    assert_same(saved(detcheck, model(optimizer={"type": kind, **arguments})), weights)


def test_lamb_follows_its_paper(detcheck):
    rate, (beta1, beta2), eps, decay = 0.02, (0.9, 0.999), 1e-6, 0.01
    weights = torch_weights(torch.float64)
    moments = dict.fromkeys(weights, (0, 0))
    for t, x in enumerate(X, start=1):
        gradients = torch.autograd.grad(torch_loss(weights, x), list(weights.values()))
        for (name, w), g in zip(weights.items(), gradients, strict=True):
            m, v = moments[name]
            m, v = moments[name] = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
            direction = m / (1 - beta1**t) / ((v / (1 - beta2**t)).sqrt() + eps) + decay * w.data
            w.data -= rate * w.data.norm() / direction.norm() * direction
    document = model(optimizer={"type": "LAMB", "lr": rate}, precision="float64")
    assert_same(saved(detcheck, document), weights, 1e-9)


def test_lamb_moves_weights_that_start_at_zero(detcheck):
    document = model(optimizer={"type": "LAMB", "lr": 0.02}, steps=1)
    document["parameters"]["b"] = [0, 0, 0]
    np.testing.assert_allclose(abs(saved(detcheck, document)["b"]), 0.02, rtol=1e-3)


@pytest.mark.parametrize(("accumulate", "clip_norm"), [(1, None), (3, None), (1, 0.5), (2, 0.5)])
def test_a_dynamic_scale_follows_grad_scaler(detcheck, accumulate, clip_norm):
    x = X.copy()
    x[7] *= 40
    weights = torch_weights()
    optimizer = torch.optim.Adam(weights.values(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=4096, growth_interval=2)
    for step, batch in enumerate(x):
        scaler.scale(torch_loss(weights, batch, torch.float16) / accumulate).backward()
        if (step + 1) % accumulate:
            continue
        scaler.unscale_(optimizer)
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(weights.values(), clip_norm)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    updates = optimizer.state[weights["w"]]["step"].item()
    assert 0 < updates < STEPS // accumulate

    keys = {"precision": "mixed_float16", "accumulate": accumulate, "clip_norm": clip_norm}
    scale = {"initial": 4096, "growth_interval": 2}
    ours = saved(detcheck, model(x, optimizer={"type": "Adam", "lr": 0.01}, loss_scale=scale, **keys))
    assert (ours["optimizer.step"], ours["optimizer.loss_scale"]) == (updates, scaler.get_scale())
    assert_same(ours, weights, 3e-4)


def test_a_static_scale_that_is_a_power_of_two_changes_no_bit_in_float32(detcheck):
    plain, scaled = (saved(detcheck, model(loss_scale=scale)) for scale in (1, 1024))
    assert plain["w"].tobytes() == scaled["w"].tobytes()


@pytest.mark.parametrize(("precision", "narrow"), [("float16", torch.float16), ("bfloat16", torch.bfloat16)])
def test_mixed_precision_rounds_products_and_their_gradients(detcheck, precision, narrow):
    weights = torch_weights()
    torch_loss(weights, X[0], narrow).backward()
    keys = {"steps": 1, "optimizer": {"type": "SGD", "lr": 1}}
    ours = saved(detcheck, model(precision=f"mixed_{precision}", **keys))
    assert_same(ours, {name: w - w.grad for name, w in weights.items()}, 1e-6)
    assert not np.allclose(ours["w"], saved(detcheck, model(**keys))["w"], rtol=0, atol=1e-5)


def test_a_node_keeps_its_own_precision(detcheck):
    pinned = saved(detcheck, model(precision="mixed_float16"), "--set", "forward.product.precision=float32")
    assert pinned["w"].tobytes() == saved(detcheck, model())["w"].tobytes()


@pytest.mark.parametrize("kind", ["RMSprop", "Adagrad", "LAMB"])
def test_all_of_it_gives_the_same_bits_on_the_emulator(detcheck, kind):
    keys = {"precision": "mixed_float16", "loss_scale": "dynamic", "accumulate": 2, "clip_norm": 1}
    document = model(optimizer={"type": kind}, **keys)
    result = detcheck("run", document, "--kernels", "reference", "--against", "device=emulated-cuda")
    first, second = result.report["runs"][:2]
    assert (result.status, second["device"]) == (0, "emulated-cuda")
    assert first["fingerprint"] == second["fingerprint"]


HALF_WAY = {"step": 5, "checkpoint": "half.safetensors"}


def test_start_goes_on_where_a_saved_run_ended(detcheck):
    keys = {"optimizer": {"type": "Adam", "lr": 0.01}, "accumulate": 2, "loss_scale": "dynamic"}
    whole = saved(detcheck, model(**keys))
    save_file(saved(detcheck, model(steps=5, **keys)), detcheck.folder / "half.safetensors")
    resumed = saved(detcheck, model(steps=STEPS - 5, start=HALF_WAY, **keys))
    assert {k: v.tobytes() for k, v in resumed.items()} == {k: v.tobytes() for k, v in whole.items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("b"), "lacks `b`"),
        (lambda tensors: tensors.update(extra=np.zeros(1)), "holds `extra`"),
        (lambda tensors: tensors.update(b=np.zeros(2, np.float32)), "`b` is float32 [2]"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(detcheck, change, message):
    tensors = saved(detcheck, model())
    change(tensors)
    save_file(tensors, detcheck.folder / "half.safetensors")
    result = detcheck("run", model(start=HALF_WAY))
    assert result.status == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    "keys",
    [{"precision": "half"}, {"loss_scale": 0}, {"loss_scale": "auto"}, {"accumulate": 0}, {"clip_norm": -1}],
    ids=str,
)
def test_bad_settings_are_refused(detcheck, keys):
    result = detcheck("run", model(**keys))
    assert result.status == 2
    assert next(iter(keys)) in result.stderr
