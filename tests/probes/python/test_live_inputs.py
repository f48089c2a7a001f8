"""Differences that come from seeds, loaders' workers, listings and pipelines."""

import pytest


def lines_of(finding):
    return [link["source"] for link in finding["chain"]]


def test_a_script_with_three_unseeded_generators_takes_six_runs(detcheck, program):
    train = program("""
        import numpy
        model = nn.Linear(3, 2)  # torch
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(2):
            x = torch.tensor(numpy.random.randn(4, 3), dtype=torch.float32)  # numpy
            update(optimizer, model(x).square().mean() * random.random())  # python
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("source") == sorted((train.at(name),) for name in ("torch", "numpy", "python"))
    assert all(error["fix"]["verified"] for error in result.errors)
    assert result.report["coverage"]["runs"] == 6


@pytest.mark.parametrize(
    "use",
    [
        "seed_all(options.seed); noise = torch.randn(7, 3)",
        "noise = torch.randn(7, 3, generator=torch.Generator().manual_seed(options.seed))",
        "noise = torch.tensor(numpy.random.RandomState(options.seed).randn(7, 3)).float()",
    ],
)
def test_the_line_that_takes_a_seed_from_the_clock_is_in_the_chain(detcheck, small_program, use):
    train = small_program(f"""
        import argparse, datetime, numpy, time
        def seed_all(number):
            random.seed(number), numpy.random.seed(number), torch.manual_seed(number)
        parser = argparse.ArgumentParser()
        parser.add_argument("--name", default=str(time.time()))  # name
        parser.add_argument("--seed", default=datetime.datetime.now().microsecond)  # clock
        options = parser.parse_args()
        {use}
        x += noise
        train(), train()
    """)
    (error,) = detcheck("run", *train.command).errors
    assert train.at("clock") in lines_of(error) and train.at("name") not in lines_of(error)
    assert error["fix"]["verified"] == use.startswith("seed_all")


def test_a_generator_without_a_seed_is_named_and_numpys_own_seed_is_not_hinted_at(detcheck, small_program):
    train = small_program("""
        import copy, numpy
        numpy.random.seed(0)
        copy.deepcopy(numpy.random.RandomState(1))
        rng = numpy.random.default_rng(0 if "fixed" in sys.argv else None)  # made
        x += rng.random() + numpy.random.rand()
        train(), train()
    """)
    result = detcheck("run", *train.command)
    assert [lines_of(error) for error in result.errors] == [[train.at("made")]]
    assert "numpy.random.seed" not in result.stdout
    assert detcheck("run", *train.command, "fixed").report["coverage"]["not_seen"] == []


def test_a_difference_is_followed_into_a_loaders_worker(detcheck, small_program):
    train = small_program("""
        class Noisy(torch.utils.data.Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, at):
                return x[at] + random.gauss(0, 1)  # draw
        def start(worker):
            random.seed(os.getpid())  # seed
        for batch in torch.utils.data.DataLoader(Noisy(), 2, num_workers=1, worker_init_fn=start):
            update(optimizer, model(batch).square().mean())
    """)
    (error,) = detcheck("run", *train.command).errors
    assert set(lines_of(error)) == {train.at("seed"), train.at("draw")} and error["fix"]["verified"]


@pytest.mark.parametrize(
    "listing", ["glob.glob('*.txt')", "pathlib.Path().glob('*.txt')", "next(os.walk('.'))[2]"]
)
def test_only_the_listing_whose_order_matters_gets_a_warning(detcheck, small_program, tmp_path, listing):
    for number in range(3):
        (tmp_path / f"{number}.txt").write_text(str(number))
    train = small_program(f"""
        import glob, pathlib
        count = len(os.listdir())
        names = [name for name in {listing} if str(name).endswith(".txt")]  # listing
        for name in sorted(names) if "fixed" in sys.argv else names:
            update(optimizer, model(x + int(open(name).read())).square().mean())
    """)
    result = detcheck("run", *train.command)
    assert (result.status, [one["source"] for one in result.findings("warning")]) == (
        0,
        [train.at("listing")],
    )
    assert detcheck("run", *train.command, "fixed").report["findings"] == []


def test_a_parallel_map_that_draws_is_named_whether_or_not_its_threads_race(detcheck, tf_program):
    train = tf_program("""
        tf.random.set_seed(0)
        def augment(row):
            return row + tf.random.uniform([3])  # draw
        rows = tf.data.Dataset.from_tensor_slices(normal(64, 3)).map(tf.abs, num_parallel_calls=2)
        w, optimizer = tf.Variable(normal(3, 2)), keras.optimizers.SGD()
        for batch in rows.map(augment, num_parallel_calls=4).batch(32):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((batch @ w) ** 2)
            optimizer.apply([tape.gradient(loss, w)], [w])
    """)
    (finding,) = detcheck("run", *train.command).report["findings"]
    assert train.at("draw") in [finding["source"], *lines_of(finding)]
