"""Under `detcheck watch` the job comes first: its bits, its files, its output and its signals are its own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

# It has every kind of state that a replay could disturb. A sample at step 40 makes a spike.
STATEFUL = """
    import hashlib, pickle
    import numpy as np
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    own, shuffler, noise = torch.Generator().manual_seed(1), np.random.default_rng(2), random.Random(3)
    log, calls = [], 0

    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.count, self.seen, self.mean = 0, [], torch.zeros(16)
            self.register_buffer("queue", torch.zeros(70000))
            self.code = nn.Parameter(torch.zeros(16), requires_grad=False)
        def forward(self, x):
            global calls
            calls, self.count = calls + 1, self.count + 1
            self.seen.append(self.count)
            self.mean.lerp_(x.detach().mean(0).tanh(), 0.1)
            self.queue.data[self.count] = 1
            self.code.data = self.code * 0.9 + self.mean
            if self.count % 20 == 1:
                print("call", self.count)
            draws = torch.rand((), generator=own) + shuffler.random() + noise.random()
            draws = draws + random.random() + np.random.rand()
            return x + 1e-3 * (draws + self.code + calls / 100)

    net = nn.Sequential(nn.Linear(6, 16), nn.Dropout(0.1), {odd}, nn.Linear(16, 1))
    side = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(6, 4)), nn.BatchNorm1d(4))
    net[0].register_forward_hook(lambda module, inputs, result: log.append(1))
    optimizer = torch.optim.Adam([*net.parameters(), *side.parameters()], lr=3e-3)
    model = {model}
    for step in range(60):
        for part in range(2):
            x = torch.randn(16, 6)
            y = x[:, :1].clone()
            x[3] *= 1000 if (step, part) == (40, 1) else 1
            (F.mse_loss(model(x), y) + 0.01 * side(x).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
    state = [one.tolist() for own in (net, side) for one in own.state_dict().values()]
    state += [torch.rand(1).item(), random.random(), np.random.rand()]
    print(hashlib.sha256(pickle.dumps(state)).hexdigest())
    print(len(log), calls, getattr(net[2], "seen", None))
    """


@pytest.mark.parametrize(
    ("odd", "model"),
    [("Odd()", "net"), ("nn.BatchNorm1d(16, momentum=0.5), nn.ReLU()", "torch.compile(net)")],
)
def test_it_ends_on_the_same_bits_after_a_replay(detcheck, program, odd, model):
    body = STATEFUL.format(odd=odd, model=model)
    if "compile" in model:
        body = body.replace("x[3] *=", "y[3] *=").replace("log.append(1)", "None")
    script = program(body)
    plain = subprocess.run(
        script.command[1:], cwd=detcheck.folder, capture_output=True, text=True, check=True
    )
    result = detcheck("watch", *script.command)
    assert [(one["kind"], one["step"], one["row"]["in_batch"]) for one in result.report["findings"]] == [
        ("spike", 40, 3)
    ]
    assert result.stdout == plain.stdout


def test_no_activation_batch_or_model_stays_alive(detcheck, program):
    script = program("""
        import weakref
        net = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        alive = weakref.WeakSet()
        for step in range(5):
            for part in range(3):
                hidden = net[:2](torch.randn(8, 64))
                alive.add(hidden.untyped_storage())
                net[2](hidden).square().mean().backward()
                del hidden
                assert not alive
            optimizer.step()
        total, count = 0, lambda: sum(type(one) is torch.Tensor for one in gc.get_objects())
        with torch.no_grad():
            for _ in range(3000):
                total = total + net(torch.randn(8, 64)).mean()
        assert count() < 1000, count()
        update(optimizer, net(torch.randn(8, 64)).mean())
        weight = weakref.ref(net[0].weight)
        del net, optimizer, total
        gc.collect()
        assert weight() is None
        """)
    result = detcheck("watch", *script.command)
    assert result.status == 0, result.stderr


def test_stop_ends_the_job_before_the_bad_update(detcheck, small_program):
    script = small_program("""
        try:
            for step in range(9):
                update(optimizer, (model(x).square().mean() - 9 * (step == 4)).sqrt())
        finally:
            print(step, bool(model[0].weight.isfinite().all()))
        """)
    result = detcheck("watch", "--stop", *script.command)
    assert (result.status, result.stdout, result.blamed("step")) == (1, "4 True\n", [(4,)])


def test_it_survives_a_failure_of_the_probe(detcheck, small_program):
    script = small_program("""
        from detcheck._adapters.torch.watch import gauge
        for step in range(5):
            if step == 2:
                gauge.Gauge.read = None
            train()
        print("done")
        """)
    result = detcheck("watch", *script.command)
    assert (result.status, result.stdout) == (2, "done\n")
    assert "the probe failed" in result.report["inconclusive"]


def test_a_disk_that_is_full_costs_only_the_capsule(detcheck, small_program, tmp_path):
    script = small_program("""
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        for step in range(5):
            update(optimizer, (model(x).square().mean() - 9 * (step == 2)).sqrt())  # cause
        print("done")
        """)
    result = detcheck("watch", *script.command)
    assert (result.stdout, result.blamed("source", "reproducer")) == ("done\n", [(script.at("cause"), None)])
    assert not list(tmp_path.glob("detcheck-out/*"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.real_processes
def test_findings_come_as_they_are_made_and_the_job_outlives_detcheck(detcheck, small_program, tmp_path):
    script = small_program("""
        import subprocess
        for step in range(5):
            update(optimizer, (model(x).square().mean() - 9 * (step == 2)).sqrt())
        print("waiting", flush=True)
        input()
        model.apply(lambda one: getattr(one, "reset_parameters", int)())
        for step in range(500):
            update(optimizer, (model(x).square().mean() - 9 * (step == 400)).sqrt())
        subprocess.run([sys.executable, "-c", "print('child')"], check=True)
        print("done")
        """)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    (tmp_path / "tmp").mkdir()
    words, environment = (
        [detcheck.executable, "watch", "--json", "r.json"],
        os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    )
    with subprocess.Popen(words + script.command, cwd=tmp_path, text=True, env=environment, **pipes) as watch:
        assert watch.stdout.readline() == "waiting\n"
        assert [one["step"] for one in json.loads((tmp_path / "r.json").read_text())["findings"]] == [2]
        watch.kill()
        wait_for(lambda: not list(tmp_path.glob("tmp/detcheck-*")))
        output, errors = watch.communicate("\n")
    assert output == "child\ndone\n"
    assert "NaN or Inf from sqrt" in errors and "Traceback" not in errors and "Error in site" not in errors


COUNTS_SIGNALS = """
    import signal, sys, time
    came = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, frame: came.append(number))
    print("ready", flush=True)
    while not came:
        time.sleep(0.01)
    time.sleep(0.5)
    print(*came)
    """


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(detcheck, send, number):
    words = [detcheck.executable, "watch", "--", sys.executable, "-c", textwrap.dedent(COUNTS_SIGNALS)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, start_new_session=True) as watch:
        assert watch.stdout.readline() == "ready\n"
        send(watch.pid, number)
        assert watch.stdout.read() == f"{number:d}\n"
    assert watch.returncode == 2


def test_its_input_output_and_files_are_its_own(detcheck, tmp_path):
    (tmp_path / "old").write_text("old")
    result = detcheck(
        "watch", "--", "sh", "-c", "cat; echo new > old; echo $PYTHONUNBUFFERED; exit 3", input="typed\n"
    )
    assert (result.status, result.stdout) == (2, f"typed\n{os.environ.get('PYTHONUNBUFFERED', '')}\n")
    assert (tmp_path / "old").read_text() == "new\n"
    assert result.report["inconclusive"] == "the command exited with status 3"


def test_a_command_that_trains_nothing_cannot_pass(detcheck):
    assert detcheck("watch", "--", "true").report["inconclusive"] == "no training step of PyTorch was seen"


@pytest.mark.parametrize(
    "words", [[], ["model.json"], ["--", "no-such-program"], ["--capsule-size", "x", "--", "true"]]
)
def test_bad_usage(detcheck, words):
    result = detcheck("watch", *words)
    assert (result.status, result.report) == (2, None)
    assert result.stderr.startswith("detcheck: error:")
