"""Threads, mirrored replicas and the workers of a cluster."""

import subprocess

import pytest

THREADS = """
    table = tf.Variable(normal(8, 2), name="table")
    turns = threading.Barrier(2)
    scratches = [tf.Variable([[0.0, 0.0]], name="scratch") for _ in range(2)]
    optimizers = [keras.optimizers.SGD(0.1) for _ in range(2)]
    for scratch, optimizer in zip(scratches, optimizers):
        optimizer.build([scratch])

    def work(worker):
        own = 0 if "shared" in sys.argv else worker
        scratch, optimizer = scratches[own], optimizers[own]
        for row in range(4 * worker, 4 * worker + 4):
            scratch.assign(tf.gather(table, [row]))  # load
            turns.wait()
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(scratch**2)  # use
            optimizer.apply_gradients([(tape.gradient(loss, scratch), scratch)])
            table.scatter_update(tf.IndexedSlices(scratch.read_value(), [row]))
            turns.wait()

    scratches[0].assign([[1.0, 1.0]])
    threads = [threading.Thread(target=work, args=(worker,)) for worker in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(scratches[0].numpy())
"""


def test_a_shared_scratch_variable_is_a_race_though_no_nan_comes_of_it(detcheck, tf_program):
    train = tf_program(THREADS)
    result = detcheck("run", "--only", "nonfinite", *train.command, "shared")
    assert result.blamed("kind", "tensors") == [("race", ["scratch"])]
    accesses = result.errors[0]["accesses"]
    assert [one["source"] for one in accesses] == [train.at("load"), train.at("load"), train.at("use")]
    assert accesses[0]["worker"] == accesses[2]["worker"] != accesses[1]["worker"]


def test_workers_that_scatter_to_their_own_rows_repeat(detcheck, tf_program):
    result = detcheck("run", *tf_program(THREADS).command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert len({run["fingerprint"] for run in result.report["runs"]}) == 1


def test_threads_that_take_turns_by_a_pool_or_by_events_do_not_race(detcheck, tf_program):
    train = tf_program("""
    from concurrent.futures import ThreadPoolExecutor
    value = tf.Variable(0.0, name="value")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(value.assign, 1.0).result()
        value.assign(2.0)
        print(pool.submit(lambda: value + 1).result())
    asked, answered = threading.Event(), threading.Event()
    threading.Thread(target=lambda: (asked.wait(), value.assign(4.0), answered.set())).start()
    value.assign(3.0)
    asked.set()
    answered.wait()
    print(value + 1)
    """)
    result = detcheck("run", "--only", "nonfinite", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


MIRRORED = """
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        weight, optimizer = tf.Variable(normal(3), name="weight"), keras.optimizers.Adam(0.1)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(weight * x)
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

    traced = tf.function(lambda x: strategy.run(step, (x,)))
    for at in range(4):
        x = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(normal(3)))
        if at == 3:
            weight.values[1].assign_add(tf.ones(3))
        strategy.run(step, (x,)) if at == 2 else traced(x)
"""


def test_mirrored_replicas_make_one_step_together_until_they_part(detcheck, tf_program, tensorflow_release):
    if tensorflow_release < (2, 17):
        pytest.skip("Keras 3 does not keep its replicas alike on this TensorFlow")
    result = detcheck("run", *tf_program(MIRRORED).command)
    assert result.blamed("kind", "step", "tensors") == [("replica", 3, ["weight"])]
    assert (result.report["runs"][0]["steps"], result.report["coverage"]["not_seen"]) == (4, [])
    rows = result.report["map"]["rows"]
    gradients = {row["name"]: row["cells"] for row in rows if row["group"] == "gradient"}
    assert gradients == {"grad:weight": "====", "grad:weight (replica 1)": "===="}


CLUSTER = """
    import fcntl, socket, struct
    SET_FLAGS, UP = 0x8914, 1
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack("16sH14x", b"lo", UP))
    jobs = {"worker": ["localhost:7001", "localhost:7002"], "ps": ["localhost:7003"]}
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=4)
    servers = [
        tf.distribute.Server(jobs, job, task, protocol="grpc", config=config)
        for job in jobs for task in range(len(jobs[job]))
    ]
    spec = tf.train.ClusterSpec(jobs)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(spec, rpc_layer="grpc")
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        weight, optimizer = tf.Variable(normal(3), name="weight"), keras.optimizers.SGD(0.1, 0.9)
        optimizer.build([weight])

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(weight - tf.math.log(x)))  # log
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

    traced = tf.function(lambda x: strategy.run(step, (x,)))
    for at in range(24):
        coordinator.schedule(traced, (tf.fill([3], -1.0 if str(at) in sys.argv else at + 1.0),))
    coordinator.join()
    os._exit(0)
"""


@pytest.fixture
def cluster(tf_program, monkeypatch):
    """TensorFlow's servers listen on every interface, so the program gets a network with none but its own."""
    for name in ("http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.delenv(name, raising=False)
    for unshare in (["unshare", "--map-root-user", "--net"], ["unshare", "--net"]):
        if subprocess.run([*unshare, "true"], capture_output=True).returncode == 0:
            train = tf_program(CLUSTER)
            train.command[1:1] = unshare
            return train
    return pytest.skip("this machine allows no network namespace")


@pytest.mark.real_processes
def test_each_worker_of_a_cluster_has_a_stream_with_its_gradients_and_updates(detcheck, cluster):
    result = detcheck("record", *cluster.command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert result.report["coverage"]["ranks"] == 3
    assert result.report["coverage"]["tensors"] >= 24 * 4
    names = {row["name"] for row in result.report["map"]["rows"]}
    assert {"loss", "grad:weight", "weight"} < names and any("momentum" in name for name in names)


@pytest.mark.real_processes
def test_asynchronous_updates_are_no_error(detcheck, cluster):
    result = detcheck("run", *cluster.command)
    assert (result.status, [(one["kind"], one["severity"]) for one in result.report["findings"]]) == (
        0,
        [("race", "note")],
    )


@pytest.mark.real_processes
def test_a_nan_on_a_worker_is_blamed_on_its_line(detcheck, cluster):
    result = detcheck("run", "--only", "nonfinite", *cluster.command, "9")
    assert result.blamed("source", "op") == [(cluster.at("log"), "Log")]
    assert result.errors[0]["rank"] in (1, 2)
