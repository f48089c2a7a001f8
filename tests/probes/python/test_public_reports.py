"""Faults that people have reported in public, each rebuilt in a few lines."""

import textwrap

import pytest


def lines_of(finding):
    return [finding["source"], *(link["source"] for link in finding["chain"])]


def nonfinite_at(detcheck, train):
    """The advice for the only error, which is at the line marked `fault` and goes with the fix."""
    result = detcheck("run", *train.command)
    assert result.blamed("kind", "source") == [("nonfinite", train.at("fault"))]
    fixed = detcheck("run", *train.command, "fixed")
    assert (fixed.status, fixed.report["findings"]) == (0, [])
    return result.errors[0]["fix"]["advice"]


def resume(detcheck, train, *words):
    resumed = " ".join([str(train.python), train.path.name, "resumed", *words])
    return detcheck("resume", "--resumed", resumed, *train.command, *words)


# https://github.com/DLR-RM/stable-baselines3/issues/325
def test_the_spread_of_a_last_batch_of_one(detcheck, small_program):
    train = small_program("""
        for rows, gains in zip(x.split(3), torch.randn(7).split(3)):
            if len(gains) > 1 or "fixed" not in sys.argv:
                spread = gains.std()  # fault
                gains = (gains - gains.mean()) / (spread + 1e-8)
            update(optimizer, -(model(rows).log_softmax(1)[:, 0] * gains).mean())
    """)
    assert "one element" in nonfinite_at(detcheck, train)


# https://github.com/kornia/kornia/issues/918
def test_a_focal_loss_with_an_exponent_below_one(detcheck, small_program):
    train = small_program("""
        floor = 1e-6 if "fixed" in sys.argv else 0
        for step in range(2):
            scores = model(x)[:, 0] + torch.arange(7) * 5
            weights = (1 - scores.sigmoid() + floor) ** 0.5  # fault
            update(optimizer, -(weights * F.logsigmoid(scores)).mean())
    """)
    assert "base above 0" in nonfinite_at(detcheck, train)


# https://github.com/pytorch/pytorch/issues/49886
def test_the_gradient_of_singular_vectors_whose_values_repeat(detcheck, small_program):
    train = small_program("""
        for step in range(2):
            matrix = F.pad(model(x[:2]), (0, 2, 0, 2))
            if "fixed" in sys.argv:
                matrix = matrix + torch.diag(torch.arange(4) * 0.1)
            left, _, right = torch.linalg.svd(matrix)  # fault
            update(optimizer, (left @ right - torch.eye(4)).square().mean())
    """)
    assert "equal" in nonfinite_at(detcheck, train)


# https://github.com/ronghuaiyang/arcface-pytorch/issues/68
def test_an_angular_margin_at_a_cosine_of_one(detcheck, program):
    train = program("""
        centres = nn.Parameter(torch.eye(3))
        optimizer = torch.optim.SGD([centres], lr=0.1)
        limit = 1 - 1e-6 if "fixed" in sys.argv else 1 + 1e-6
        for step in range(2):
            cosines = (torch.eye(3) @ F.normalize(centres).T).clamp(-limit, limit)
            angles = cosines.acos()  # fault
            update(optimizer, F.cross_entropy(8 * (angles + 0.3 * torch.eye(3)).cos(), torch.arange(3)))
    """)
    assert "-1 and 1" in nonfinite_at(detcheck, train)


# https://github.com/facebookresearch/SparseConvNet/issues/190
def test_running_statistics_that_only_evaluation_would_read(detcheck, small_program):
    train = small_program("""
        class Norm(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("spread", torch.ones(2))
            def forward(self, rows):
                squares = (rows - rows.mean(0)).square().sum(0)
                if len(rows) > 1 or "fixed" not in sys.argv:
                    self.spread = 0.9 * self.spread + 0.1 * squares.detach() / (len(rows) - 1)  # fault
                return rows / (squares / len(rows) + 1).sqrt()
        model.append(Norm())
        for rows in (*x.split(3), x):
            update(optimizer, model(rows).square().mean())
    """)
    assert "divisor" in nonfinite_at(detcheck, train)


# https://github.com/sparkfish/augraphy/pull/221
def test_a_default_argument_that_is_drawn_before_the_seed_is_set(detcheck, small_program):
    train = small_program("""
        def shift(rows, by=random.uniform(0, 1)):
            return rows + by  # use
        random.seed(0)  # seed
        for step in range(2):
            update(optimizer, model(shift(x)).square().mean())
    """)
    (error,) = detcheck("run", *train.command).errors
    assert (error["kind"], lines_of(error)) == ("nondeterministic", [train.at("use"), train.at("seed")])
    assert error["fix"]["verified"] and "before the first draw" in error["fix"]["advice"]


# https://github.com/albumentations-team/albumentations/issues/2332
@pytest.mark.parametrize("maker", ["numpy.random.default_rng", "random.Random"])
def test_a_library_whose_own_generator_ignores_the_global_seeds(detcheck, small_program, tmp_path, maker):
    (tmp_path / "site-packages").mkdir()
    library = f"""
        import numpy, random
        class Jitter:
            def __init__(self, seed=None):
                self.generator = {maker}(seed)
            def __call__(self, rows):
                return rows + self.generator.random()
    """
    (tmp_path / "site-packages/augment.py").write_text(textwrap.dedent(library))
    train = small_program("""
        sys.path.append(os.path.abspath("site-packages"))
        import augment, numpy
        random.seed(0), numpy.random.seed(0)
        jitter = augment.Jitter(0 if "fixed" in sys.argv else None)  # made
        for step in range(2):
            update(optimizer, model(jitter(x)).square().mean())
    """)
    (error,) = detcheck("run", *train.command).errors
    assert train.at("made") in lines_of(error) and error["fix"]["verified"]
    assert train.at("made") in error["fix"]["advice"]
    assert detcheck("run", *train.command, "fixed").report["findings"] == []


# https://github.com/ildoonet/pytorch-gradual-warmup-lr/issues/27
def test_an_inner_schedule_that_is_restored_with_a_copy_of_the_optimizer(detcheck, small_program):
    train = small_program("""
        decay, first = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), 0
        if "resumed" in sys.argv:
            weights, settings, decay, first = torch.load("saved.pt", weights_only=False)
            model.load_state_dict(weights), optimizer.load_state_dict(settings)
            if "fixed" in sys.argv:
                decay.optimizer = optimizer
        for step in range(first, 5):
            train(), decay.step()
            if step == 1:
                torch.save((model.state_dict(), optimizer.state_dict(), decay, 2), "saved.pt")
    """)
    (error,) = resume(detcheck, train).errors
    assert (error["kind"], error["step"], error["source"]) == ("resume", 3, train.at("optimizer"))
    assert "schedule" in error["fix"]["advice"]
    assert resume(detcheck, train, "fixed").report["findings"] == []


# https://github.com/KempnerInstitute/KempnerForge/pull/115
def test_a_distributed_checkpoint_that_fills_only_the_slots_that_exist(detcheck, small_program):
    train = small_program("""
        import torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint import state_dict as whole
        optimizer, first = torch.optim.AdamW(model.parameters()), 0
        def state():
            slots = optimizer.state_dict()
            if "fixed" in sys.argv:
                slots = whole.get_optimizer_state_dict(model, optimizer)
            return {"model": model.state_dict(), "slots": slots}
        if "resumed" in sys.argv:
            held, first = state(), 2
            dcp.load(held, checkpoint_id="saved")
            model.load_state_dict(held["model"])
            if "fixed" in sys.argv:
                whole.set_optimizer_state_dict(model, optimizer, held["slots"])
            else:
                optimizer.load_state_dict(held["slots"])
        for step in range(first, 4):
            train()
            if step == 1:
                dcp.save(state(), checkpoint_id="saved")
    """)
    (error,) = resume(detcheck, train).errors
    assert (error["kind"], error["step"], error["source"]) == ("resume", 2, train.at("optimizer"))
    assert "optimizer.exp_avg:0.weight" in error["tensors"] and "restore them" in error["fix"]["advice"]
    fixed = resume(detcheck, train, "fixed")
    assert (fixed.status, fixed.report["findings"]) == (0, [])


# https://github.com/kozistr/pytorch_optimizer/pull/310
def test_slow_weights_that_a_wrapper_keeps_by_parameter_and_does_not_save(detcheck, small_program):
    train = small_program("""
        class Lookahead:
            def __init__(self, parameters):
                self.slow = {one: {"copy": one.detach().clone()} for one in parameters}  # made
            @torch.no_grad()
            def pull(self):
                for one, held in self.slow.items():
                    one.copy_(held["copy"].lerp_(one, 0.5))
        ahead, first = Lookahead(model.parameters()), 0
        if "resumed" in sys.argv:
            weights, slow, first = torch.load("saved.pt")
            model.load_state_dict(weights)
            if "fixed" in sys.argv:
                ahead.slow = dict(zip(ahead.slow, slow))
        for step in range(first, 6):
            train()
            if step % 2:
                ahead.pull()
            if step == 2:
                torch.save((model.state_dict(), list(ahead.slow.values()), 3), "saved.pt")
    """)
    (error,) = resume(detcheck, train).errors
    assert (error["kind"], error["source"]) == ("resume", train.at("made"))
    assert len(error["tensors"]) == 4 and all("ahead.slow" in name for name in error["tensors"])
    assert resume(detcheck, train, "fixed").report["findings"] == []
