"""Checkpoints that a model writes and starts from."""

import json
import random
import signal
import subprocess
import time

import pytest
from graphs import node, normal, trained
from safetensors.numpy import load_file, save_file


def test_lost_moments_are_named(detcheck):
    result = detcheck("resume", detcheck.examples / "forgotten_moments.json", "--at", 4)
    [error] = result.errors
    assert (error["kind"], error["step"], error["fix"]["verified"]) == ("resume", 4, True)
    assert [(change["name"], change["change"]) for change in error["changes"]] == [
        ("optimizer.m:embedding", "initial"),
        ("optimizer.v:embedding", "initial"),
    ]


def running_mean_model(**keys):
    forward = [
        node("put", "Assign", "scratch", "x"),
        node("mixed", "Add", "mean", "scratch"),
        node("half", "Mul", "mixed", 0.5),
        node("keep", "Assign", "mean", "half"),
        node("scores", "MatMul", "half", "w"),
        node("thinned", "Dropout", "scores", 0.2, True),
        node("squared", "Mul", "thinned", "thinned"),
    ]
    state = {"mean": {"shape": [5, 4], "fill": 0}, "scratch": {"shape": [5, 4], "fill": 0}}
    return trained(forward, inputs={"x": normal(5, 4)}, parameters={"w": normal(4, 3)}, state=state) | keys


def test_losing_what_is_never_read_again_is_a_note(detcheck):
    result = detcheck("resume", running_mean_model(checkpoint={"exclude": ["scratch"]}))
    assert (result.status, [note["tensors"] for note in result.findings("note")]) == (0, [["scratch"]])


def test_each_loss_has_its_own_id(detcheck):
    models = [
        running_mean_model(optimizer={"type": "Adam"}, checkpoint={"exclude": [name]})
        for name in ("mean", "*.v:w")
    ]
    assert len({detcheck("resume", model).errors[0]["id"] for model in models}) == 2


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_one_workers_own_state_is_lost_though_another_still_has_that_value(detcheck, mode):
    forward = [node("more", "Add", "count", "worker"), node("keep", "Assign", "count", "more")]
    state = {"count": {"values": 0, "dtype": "int64", "per_worker": True}}
    model = {"state": state, "forward": forward, "workers": {"count": 2, "mode": mode}}
    [error] = detcheck("resume", model | {"checkpoint": {"exclude": ["count"]}}).errors
    assert (error["rank"], [change["change"] for change in error["changes"]]) == (1, ["initial"])


def test_a_half_full_accumulator_matters_only_inside_its_window(detcheck):
    model = running_mean_model(accumulate=3, checkpoint={"exclude": ["optimizer.accumulated:*"]})
    assert detcheck("resume", model, "--at", 3).status == 0
    assert detcheck("resume", model, "--at", 4).blamed("kind", "tensors") == [
        ("resume", ["optimizer.accumulated:w"])
    ]


@pytest.mark.slow
def test_stopping_anywhere_under_any_settings_ends_on_the_same_bits(detcheck):
    for seed in range(120):
        pick = random.Random(seed).choice
        optimizers = [{"type": kind} for kind in ("Adam", "AdamW", "RMSprop", "Adagrad", "LAMB")]
        optimizers += [{"type": "SGD", "momentum": 0.9, "dampening": 0.5}, {"type": "Adam", "amsgrad": True}]
        model = running_mean_model(
            seed=pick([seed, None]),
            optimizer=pick(optimizers),
            precision=pick(["float32", "float64", "mixed_float16", "mixed_bfloat16"]),
            loss_scale=pick([1, 64, {"initial": 2**19, "growth_interval": 2}]),
            accumulate=pick([1, 2, 3]),
            clip_norm=pick([None, 0.5]),
            checkpoint={"shards": pick([1, 2, 3, 7])},
            workers={"count": pick([1, 1, 2, 3]), "mode": pick(["sync", "async"])},
        )
        result = detcheck("resume", model, "--at", pick(range(1, 10)))
        updates = result.report["runs"][0]["steps"] // model["accumulate"]
        never_trains = result.report["coverage"]["skipped_updates"] == updates
        assert (result.status, result.report["findings"]) == (2 * never_trains, []), seed
        assert ("every update was skipped" in result.stdout) == never_trains, seed
        whole, resumed = result.report["runs"]
        assert whole["fingerprint"] == resumed["fingerprint"], seed
        assert whole["losses"][-resumed["steps"] :] == resumed["losses"], seed


def test_a_checkpoint_loads_at_another_shard_count_and_knows_its_step(detcheck):
    model = running_mean_model(optimizer={"type": "Adam"})
    detcheck("record", model, "--set", "steps=6,checkpoint.shards=3", "--save", "three.safetensors")
    parts = load_file(detcheck.folder / "three.safetensors")
    assert [parts[f"mean/part_{number}"].shape for number in range(3)] == [(2, 4), (2, 4), (1, 4)]
    changes = "steps=4,checkpoint.shards=2,start.checkpoint=three.safetensors"
    detcheck("record", model, "--set", changes, "--save", "two.safetensors")
    detcheck("record", model, "--save", "whole.safetensors")
    assert detcheck("diff", "two.safetensors", "whole.safetensors").status == 0

    del parts["mean/part_1"]
    save_file(parts, detcheck.folder / "three.safetensors")
    result = detcheck("record", model, "--set", changes)
    assert result.status == 2
    assert "`mean`: part_1 is missing" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--at", 0], "steps 0 to 9"),
        (["--at", 10], "steps 0 to 9"),
        (["--resumed", "true"], "for a program"),
        (["--set", 'checkpoint.exclude=["maen"]'], "did you mean `mean`"),
    ],
)
def test_bad_usage(detcheck, arguments, message):
    result = detcheck("resume", running_mean_model(), *arguments)
    assert result.status == 2
    assert message in result.stderr


@pytest.mark.parametrize("name", ["saved.safetensors", "link.safetensors"])
def test_a_writer_killed_in_mid_save_leaves_the_old_checkpoint_whole(detcheck, name):
    saved = detcheck.folder / "saved.safetensors"
    (detcheck.folder / "link.safetensors").symlink_to(saved)
    model = {"steps": 1, "state": {"big": {"shape": [4096, 8192], "fill": 2}}}
    for _ in range(20):
        detcheck("record", {"state": {"small": [1, 2]}}, "--save", saved)
        old = saved.read_bytes()
        command = [detcheck.executable, "record", detcheck.model(json.dumps(model)), "--save", name]
        with subprocess.Popen(command, cwd=detcheck.folder, stdout=subprocess.DEVNULL) as writer:
            while writer.poll() is None and not any(detcheck.folder.glob("*.part")):
                time.sleep(0.001)
            writer.send_signal(signal.SIGKILL)
        # The draft is left only if the kill came in time.
        if any(detcheck.folder.glob("*.part")):
            assert saved.read_bytes() == old
            assert load_file(saved)["small"].tolist() == [1, 2]
            return
    pytest.fail("no writer was caught in mid-save")
