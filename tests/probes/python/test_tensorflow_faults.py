"""Faults in TensorFlow programs are blamed on their lines, and what cannot be seen is said."""

import os
import subprocess

import pytest

ACCUMULATOR = """
    weight = tf.Variable(tf.zeros((4, 1)), name="weight")
    total = tf.Variable(tf.zeros((4, 1)), name="total")
    optimizer = keras.optimizers.SGD(0.01)
    optimizer.build([weight])
    wrap = tf.function if "traced" in sys.argv else lambda function: function

    @wrap
    def accumulate(x, y):
        with tf.GradientTape() as tape:
            narrow = tf.cast(x, tf.float16) @ tf.cast(weight, tf.float16)
            loss = tf.reduce_sum(tf.square(tf.cast(narrow, tf.float32) - y))  # overflow
        total.assign_add(tape.gradient(loss, weight))

    @wrap
    def update():
        if tf.reduce_all(tf.math.is_finite(total)):
            optimizer.apply_gradients([(total, weight)])
        total.assign(tf.zeros_like(total) if "fixed" in sys.argv else total * 0)  # clear

    for step in range(12):
        for half in range(2):
            accumulate(normal(2, 4), normal(2, 1) * (1e6 if (step, half) == (2, 0) else 1))
        update()
"""


@pytest.mark.parametrize("way", ["traced", "eager"])
def test_a_skipped_overflow_is_passed_over_for_the_write_that_kept_it(detcheck, tf_program, way):
    train = tf_program(ACCUMULATOR)
    result = detcheck("run", "--only", "nonfinite", *train.command, way)
    assert result.blamed("source", "op", "tensors") == [(train.at("clear"), "Mul", ["total"])]
    first = result.errors[0]["chain"][0]
    assert (first["source"], first["phase"], first["step"]) == (train.at("overflow"), "backward", 2)
    assert [(one["kind"], one["step"]) for one in result.findings("warning")] == [("stalled", 2)]


def test_an_overflow_that_is_skipped_and_cleared_is_no_finding(detcheck, tf_program):
    result = detcheck("run", "--only", "nonfinite", *tf_program(ACCUMULATOR).command, "traced", "fixed")
    assert (result.status, result.report["findings"]) == (0, [])
    assert result.report["coverage"]["skipped_updates"] == 1


def test_a_nan_is_followed_through_loops_lists_and_masks_without_an_optimizer(detcheck, tf_program):
    train = tf_program("""
    @tf.function
    def score(x):
        rows = tf.TensorArray(tf.float32, 3)
        for at in tf.range(3):
            row = tf.nn.softmax(tf.where([True, False], x[at], -np.inf))
            if at == 2:
                row = tf.math.log(row - 0.5)  # log
            rows = rows.write(at, row)
        return rows.stack()

    print(score(normal(3, 2)))
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op") == [(train.at("log"), "Log")]


def test_a_mask_stays_one_when_it_is_moved(detcheck, tf_program):
    train = tf_program("""
    mask = tf.expand_dims(tf.math.log(tf.cast([True, False], tf.float32)), 0)
    mask = tf.broadcast_to(tf.concat([mask, mask], 0), (3, 2, 2))
    mask = tf.gather(tf.stack([mask, mask]), 1)[0, 0]
    logs = tf.nn.log_softmax(tf.nn.bias_add(normal(3, 2), tf.where([True, True], mask, 0.0)))
    print(tf.reduce_sum(tf.exp(logs) * logs))  # entropy
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op") == [(train.at("entropy"), "Mul")]


def test_a_bad_gradient_that_is_only_printed_is_blamed_where_it_was_born(detcheck, tf_program):
    train = tf_program("""
    weight = tf.Variable(tf.zeros(2), name="weight")
    with tf.GradientTape() as tape:
        loss = tf.sqrt(tf.reduce_sum(weight * weight))  # root
    print(tape.gradient(loss, weight) * 2)
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op", "phase") == [(train.at("root"), "Sqrt", "backward")]


@pytest.mark.parametrize("trains", [False, True])
def test_a_bad_gradient_is_excused_only_if_the_program_trains_on(detcheck, tf_program, trains):
    train = tf_program(f"""
    weight = tf.Variable(tf.zeros(2), name="weight")
    for shift in (0.0, 1.0):
        with tf.GradientTape() as tape:
            loss = tf.sqrt(tf.reduce_sum(weight * weight) + shift)  # root
        gradient = tape.gradient(loss, weight).numpy()
        if {trains} and np.isfinite(gradient).all():
            weight.assign_sub(gradient + 1)
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op") == ([] if trains else [(train.at("root"), "Sqrt")])
    assert result.status == (0 if trains else 1)


def test_results_that_are_only_saved_or_printed_count(detcheck, tf_program):
    train = tf_program("""
    weight = tf.Variable([3.0], name="weight")
    np.save("result.npy", tf.math.log(-weight))  # saved
    tf.print("angle", tf.math.acos(weight))  # printed
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source") == [(train.at("saved"),), (train.at("printed"),)]
    assert any("NumPy" in gap for gap in result.report["coverage"]["not_seen"])


def test_a_loss_at_which_the_program_stops_is_traced(detcheck, tf_program):
    train = tf_program("""
    weight = tf.Variable([1.0], name="weight")
    optimizer = keras.optimizers.SGD(0.1)
    for value in (1.0, 1.0, -1.0):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.math.log(weight * value))  # log
        if not np.isfinite(loss):
            break
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert [(one["source"], one["step"]) for one in result.findings("warning")] == [(train.at("log"), 2)]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the kernel's threads need two cores to race")
@pytest.mark.slow
def test_a_scatter_that_varies_is_blamed_and_mended_by_the_switch(detcheck, tf_program, tmp_path):
    train = tf_program("""
    tf.config.threading.set_intra_op_parallelism_threads(4)
    table, optimizer = tf.Variable(normal(16, 64), name="table"), keras.optimizers.SGD(0.5)
    ids, factors = rng.integers(16, size=30000), normal(30000, 64)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.gather(table, ids) * factors)
        optimizer.apply_gradients([(tape.gradient(loss, table), table)])  # apply

    for _ in range(6):
        step()
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("source", "op", "phase") == [(train.at("apply"), "ResourceScatterSub", "update")]
    [error] = result.errors
    assert error["fix"]["verified"] and "enable_op_determinism" in error["fix"]["advice"]
    rerun = subprocess.run([train.python, tmp_path / error["reproducer"]], capture_output=True, text=True)
    assert rerun.returncode == 1 and "distinct in 50 results" in rerun.stdout, rerun.stderr


def test_a_scatter_that_happens_to_repeat_is_tried_in_its_other_orders(detcheck, tf_program):
    train = tf_program("""
    from unittest import mock
    from detcheck._adapters.tensorflow.execution import TensorFlowExecution
    # As on a machine where the threads always come in one order.
    mock.patch.object(TensorFlowExecution, "again", lambda *_, **__: None).start()
    tf.config.threading.set_intra_op_parallelism_threads(4)
    table = tf.Variable(normal(4000, 64))
    table.scatter_add(tf.IndexedSlices(normal(4000, 64), rng.permutation(4000)))
    table.scatter_add(tf.IndexedSlices(normal(500, 64), rng.integers(16, size=500)))
    table.scatter_add(tf.IndexedSlices(normal(4000, 64), rng.integers(16, size=4000)))  # repeated
    """)
    result = detcheck("run", "--only", "replay", *train.command)
    assert result.blamed("source", "evidence") == [(train.at("repeated"), "provoked")]
    assert detcheck("run", "--only", "replay", "--no-provoke", *train.command).errors == []


def test_an_op_is_replayed_on_the_deterministic_kernels(detcheck, tf_program):
    train = tf_program("""
    from detcheck import _startup
    from detcheck._protocol.records import Kernels, ReplayMode, Side
    from detcheck._adapters.tensorflow.execution import TensorFlowExecution, config
    from unittest.mock import Mock
    call = Mock(again=lambda operands: config.is_op_determinism_enabled())
    for other, expected in ((Side(None, Kernels.DETERMINISTIC), True), (Side(1, None), None)):
        execution = TensorFlowExecution(call, [], Side(None, None), other)
        assert execution.again(mode=ReplayMode.OTHER_SIDE) is expected
        assert execution.again() is False
    print(tf.reduce_sum(normal(4)))
    """)
    assert detcheck("run", "--only", "nonfinite", *train.command).status == 0


def test_an_unseeded_draw_is_blamed(detcheck, tf_program):
    train = tf_program("""
    @tf.function
    def noise():
        return tf.random.normal((3,), seed=1) + tf.random.uniform((3,))  # draw
    print(noise())
    """)
    result = detcheck("run", "--no-verify", *train.command)
    assert result.blamed("source", "op") == [(train.at("draw"), "RandomUniform")]


def test_an_xla_region_is_one_op_and_is_listed_as_unseen(detcheck, tf_program):
    train = tf_program("""
    weight, optimizer = tf.Variable(tf.ones(3), name="weight"), keras.optimizers.SGD(0.1)

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * tf.math.log(x))
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

    step(tf.ones(3))
    tf.function(lambda x: step(x))(tf.ones(3) * 2)
    step(-tf.ones(3))  # call
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op", "step") == [(train.at("call"), "XLA region", 2)]
    assert any("XLA" in gap for gap in result.report["coverage"]["not_seen"])


@pytest.mark.real_processes
def test_a_process_that_aborts_is_reported_with_the_op_that_it_began(detcheck, tf_program):
    train = tf_program("""
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    @tf.function
    def step(x):
        y = tf.numpy_function(lambda _: os.abort(), [x + 1], tf.float32)  # abort
        return y * 2

    step(tf.ones(2))
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert (result.status, result.errors) == (2, [])
    assert f"the last op that it began was PyFunc at {train.at('abort')}" in result.report["inconclusive"]
