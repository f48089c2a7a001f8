"""State outside modules, and what a program saves or logs."""

import pytest


@pytest.mark.parametrize(
    ("holder", "write", "name"),
    [
        ("slow = [p.detach().clone() for p in model.parameters()]", "slow[0].div_(step)", "slow.0"),
        ("slow = {'w': model[0].weight.detach().clone()}", "slow['w'] = slow['w'] / step", "slow.w"),
        ("model.queue = torch.ones(9)", "model.queue.data.div_(step)", "model.queue"),
    ],
)
def test_a_nan_in_state_that_is_never_saved_is_an_error_named_by_its_variable(
    detcheck, small_program, holder, write, name
):
    train = small_program(f"""
        def main():
            {holder}
            for step in (3, 2, 1, 0):
                train()
                {write}  # write
        main()
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("kind", "source", "tensors") == [("nonfinite", train.at("write"), [name])]


@pytest.mark.parametrize(
    ("holder", "held", "name"),
    [
        ("{model[0].weight: copy()}", "slow[model[0].weight]", "slow.0"),
        ("collections.namedtuple('Slow', 'w')(copy())", "slow.w", "slow.w"),
        (
            "dataclasses.make_dataclass('Slow', ['w'], namespace={'__slots__': ['w']})(copy())",
            "slow.w",
            "slow.w",
        ),
        ("(lambda w: lambda: w)(copy())", "slow()", "slow.w"),
    ],
)
def test_state_is_found_under_any_key_and_in_slots_and_closures(detcheck, small_program, holder, held, name):
    train = small_program(f"""
        import collections, dataclasses
        copy = model[0].weight.detach().clone
        slow = {holder}
        for step in (2, 1, 0):
            train()
            {held}.div_(step)  # write
    """)
    assert detcheck("run", *train.command).blamed("source", "tensors") == [(train.at("write"), [name])]


def test_scores_times_and_waiting_batches_of_a_parameters_shape_are_no_copies(detcheck, small_program):
    train = small_program("""
        import collections, time
        scores, spent, waiting = {}, torch.zeros(5), collections.deque()
        batches = iter(torch.randn(20, 5, 3))
        for step in range(5):
            while len(waiting) < 1 + os.urandom(1)[0] % 4:
                waiting.append(next(batches).clone())
            update(optimizer, model(waiting.popleft()).square().mean())
            scores["by_class"] = torch.tensor([step + 1.0, 0]) / torch.tensor([4, 0])
            spent[step] = time.process_time()
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


def test_an_average_that_differs_between_runs_is_an_error(detcheck, small_program):
    train = small_program("""
        slow = {name: p.detach().clone() for name, p in model.named_parameters()}
        for step in range(4):
            train()
            for name, p in model.named_parameters():
                slow[name].lerp_(p.detach(), random.random())  # average
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("kind", "source") == [("nondeterministic", train.at("average"))]


def test_buffers_that_start_as_garbage_or_nan_and_batches_with_gaps_are_no_findings(detcheck, small_program):
    train = small_program("""
        junk = [torch.full((40, 3), random.SystemRandom().random()) for _ in range(50)]
        del junk
        replay, history, total = torch.empty(40, 3), torch.full((20,), float("nan")), torch.zeros(())
        for step in range(5):
            batch = {"y": torch.tensor([[1.0, float("nan")]] * 7) * step}
            loss = (model(x) - batch["y"].nan_to_num()).square().mean()
            update(optimizer, loss)
            replay[step], history[step] = x[0], loss.detach()
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


def test_state_that_is_put_back_after_the_last_step_is_no_error(detcheck, small_program):
    train = small_program("""
        model.register_buffer("mean", torch.zeros(2))
        for step in (2, 1, 0):
            model.mean += torch.ones(2) / step
            train()
        if "mend" in sys.argv:
            model.mean.zero_()
    """)
    assert [detcheck("run", *train.command, word).status for word in ("keep", "mend")] == [1, 0]


@pytest.mark.parametrize(
    "save",
    [
        "torch.save({'scores': scores}, 'out.pt')",
        "numpy.save('scores.npy', scores.numpy())",
        "numpy.savez('out.npz', scores=numpy.concatenate([scores.numpy()] * 2))",
        "pickle.dump({'scores': scores}, open('out.pkl', 'wb'))",
        "safetensors.torch.save_file({'scores': scores}, 'out.safetensors')",
        "safetensors.torch.save({'scores': scores})",
        "out = Out(); out.scores, out.whole = scores, out; torch.save(out, 'out.pt')",
    ],
)
def test_a_nan_that_is_saved_after_training_is_an_error_at_its_origin(detcheck, small_program, save):
    train = small_program(f"""
        import numpy, pickle, safetensors.torch
        class Out: pass
        train(), train()
        scores = model(x).detach().log()  # log
        {save}
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("source", "tensors") == [(train.at("log"), ["scores"])]
    assert result.findings("warning") == []


def test_a_checkpoint_may_hold_times_generators_masks_and_a_best_loss_of_inf(detcheck, small_program):
    train = small_program("""
        import numpy, time
        model.register_buffer("mask", torch.full((3, 3), -torch.inf).triu(1))
        laps, began = [], time.perf_counter()
        for step in range(4):
            train()
            laps.append(time.perf_counter() - began)
            if os.urandom(1)[0] % 2:
                torch.save(model.state_dict(), "now_and_then.pt")
        own = torch.Generator()
        own.seed()
        saved = {"model": model.state_dict(), "best": torch.tensor(torch.inf), "g": own.get_state()}
        torch.save(saved | {"laps": torch.tensor(laps), "numpy": numpy.random.get_state()}, "last.pt")
        numpy.save("log.npy", numpy.array([laps, laps]))
        numpy.save("table.npy", numpy.array([laps, laps], "float32"))
        torch.save({"table": torch.tensor([laps, laps])}, "table.pt")
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])


@pytest.mark.parametrize("rest", ["}, f'{time.strftime(\"%Y\")}.pt'", ", 'took': time.time()}, 'out.pt'"])
def test_a_time_in_the_files_name_or_under_another_key_excuses_no_result(detcheck, small_program, rest):
    train = small_program(f"""
        import time
        train(), train()
        torch.save({{"scores": model(x)[:, 0].detach() * random.random(){rest})  # save
    """)
    assert detcheck("run", *train.command).blamed("source", "tensors") == [(train.at("save"), ["scores"])]


def test_a_saved_tensor_that_differs_is_an_error_and_a_trace_has_it(detcheck, small_program):
    train = small_program("""
        train(), train()
        torch.save({"codes": model(x).detach() * random.random()}, "codes.pt")  # save
    """)
    assert detcheck("run", *train.command).blamed("source", "tensors") == [(train.at("save"), ["codes"])]
    for name in "ab":
        detcheck("record", "--trace", name, *train.command)
    assert detcheck("diff", "a", "b").report["divergence"]["tensors"] == ["codes"]


@pytest.mark.parametrize("show", ["print(recall)", "log = f'{recall:.2f}'", "recall.reshape(1).tolist()"])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_nan_that_is_only_logged_is_a_warning_at_its_origin(detcheck, small_program, show, steps_before):
    train = small_program(f"""
        for _ in range({steps_before}): train()
        recall = (x > 9).sum() / (x > 8).sum()  # recall
        {show}
        for _ in range(2 - {steps_before}): train()
    """)
    result = detcheck("run", *train.command)
    assert result.status == 0
    assert [one["source"] for one in result.findings("warning")] == [train.at("recall")]


def test_logging_the_norm_of_gradients_that_a_scaler_skips_is_no_finding(detcheck, small_program):
    train = small_program("""
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
        for step in range(8):
            with torch.autocast("cpu", torch.float16):
                loss = model(x).float().square().mean()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            print(norm.item())
    """)
    result = detcheck("run", *train.command)
    assert (result.status, result.report["findings"]) == (0, [])
    assert result.report["coverage"]["skipped_updates"] > 0


def test_tensorflow_weights_that_change_before_saving_and_a_logged_nan(detcheck, tf_program):
    train = tf_program("""
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
        model.compile("sgd", "mse", jit_compile=False)
        model.fit(normal(8, 3), normal(8, 2), batch_size=4, verbose=0)
        print(float(tf.sqrt(-tf.reduce_sum(model(normal(1, 3)) ** 2))))  # root
        model.weights[0].assign(model.weights[0] * np.random.default_rng().random())  # prune
        model.save_weights("last.weights.h5")
    """)
    result = detcheck("run", *train.command)
    assert result.blamed("kind", "source") == [("nondeterministic", train.at("prune"))]
    assert [one["source"] for one in result.findings("warning")] == [train.at("root")]


def test_quantised_tensors_are_followed(detcheck, small_program):
    train = small_program("""
        for step in range(2):
            scale = 0.1 if "fixed" in sys.argv else random.random()
            small = torch.quantize_per_tensor(x, scale, 0, torch.qint8)  # quantise
            update(optimizer, model(small.t().contiguous().t().dequantize()).square().mean())
        torch.save(torch.ao.quantization.quantize_dynamic(model).state_dict(), "small.pt")
    """)
    assert detcheck("run", *train.command).blamed("source") == [(train.at("quantise"),)]
    assert detcheck("run", *train.command, "fixed").status == 0
