"""Steps without torch.optim, and runs that did not do their work."""

import pytest

BY_HAND = {
    "in place": "loss.backward()\n            with torch.no_grad(): w -= 0.1 * w.grad; w.grad = None",
    "new data": "loss.backward()\n            w.data = w.data - 0.1 * w.grad; w.grad.zero_()",
    "autograd.grad": "(g,) = torch.autograd.grad(loss, [w])\n            w.data.sub_(0.1 * g)",
}


@pytest.mark.parametrize("update", BY_HAND.values(), ids=BY_HAND)
def test_updates_by_hand_are_steps(detcheck, program, update):
    train = program(f"""
        torch.manual_seed(0)
        w = torch.randn(3, 2, requires_grad=True)
        for step in range(int(sys.argv[1])):
            x = (torch.rand(4, 3) + (-2 if step == 3 else 1)).log()  # data
            loss = (x @ w).square().mean()
            {update}
    """)
    healthy = detcheck("run", *train.command, 3)
    assert (healthy.status, healthy.report["findings"], healthy.report["runs"][0]["steps"]) == (0, [], 3)
    assert detcheck("run", *train.command, 6).blamed("source", "step") == [(train.at("data"), 3)]
    stopped = detcheck("run", "--steps", 2, *train.command, 10**9)
    assert (stopped.status, [run["steps"] for run in stopped.report["runs"]]) == (0, [2, 2])


def test_accumulation_and_batch_norm_with_updates_by_hand_are_healthy(detcheck, program):
    train = program("""
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.1))
        for step in range(4):
            model.zero_grad()
            for part in range(2):
                model(torch.randn(5, 3)).square().mean().backward()
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-0.1)
    """)
    result = detcheck("run", *train.command)
    assert (result.report["findings"], result.report["runs"][0]["steps"]) == ([], 4)


def test_a_change_by_hand_beside_an_optimizer_is_part_of_its_step(detcheck, small_program):
    train = small_program("""
        for step in range(2):
            model(x).square().mean().backward()
            model[0].weight.data += 0.01
            train()
    """)
    assert detcheck("run", *train.command).report["runs"][0]["steps"] == 2


def test_steps_that_cannot_be_seen_are_said_not_to_have_ended_the_program(detcheck, program):
    result = detcheck("run", "--steps", 1, *program("print(torch.ones(2) * 2)").command)
    assert any("--steps" in line for line in result.report["coverage"]["not_seen"])


@pytest.mark.parametrize("wrap", ["", "@tf.function"])
def test_updates_by_hand_are_steps_in_tensorflow(detcheck, tf_program, wrap):
    train = tf_program(f"""
        w = tf.Variable(normal(3, 2))
        {wrap}
        def step(x, shift):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.sqrt(x @ w + shift))  # root
            w.assign_sub(0.1 * tape.gradient(loss, w))
        for shift in [50.0, 50.0, -50.0, 50.0]:
            step(normal(4, 3), tf.constant(shift))
    """)
    assert detcheck("run", *train.command).blamed("source", "step") == [(train.at("root"), 2)]
    stopped = detcheck("run", "--steps", 2, *train.command)
    assert (stopped.status, stopped.report["runs"][0]["steps"]) == (0, 2)


@pytest.mark.real_processes
def test_keras_on_pytorch_takes_steps_and_has_its_names(detcheck, program):
    train = program("""
        os.environ["KERAS_BACKEND"] = "torch"
        import keras
        keras.utils.set_random_seed(0)
        layers = [keras.Input((3,)), keras.layers.BatchNormalization(), keras.layers.Dense(2, name="top")]
        model = keras.Sequential(layers, name="net")
        model.compile("adam", "mse")
        y = torch.ones(12, 2)
        y[9] = torch.nan  # label
        model.fit(torch.randn(12, 3), y, batch_size=4, shuffle=False, verbose=0)
    """)
    (error,) = detcheck("run", "--only", "nonfinite", *train.command).errors
    assert error["source"] == train.at("label") and "net/top/kernel" in error["tensors"]


@pytest.mark.parametrize(
    ("failure", "handler"),
    [
        ("model(x[:, :2])", "pass"),
        ("x.view(5, 5)", "print(error)"),
        ("{}['key']", "logging.exception('lost')"),
    ],
)
def test_a_program_that_catches_an_error_and_trains_no_further_is_inconclusive(
    detcheck, small_program, failure, handler
):
    train = small_program(f"""
        import logging
        try:
            for step in range(9):
                train()
                if step == 1: {failure}  # fails
        except Exception as error:
            {handler}
    """)
    result = detcheck("run", *train.command)
    assert result.status == 2 and train.at("fails") in result.report["inconclusive"]


def test_errors_that_training_survives_or_that_follow_it_are_no_doubt(detcheck, small_program):
    train = small_program("""
        def attempt():
            try:
                torch.linalg.cholesky(-torch.eye(2))
            except RuntimeError:
                pass
        for step in range(3):
            train()
            attempt()
        try:
            model(x[:, :2])
        except RuntimeError:
            pass
    """)
    assert detcheck("run", *train.command).status == 0


def test_a_tensorflow_program_that_catches_an_error_is_inconclusive(detcheck, tf_program):
    train = tf_program("""
        w, optimizer = tf.Variable(normal(3, 2)), keras.optimizers.SGD()
        try:
            for step in range(9):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(normal(4, 3 if step < 2 else 5) @ w)  # fails
                optimizer.apply([tape.gradient(loss, w)], [w])
        except tf.errors.InvalidArgumentError:
            pass
    """)
    result = detcheck("run", *train.command)
    assert result.status == 2 and train.at("fails") in result.report["inconclusive"]


@pytest.mark.real_processes
def test_a_checkpoint_that_native_code_writes_and_reads_is_noticed(detcheck, small_program):
    train = small_program("""
        import sqlite3
        with sqlite3.connect("runs.db") as runs:
            runs.execute("create table if not exists done (rate)")
            optimizer.param_groups[0]["lr"] /= 1 + len(runs.execute("select * from done").fetchall())
            train(), train()
            runs.execute("insert into done values (1)")
    """)
    result = detcheck("run", *train.command)
    assert result.status == 2 and "runs.db" in result.report["inconclusive"]


@pytest.mark.parametrize("loader", ["", "print(torch.ones(2).numpy())"])
def test_a_jax_program_is_told_that_jax_is_not_supported(detcheck, program, tmp_path, loader):
    (tmp_path / "jax" / "_src").mkdir(parents=True)
    (tmp_path / "jax" / "_src" / "xla_bridge.py").write_text("_backends = {'cpu': None}")
    result = detcheck("run", *program(f"import jax._src.xla_bridge\n{loader}").command)
    assert result.status == 2 and "JAX, which is not supported" in result.report["inconclusive"]
