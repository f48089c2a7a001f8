"""Programs that skip updates, or make them, by hand."""

import pytest

ACCUMULATOR = """
    torch.manual_seed(0)
    model = nn.Linear(4, 1, bias=False)
    model.register_buffer("total", torch.zeros(1, 4))

    class Gated(torch.optim.SGD):
        def step(self):
            if model.total.isfinite().all():
                super().step()

    optimizer = (Gated if "--inside" in sys.argv else torch.optim.SGD)(model.parameters(), lr=0.01)
    for step in range(12):
        with torch.autocast("cpu", dtype=torch.float16):
            guess = model(torch.rand(8, 4) + 0.5)
        model.zero_grad()
        (1024 * (guess.float() - (9000 if step == 3 else 1)).square().mean()).backward()
        model.total.add_(model.weight.grad.div_(1024))
        if "--inside" in sys.argv or model.total.isfinite().all():
            optimizer.step()
        model.total.add_(-model.total)  # clear
"""


def test_an_accumulator_that_keeps_an_overflow_which_the_program_skipped(detcheck, program):
    train = program(ACCUMULATOR)
    for way in ([], ["--inside"]):
        result = detcheck("run", "--only", "nonfinite", *train.command, *way)
        assert result.blamed("source") == [(train.at("clear"),)]
        assert result.errors[0]["tensors"] == ["Linear.total"]


def test_a_batch_that_is_dropped_after_its_backward_pass_is_a_warning(detcheck, program):
    train = program("""
        torch.manual_seed(0)
        model = nn.Linear(4, 1)
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(6):
            optimizer.zero_grad()
            model(torch.ones(4) * torch.tensor(-1.0 if step in (2, 5) else 1.0).sqrt()).sum().backward()
            if nn.utils.clip_grad_norm_(model.parameters(), 1).isfinite():
                optimizer.step()
    """)
    result = detcheck("run", *train.command)
    assert (result.status, [warning["op"] for warning in result.findings("warning")]) == (0, ["sqrt"])


def test_state_that_is_spoilt_after_the_last_update(detcheck, program):
    train = program("""
        def main():
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(3):
                update(optimizer, model(torch.randn(8, 4)).exp().mean())
            model(torch.randn(8, 4).log())  # validate
        main()
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("source", "op") == [(train.at("validate"), "log")]
    assert "1.running_mean" in result.errors[0]["tensors"]


def test_bare_tensors_that_are_trained_by_hand(detcheck, program):
    train = program("""
        w = torch.zeros(3, requires_grad=True)
        loss = w.square().sum().sqrt()  # root
        if "--grad" in sys.argv:
            (gradient,) = torch.autograd.grad(loss, [w])
        else:
            loss.backward()
            gradient = w.grad
        with torch.no_grad():
            w -= gradient
    """)
    for way in ([], ["--grad"]):
        result = detcheck("run", "--only", "nonfinite", *train.command, *way)
        assert result.blamed("source", "phase") == [(train.at("root"), "backward")]


SCALED = """
    torch.manual_seed(0)
    models = [nn.Linear(4, 1), nn.Linear(4, 1)]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.01) for model in models]
    scaler = torch.amp.GradScaler("cpu", init_scale=float(sys.argv[1]))
    for step in range(4):
        for model, optimizer in zip(models, optimizers):
            weight = 0.0 if model is models[1] and str(step) in sys.argv[2] else 1e4
            loss = (model(torch.ones(4)).square() * weight).sqrt().sum()  # root
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
        scaler.update()
"""


@pytest.mark.parametrize(
    ("scale", "bad_steps", "verdict", "severities"),
    [(2, "1", "pass", ["warning"]), (2, "23", "fail", ["error"]), (3e38, "", "inconclusive", [])],
)
def test_a_loss_scaler_excuses_only_overflow(detcheck, program, scale, bad_steps, verdict, severities):
    train = program(SCALED)
    report = detcheck("run", "--only", "nonfinite", *train.command, scale, bad_steps).report
    found = [(one["severity"], one["source"]) for one in report["findings"] if one["kind"] == "nonfinite"]
    assert (report["verdict"], found) == (verdict, [(severity, train.at("root")) for severity in severities])
    assert ("every update was skipped" in (report["inconclusive"] or "")) == (verdict == "inconclusive")


@pytest.mark.parametrize("window", [4, 16])
def test_a_nan_that_waits_in_an_unfinished_accumulation(detcheck, program, window):
    train = program(f"""
        torch.manual_seed(0)
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(6):
            (model(torch.ones(4)).square() * (step != 4)).sqrt().sum().backward()  # root
            if step % {window} == {window} - 1:
                optimizer.step()
                optimizer.zero_grad()
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op", "phase") == [(train.at("root"), "sqrt", "backward")]


def test_a_nan_that_is_cast_to_a_small_integer(detcheck, program):
    train = program("""
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        buckets = torch.tensor([0.0, 9.0]).log().long().clamp(min=0)
        pixels = torch.tensor([-1.0, 4.0]).sqrt()  # root
        update(optimizer, model(pixels.to(torch.uint8).float() + buckets).sum())
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert [(one["severity"], one["source"]) for one in result.report["findings"]] == [
        ("error", train.at("root"))
    ]
