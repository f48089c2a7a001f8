"""Programs that skip updates, or make them, by hand."""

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
