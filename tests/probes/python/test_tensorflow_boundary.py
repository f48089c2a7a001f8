"""Each kind of optimizer and training loop is seen, and a healthy one is not blamed."""

from collections import Counter

import pytest


def rows(result, group):
    return {row["name"]: row["cells"] for row in result.report["map"]["rows"] if row["group"] == group}


@pytest.mark.real_processes
def test_fit_with_mixed_precision_is_healthy_though_it_skips_overflows(detcheck, tf_program):
    train = tf_program("""
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = keras.Sequential([
        keras.Input((4,)), keras.layers.Dense(8, name="hidden"), keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.1), keras.layers.Dense(1),
    ])
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(), initial_scale=2.0**17)
    model.compile(optimizer, "mse", steps_per_execution=2)
    model.fit(normal(32, 4), normal(32, 1), batch_size=8, epochs=2, verbose=0)
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.errors) == (0, [])
    assert {finding["kind"] for finding in result.report["findings"]} <= {"probe_effect"}
    assert [(run["steps"], len(run["losses"])) for run in result.report["runs"]] == [(8, 8)] * 2
    assert max(result.report["runs"][0]["losses"]) < 100
    assert 0 < result.report["coverage"]["skipped_updates"] < 8
    [cells] = (cells for name, cells in rows(result, "gradient").items() if name.endswith("hidden/kernel"))
    assert cells[0] in "in" and cells[-1] == "="
    assert rows(result, "backward")
    assert result.report["coverage"]["not_seen"] == [
        "the work of tf.data pipelines; their elements count as data"
    ]


EVERY_OPTIMIZER = """
    import tf_keras
    v1, legacy = tf.compat.v1.train, tf_keras.optimizers.legacy
    scaled = tf_keras.mixed_precision.LossScaleOptimizer
    for name, make in {
        "keras": keras.optimizers.Adam,
        "keras_scaled": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()),
        "tf_keras": tf_keras.optimizers.Adam,
        "tf_keras_scaled": lambda: scaled(tf_keras.optimizers.SGD()),
        "legacy": legacy.Adam,
        "legacy_scaled": lambda: scaled(legacy.SGD()),
        "v1": v1.AdamOptimizer,
    }.items():
        for way, wrap in {"eager": lambda step: step, "traced": tf.function}.items():
            table, optimizer = tf.Variable(normal(5, 2), name=f"{name}_{way}"), make()

            def step():
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(tf.gather(table, [1, 3]) ** 2)
                optimizer.apply_gradients([(tape.gradient(loss, table), table)])

            wrap(step)()
"""


@pytest.mark.real_processes
def test_each_optimizer_makes_one_step_with_its_gradients(detcheck, tf_program):
    result = detcheck("run", *tf_program(EVERY_OPTIMIZER).command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert [(run["steps"], len(run["losses"])) for run in result.report["runs"]] == [(14, 14)] * 2
    counts = Counter()
    for row in result.report["map"]["rows"]:
        counts[row["group"]] += row["count"]
    assert (counts["gradient"], counts["parameter"]) == (2 * 14, 14)


SESSION = """
    tf = tf.compat.v1
    tf.disable_eager_execution()
    x = tf.placeholder(tf.float32, (4, 3))
    weight = tf.get_variable("weight", initializer=normal(3, 2), use_resource=False)
    bias = tf.get_variable("bias", initializer=tf.zeros(2), use_resource=True)
    length = tf.sqrt(tf.reduce_sum(tf.square(x @ weight), axis=1))  # root
    loss = tf.reduce_mean(length) + tf.reduce_sum(tf.square(bias - 1))
    optimizer = tf.train.AdamOptimizer(0.1)
    clipped = [(gradient / 2, variable) for gradient, variable in optimizer.compute_gradients(loss)]
    update = optimizer.apply_gradients(clipped, tf.train.get_or_create_global_step())
    start = tf.global_variables_initializer()
    tf.get_default_graph().finalize()
    with tf.Session() as session:
        session.run(start)
        for step in range(4):
            session.run([update, loss], {x: normal(4, 3) * (step != int(sys.argv[1]))})
"""


def test_a_healthy_v1_loop_passes(detcheck, tf_program):
    result = detcheck("run", *tf_program(SESSION).command, "-1")
    assert (result.status, result.report["findings"], result.report["coverage"]["not_seen"]) == (0, [], [])
    assert rows(result, "gradient") == {"grad:weight": "====", "grad:bias": "===="}
    assert rows(result, "state")["optimizer.weight/Adam"] == "===="


def test_a_nan_in_a_v1_loop_is_blamed_on_its_forward_line(detcheck, tf_program):
    train = tf_program(SESSION)
    result = detcheck("run", "--only", "nonfinite", *train.command, "2")
    assert result.blamed("source", "op", "phase", "step") == [(train.at("root"), "Sqrt", "backward", 2)]


def test_fit_in_graph_mode_takes_steps_and_is_blamed(detcheck, tf_program):
    train = tf_program("""
    import tf_keras
    tf.compat.v1.disable_eager_execution()
    model = tf_keras.Sequential([tf_keras.layers.Dense(1, kernel_initializer="zeros", input_shape=[2])])
    def loss(wanted, got):
        return tf.sqrt(wanted) * got  # root
    model.compile(tf_keras.optimizers.legacy.SGD(), loss)
    model.fit(np.ones((4, 2)), np.array([1.0, 1, -1, 1]), batch_size=1, shuffle=False, verbose=0)
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op", "step") == [(train.at("root"), "Sqrt", 2)]


def test_the_callables_of_a_session_are_probed_or_listed(detcheck, tf_program):
    train = tf_program("""
    import tf_keras
    tf = tf.compat.v1
    tf.disable_eager_execution()
    value = tf.get_variable("value", initializer=[-1.0, 1.0])
    update = value.assign(tf.log(value))  # log
    with tf.Session() as session:
        session.run(value.initializer)
        session.make_callable(update.op)()
        given = tf.placeholder(tf.float32, [2])
        tf_keras.backend.function([given], [given + 1])([tf.ones(2)])
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert result.blamed("source", "op") == [(train.at("log"), "Log")]
    assert any("tf-keras" in gap for gap in result.report["coverage"]["not_seen"])


@pytest.mark.parametrize(
    ("wrap", "indices", "words"),
    [("tf.function", "[1, 7]", "the index 7, and the variable has 5 rows"), ("", "[1, 2, 3]", "shape [3]")],
)
def test_rows_that_do_not_fit_are_invalid(detcheck, tf_program, wrap, indices, words):
    train = tf_program(f"""
    table, optimizer = tf.Variable(normal(5, 2), name="table"), keras.optimizers.SGD()
    def step(indices):
        optimizer.apply_gradients([(tf.IndexedSlices(tf.ones((2, 2)), indices), table)])  # apply
    step = {wrap}(step)
    step(tf.constant([0, 4]))
    step(tf.constant({indices}))
    """)
    result = detcheck("record", *train.command)
    assert result.blamed("kind", "source", "step") == [("invalid", train.at("apply"), 1)]
    assert words in result.errors[0]["cause"]


def test_probes_stay_out_of_a_saved_model(detcheck, tf_program):
    train = tf_program("""
    module = tf.Module()
    module.weight = tf.Variable(normal(3, 3))
    module.optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.1)

    @tf.function(input_signature=[tf.TensorSpec((2, 3))])
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(x @ module.weight) / 3)
        module.optimizer.apply_gradients([(tape.gradient(loss, module.weight), module.weight)])
        return module.weight + 0

    module.step, x = step, normal(2, 3)
    step(x)
    tf.saved_model.save(module, "saved")
    assert b"PyFunc" not in open("saved/saved_model.pb", "rb").read()
    loaded = tf.saved_model.load("saved")
    assert loaded.step(x).numpy().tobytes() == step(x).numpy().tobytes()
    """)
    result = detcheck("record", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


@pytest.mark.real_processes
def test_steps_ends_a_fit_by_an_exit_that_no_handler_of_errors_catches(detcheck, tf_program, tmp_path):
    train = tf_program("""
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    try:
        model.fit(normal(32, 4), normal(32, 1), batch_size=8, epochs=1000, verbose=0)
    except BaseException as error:
        open("ended_by", "w").write(type(error).__name__)
    """)
    assert detcheck("record", "--steps", 2, "--in-place", *train.command).status == 0
    assert (tmp_path / "ended_by").read_text() == "SystemExit"
