"""`detcheck watch` explains a spike, and a fault that is gone when the step is done again."""

import textwrap

import pytest

REGRESSION = """
    net = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(net.parameters(), lr=3e-3)
    for step in range(90):
        x = torch.randn(16, 6)
        y = x[:, :1].clone()
        if step == 60:
            {fault}
        optimizer.zero_grad()
        F.mse_loss(net(x), y).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
    """


@pytest.mark.parametrize(
    ("fault", "module", "row", "cause"),
    [
        ("x[3] *= 500", "0", 3, "input is out of range"),
        ("y[7] = 1e4", "4", 7, "its targets"),
        ("net[2].weight.data *= 100", "2", None, "weights have jumped"),
    ],
)
def test_a_spike_gets_its_first_layer_and_its_sample(watch, fault, module, row, cause):
    result = watch(REGRESSION.format(fault=fault))
    [spike] = result.report["findings"]
    assert (result.status, spike["kind"], spike["step"], spike["module"]) == (0, "spike", 60, module)
    assert (spike["row"] and spike["row"]["in_batch"]) == row
    assert cause in spike["cause"]


def test_a_step_that_is_redirected_and_logs_as_under_lightning(watch):
    result = watch("""
        import collections
        logged = collections.UserList()
        class LightningModule(nn.Module):
            log = logged.append
            def training_step(self, x):
                loss = self.net(x).square().mean() + self.skip(x).square().mean()
                self.log(loss.item())
                return loss
        model = LightningModule()
        model.net, model.skip = net, nn.Linear(6, 1)
        for step in range(30):
            x = batch()
            x[3] *= 1000 if step == 25 else 1
            model.forward = model.training_step
            loss = model(x)
            del model.forward
            update(optimizer, loss)
        print(len(logged))
        """)
    [spike] = result.report["findings"]
    assert (spike["kind"], spike["step"], spike["row"]["in_batch"]) == ("spike", 25, 3)
    assert result.stdout == "30\n"


FLIP = """
    import ctypes
    due = []
    def flip(tensor):
        if due:
            due.clear()
            ctypes.c_float.from_address(tensor.data_ptr() + 12).value = {value}
    def hook(module, inputs, result):
        {hook}
    net[1].register_forward_hook(hook)
    for step in range(50):
        if step == 40:
            due.append(True)
        update(optimizer, net(batch()).square().mean())
    """


@pytest.mark.parametrize(
    ("hook", "value", "first"),
    [
        ("flip(result)", "float('nan')", "the output of Sequential"),
        ("flip(result)", "1e6", "the output of Sequential"),
        ("result.register_hook(flip)", "float('nan')", "grad:0.weight"),
    ],
)
def test_a_step_that_is_sound_when_done_again_is_transient(watch, hook, value, first):
    result = watch("del net[2]\n" + textwrap.dedent(FLIP.format(hook=hook, value=value)))
    assert result.blamed("kind", "step", "node", "rank", "device") == [("transient", 40, first, 0, "cpu")]
    assert result.errors[0]["host"]


@pytest.mark.parametrize(
    ("forward", "doubt"),
    [
        ("noisy(x)", "does not repeat"),
        ("x * (float('nan') if own.random() == unlucky else 1)", "generator of the program's own"),
        ("x.log() if due and due.pop() else x", "another path"),
    ],
)
def test_what_merely_does_not_repeat_is_not_transient(watch, forward, doubt):
    result = watch(f"""
        own, twin, due = random.Random(0), random.Random(0), []
        unlucky = [twin.random() for _ in range(5)][-1]
        import os
        @torch.library.custom_op("test::noisy", mutates_args=())
        def noisy(x: torch.Tensor) -> torch.Tensor:
            return x + (float("nan") if due and due.pop() else int.from_bytes(os.urandom(2), "big") / 1e7)
        noisy.register_autograd(lambda context, gradient: gradient)
        class Last(nn.Module):
            def forward(self, x):
                return {forward}
        net.append(Last())
        for step in range(7):
            due[:] = [True] * (step == 4)
            update(optimizer, net(batch()).square().mean())
        """)
    assert "transient" not in [one["kind"] for one in result.errors]
    [nan] = [one for one in result.errors if one["kind"] == "nonfinite"]
    assert (nan["step"], doubt in nan["cause"]) == (4, True)
