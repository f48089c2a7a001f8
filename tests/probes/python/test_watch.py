"""`detcheck watch` explains a NaN in the run that had it."""

import subprocess

import pytest


def brief(result):
    return [
        (one["severity"], one["kind"], one["source"], one["step"], one["row"] and one["row"]["in_batch"])
        for one in result.report["findings"]
    ]


LOOPS = {
    "plain": """
        for step in range(9):
            update(optimizer, net(batch(step == 4)).square().mean())
        """,
    "accumulation and clipping": """
        for step in range(9):
            for part in range(3):
                (net(batch((step, part) == (4, 1))).square().mean() / 3).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            net.zero_grad()
        """,
    "autocast": """
        for step in range(9):
            with torch.autocast("cpu", torch.bfloat16):
                loss = net(batch(step == 4)).square().mean()
            update(optimizer, loss)
        """,
    "checkpointing": """
        from torch.utils.checkpoint import checkpoint
        for step in range(9):
            update(optimizer, checkpoint(net, batch(step == 4), use_reentrant=False).square().mean())
        """,
    "reentrant checkpointing": """
        from torch.utils.checkpoint import checkpoint
        for step in range(9):
            hidden = net[0](batch(step == 4))
            update(optimizer, checkpoint(net[1:], hidden, use_reentrant=True).square().mean())
        """,
    "compiled model": """
        fast = torch.compile(net, backend="aot_eager")
        for step in range(9):
            update(optimizer, fast(batch(step == 4)).square().mean())
        """,
    "compiled step": """
        @torch.compile(backend="aot_eager")
        def train(x):
            net(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        for step in range(9):
            train(batch(step == 4))
        """,
    "closure": """
        for step in range(9):
            x = batch(step == 4)
            def closure():
                loss = net(x).square().mean()
                optimizer.zero_grad()
                loss.backward()
                return loss
            optimizer.step(closure)
        """,
    "loader": """
        rows = torch.cat([batch(step == 4) for step in range(9)])
        for x in torch.utils.data.DataLoader(rows, 8, num_workers=1):
            update(optimizer, net.forward(x).square().mean())
        """,
    "one input buffer": """
        x = torch.zeros(8, 6)
        for step in range(9):
            for part in range(2):
                x.numpy()[:] = batch((step, part) == (4, 0)).numpy()
                net(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    "own function": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * x
            @staticmethod
            def backward(context, gradient):
                return 2 * context.saved_tensors[0] * gradient
        for step in range(9):
            update(optimizer, Square.apply(net(batch(step == 4))).mean())
        """,
    "features from a hook": """
        features = {}
        net[1].register_forward_hook(lambda module, inputs, result: features.update(unit=result))
        for step in range(9):
            net(batch(step == 4))
            update(optimizer, features["unit"][:, 0].square().mean())
        """,
    "records in and out": """
        import dataclasses, types
        @dataclasses.dataclass
        class Batch:
            x: torch.Tensor
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = net
            def forward(self, *, given):
                return {"policy": torch.distributions.Normal(self.net(given.x), 1.0, validate_args=False)}
        model = Model()
        for step in range(9):
            update(optimizer, -model(given=Batch(batch(step == 4)))["policy"].log_prob(torch.ones(2)).mean())
        """,
    "by hand": """
        del optimizer
        for step in range(9):
            net(batch(step == 4)).square().mean().backward()
            with torch.no_grad():
                for parameter in net.parameters():
                    parameter -= 0.01 * parameter.grad
                    parameter.grad = None
        """,
    "default device": """
        torch.set_default_device("cpu")
        for step in range(9):
            with torch.device("cpu"):
                update(optimizer, net(batch(step == 4)).square().mean())
        """,
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_nan_gets_its_line_its_step_and_its_sample_once(watch, loop):
    result = watch(LOOPS[loop])
    [(severity, kind, source, step, row)] = brief(result)
    assert (result.status, severity, kind, source, step) == (
        1,
        "error",
        "nonfinite",
        result.script.at("cause"),
        4,
    )
    assert row == 5 or loop in ("compiled step", "reentrant checkpointing")
    assert result.report["runs"][0]["steps"] == 9
    assert result.stdout == ""


def test_the_first_of_two_optimizers_speaks_for_both(watch):
    result = watch("""
        optimizer, second = (torch.optim.SGD(part.parameters(), lr=0.01) for part in (net[3], net[0]))
        for step in range(6):
            hidden = net[0](batch(step == 2))
            loss = net[3](hidden).square().mean() + hidden.square().sum(1).sqrt().mean()  # root
            net.zero_grad()
            loss.backward()
            optimizer.step()
            second.step()
        """)
    assert brief(result) == [("error", "nonfinite", result.script.at("root"), 4, 5)]


def test_a_generator_s_graph_outlasts_the_discriminator_s_update(watch):
    result = watch("""
        critic = nn.Linear(2, 1)
        critics = torch.optim.SGD(critic.parameters(), lr=0.01)
        make = nn.Linear(6, 2, bias=False)
        optimizer = torch.optim.SGD(make.parameters(), lr=0.01)
        for step in range(6):
            fake = make(batch(step == 3))
            update(critics, critic(fake.detach()).mean())
            update(optimizer, fake.square().sum(1).sqrt().mean() - critic(fake).mean())  # root
        """)
    assert brief(result) == [("error", "nonfinite", result.script.at("root"), 7, 5)]


def test_a_module_s_own_counter_is_wound_back(watch):
    result = watch("""
        class Annealed(nn.Module):
            left = 5
            def forward(self, x):
                self.left -= 1
                return x / self.left  # annealed
        net.append(Annealed())
        for step in range(7):
            update(optimizer, net(batch()).square().mean())
        """)
    assert brief(result) == [("error", "nonfinite", result.script.at("annealed"), 4, None)]


def test_a_nan_that_is_born_in_the_update(watch):
    result = watch("""
        for step in range(9):
            optimizer.param_groups[0]["lr"] = float("nan") if step == 8 else 0.01
            update(optimizer, net(batch()).square().mean())
        """)
    assert result.blamed("node", "source", "step") == [("optimizer.lr", result.script.at("optimizer"), 8)]


def test_a_nan_that_is_left_in_a_buffer(watch):
    result = watch("""
        class Statistics(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("spread", torch.zeros(()))
                self.register_buffer("unset", torch.full((2,), float("nan")))
                self.register_buffer("mask", torch.full((2,), -float("inf")))
            def forward(self, x):
                self.spread.lerp_(x.detach().std(0).mean(), 0.1)  # spread
                return x
        net.append(Statistics())
        for step in range(9):
            update(optimizer, net(batch(rows=1 if step == 4 else 8)).square().mean())
        """)
    assert result.blamed("source", "step", "tensors") == [(result.script.at("spread"), 4, ["4.spread"])]


def test_an_average_of_the_weights_that_turns_to_nan(watch):
    result = watch("""
        average = [torch.zeros_like(one) for one in net.parameters()]
        for step in range(5):
            update(optimizer, net(batch()).square().mean())
            for own, parameter in zip(average, net.parameters()):
                own += (parameter.detach() - own) / step  # average
        """)
    assert result.blamed("source") == [(result.script.at("average"),)]


def test_a_program_that_stops_at_a_nan_loss(watch):
    result = watch("""
        for step in range(9):
            loss = net(batch(step == 4)).square().mean()
            if loss.isnan():
                sys.exit("the loss is NaN")
            update(optimizer, loss)
        """)
    assert (result.status, brief(result)) == (1, [("error", "nonfinite", result.script.at("cause"), 4, 5)])


def test_a_batch_that_the_program_drops_is_a_warning(watch):
    result = watch("""
        for step in range(9):
            loss = net(batch(step == 4)).square().mean()
            loss.backward()
            if loss.isfinite():
                optimizer.step()
            optimizer.zero_grad()
        """)
    assert (result.status, brief(result)) == (0, [("warning", "nonfinite", result.script.at("cause"), 4, 5)])


SCALED = """
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=3)
    for step in range(60):
        with torch.autocast("cpu", torch.float16):
            loss = net(batch({bad})).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    """


@pytest.mark.parametrize(
    ("bad", "severity"), [("False", None), ("step == 30", "warning"), ("step >= 30", "error")]
)
def test_a_loss_scaler_excuses_only_overflow(watch, bad, severity):
    result = watch(SCALED.format(bad=bad))
    assert brief(result) == ([(severity, "nonfinite", result.script.at("cause"), 30, 5)] if severity else [])
    assert result.report["coverage"]["skipped_updates"] > 0


def test_a_validation_loss_that_is_nan_is_a_warning(watch):
    result = watch("""
        for step in range(9):
            update(optimizer, net(batch()).square().mean())
            with torch.inference_mode():
                print(f"{net(batch(step >= 4)).mean():.3f}")
        """)
    assert (result.status, brief(result)) == (
        0,
        [("warning", "nonfinite", result.script.at("cause"), 5, None)],
    )


def test_a_second_fault_after_a_checkpoint_was_loaded(watch):
    result = watch("""
        import copy
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        saved = copy.deepcopy(net.state_dict())
        for step in range(20):
            if step == 8:
                net.load_state_dict(saved)
            update(optimizer, (net(batch(step == 4)).square().mean() - 9 * (step == 15)).sqrt())  # root
        """)
    assert result.blamed("step", "source") == [(4, result.script.at("cause")), (15, result.script.at("root"))]


def test_the_number_of_replays_is_bounded(watch):
    result = watch("""
        for step in range(200):
            loss = net(batch(step % 2)).square().mean()
            loss.backward()
            if loss.isfinite():
                optimizer.step()
            optimizer.zero_grad()
        update(optimizer, (-net(batch()).square().mean()).sqrt())  # root
        """)
    assert result.report["coverage"]["replays"] < 30
    assert [one["source"] for one in result.report["findings"]] == list(
        map(result.script.at, ("root", "cause"))
    )


def test_the_capsule_shows_the_fault_without_the_program(watch, real_python, tmp_path):
    result = watch(LOOPS["accumulation and clipping"], "--out", "kept")
    script = result.errors[0]["reproducer"]
    assert script == "kept/step-4/step.py"
    result.script.path.write_text("")
    done = subprocess.run([real_python, tmp_path / script], capture_output=True, text=True, cwd="/")
    assert done.returncode == 1, done.stderr
    assert f"the first NaN is made by div, forward, at {result.errors[0]['source']}" in done.stdout
    look = "import torch; c = torch.load('capsule.pt'); "
    look += "print(sorted(c['weights']), len(c['batch']), len(c['generators']))"
    shown = subprocess.check_output([real_python, "-c", look], cwd=tmp_path / "kept/step-4", text=True)
    assert shown == "['0.weight', '3.bias', '3.weight'] 3 3\n"


def test_a_capsule_keeps_to_its_size_and_replaces_nothing(watch, tmp_path):
    (tmp_path / "detcheck-out/step-4").mkdir(parents=True)
    result = watch(LOOPS["plain"], "--capsule-size", "300")
    assert result.errors[0]["reproducer"] is None
    assert "only the batch" in result.errors[0]["note"]
    assert sorted(str(one.relative_to(tmp_path)) for one in tmp_path.glob("detcheck-out/*/*")) == [
        "detcheck-out/step-4-2/capsule.pt"
    ]


@pytest.mark.real_processes
def test_a_block_is_watched_from_inside(detcheck, unit_program, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(detcheck.executable.parent / "python"))
    body = """
        import detcheck
        update(optimizer, net(batch()).square().mean())
        for stop in (True, False):
            try:
                with detcheck.watch(stop=stop) as report:
                    for step in range(9):
                        update(optimizer, net(batch(step == 4)).square().mean())
            except detcheck.CheckFailed:
                print(step, report["findings"][0]["source"], bool(net[0].weight.isfinite().all()))
        """
    script = unit_program(body)
    done = subprocess.run(script.command[1:], cwd=detcheck.folder, capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"4 {script.at('cause')} True", f"8 {script.at('cause')} False"], (
        done.stderr
    )


def test_the_trainer_of_transformers(detcheck, program):
    script = program("""
        import transformers
        transformers.set_seed(0)
        sizes = dict(n_embd=16, n_layer=2, n_head=2, vocab_size=20, bos_token_id=0, eos_token_id=0)
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
        model.gradient_checkpointing_enable()
        def fade(module, inputs, result):
            return result * torch.tensor(2.5 - trainer.state.global_step).sqrt()  # cause
        model.transformer.h[1].mlp.register_forward_hook(fade)
        rows = [{"input_ids": row, "labels": row} for row in torch.randint(20, (64, 8))]
        settings = transformers.TrainingArguments(
            "out", max_steps=6, gradient_accumulation_steps=2, save_strategy="no", use_cpu=True
        )
        trainer = transformers.Trainer(model, settings, train_dataset=rows)
        trainer.train()
        """)
    result = detcheck("watch", *script.command)
    assert result.blamed("source", "step", "module") == [(script.at("cause"), 3, "transformer.h.1.mlp")]


def test_tensorflow_is_refused_and_runs_on(detcheck, tf_program):
    script = tf_program("""
        w = tf.Variable(1.0)
        with tf.GradientTape() as tape:
            loss = w * w
        print(float(tape.gradient(loss, w)))
        """)
    result = detcheck("watch", *script.command)
    assert (result.status, result.stdout) == (2, "2.0\n")
    assert "is for PyTorch" in result.report["inconclusive"]
