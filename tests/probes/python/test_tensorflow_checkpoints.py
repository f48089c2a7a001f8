"""`resume` on TensorFlow programs, and `diff` on their checkpoints."""

import shlex
import subprocess

import pytest

TRAINING = """
    import tf_keras
    data = normal(6, 4, 2)

    def build():
        shards = [tf.Variable(tf.fill((2, 2), at + 1.0), name=f"table/part_{at}") for at in range(2)]
        table, optimizer = tf.__internal__.distribute.ShardedVariable(shards), tf_keras.optimizers.Adam(0.1)

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(tf.square(tf.concat(shards, 0) - x))
            optimizer.apply_gradients(zip(tape.gradient(loss, shards), shards))

        return shards, optimizer, tf.train.Checkpoint(table=table, optimizer=optimizer), step

    shards, optimizer, checkpoint, step = build()
    for at in range(6):
        if at == 3 and "resume" in sys.argv:
            path = checkpoint.save("saved")
            shards, optimizer, checkpoint, step = build()
            if "early" in sys.argv:
                optimizer.build(shards)
            checkpoint.restore(path)
        step(data[at])
"""


def resume(detcheck, tf_program, *words):
    train = tf_program(TRAINING)
    return detcheck("resume", "--resumed", shlex.join([*train.command[1:], *words]), *train.command)


@pytest.mark.real_processes
def test_slots_of_shards_that_are_made_too_late_are_named(detcheck, tf_program):
    [error] = resume(detcheck, tf_program, "resume").errors
    assert (error["kind"], error["step"]) == ("resume", 3)
    assert len(error["changes"]) == 4
    for change in error["changes"]:
        assert "table/part_" in change["name"]
        assert (change["change"], change["detail"]) == (
            "initial",
            "zero here, and not in the uninterrupted run",
        )


def test_slots_that_are_built_before_the_restore_pass(detcheck, tf_program):
    result = resume(detcheck, tf_program, "resume", "early")
    assert (result.status, result.report["findings"]) == (0, [])


def test_diff_joins_shards_and_names_what_differs(detcheck, tf_program, tmp_path):
    save = tf_program("""
    values = normal(6, 2)

    def save(folder, shards, moment, **more):
        parts = [tf.Variable(part) for part in np.split(values, shards)]
        table = tf.__internal__.distribute.ShardedVariable(parts)
        half = tf.Variable(tf.ones(2, tf.bfloat16))
        saved = tf.train.Checkpoint(table=table, half=half, moment=tf.Variable(moment), **more)
        saved.save(f"{folder}/ckpt")

    save("first", 2, 0.5, name=tf.Variable("run"))
    save("second", 3, 0.0)
    """)
    subprocess.run(save.command[1:], cwd=tmp_path, check=True, capture_output=True)
    result = detcheck("diff", "--python", save.python, "first", "second/ckpt-1")
    assert (result.status, result.blamed("tensors")) == (1, [(["moment"],), (["name"],)])


def test_diff_reads_all_of_a_folder_and_counts_nan_in_every_type(detcheck, tf_program, tmp_path):
    save = tf_program("""
    types = {"complex": tf.complex64, "e4m3": tf.dtypes.experimental.float8_e4m3fn}

    def save(folder, *values):
        for number, value in enumerate(values):
            saved = [tf.constant(np.array([1, value]).astype(t.as_numpy_dtype)) for t in types.values()]
            prefix = f"{folder}/ckpt-{number}"
            tf.raw_ops.SaveV2(prefix=prefix, tensor_names=[*types], shape_and_slices=["", ""], tensors=saved)
        tf.compat.v1.train.update_checkpoint_state(folder, prefix)

    import os
    save(os.path.abspath("first"), 2.0, 3.0)
    save(os.path.abspath("second"), np.nan, 3.0)
    """)
    subprocess.run(save.command[1:], cwd=tmp_path, check=True, capture_output=True)
    # Its `checkpoint` file still names the old place.
    (tmp_path / "second").rename(tmp_path / "moved")
    result = detcheck("diff", "--python", save.python, "first", "moved")
    assert {change["name"]: change["detail"] for error in result.errors for change in error["changes"]} == {
        f"ckpt-0.index:{name}": "0 NaN and 0 Inf against 1 NaN and 0 Inf" for name in ("complex", "e4m3")
    }
    result = detcheck("diff", "--python", save.python, "moved", "first/ckpt-1")
    assert (result.status, result.report["coverage"]["not_seen"]) == (
        0,
        ["all of moved but its latest checkpoint, `ckpt-1`"],
    )
