"""`diff` compares all that two folders hold."""

import argparse
import json
import pickle
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from test_checkpoint_diff import changes_of

ONES, TWOS = torch.ones(3), torch.full((3,), 2.0)
WEIGHTS = {"model.safetensors": {"w": ONES}}


def write(folder, files):
    for name, contents in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, bytes):
            path.write_bytes(contents)
        elif path.suffix == ".json":
            path.write_text(json.dumps(contents))
        elif path.suffix == ".safetensors":
            save_file(contents, path)
        elif path.suffix == ".npy":
            np.save(path, contents)
        else:
            torch.save(contents, path)


def diff(detcheck, first, second, *options):
    write(detcheck.folder / "a", first)
    write(detcheck.folder / "b", second)
    return detcheck("diff", "a", "b/", *options)


def kinds_of(findings):
    return {change["name"]: change["change"] for finding in findings for change in finding["changes"]}


def trainer_folder(run, seed=0):
    return WEIGHTS | {
        "optimizer.pt": {"state": {0: {"exp_avg": ONES + seed}}},
        "scheduler.pt": {"last_epoch": 4 + seed},
        "rng_state.pth": {"numpy": np.random.RandomState(seed).get_state()},
        "random_states_0.pkl": {"step": 1 + seed},
        "training_args.bin": argparse.Namespace(output_dir=run),
        "trainer_state.json": {"train_runtime": len(run)},
        "config.json": {"hidden_size": 3},
        f"runs/events.out.tfevents.{run}": b"\x18\0\0\0",
        "stdout": f"\x1b[1m{run}: 100%|\u2588\u2588|\r".encode(),
        ".git/index": b"\0" + run.encode(),
    }


def test_two_healthy_runs_pass_with_a_note(detcheck):
    result = diff(detcheck, trainer_folder("one"), trainer_folder("other"))
    assert (result.status, result.report["coverage"]["not_seen"]) == (0, [])
    assert kinds_of(result.findings("note")) == {
        "training_args.bin": "different",
        "trainer_state.json": "different",
        "stdout": "different",
        "runs/events.out.tfevents.one": "missing",
        "runs/events.out.tfevents.other": "extra",
    }


def test_every_file_of_a_trainer_is_compared_in_one_interpreter_for_each_side(detcheck):
    python = detcheck.folder / "python"
    python.write_text(f'#!/bin/sh\necho >> "$0.starts"\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    result = diff(detcheck, trainer_folder("run"), trainer_folder("run", seed=1), "--python", python)
    assert set(changes_of(result)) == {
        "optimizer.pt:state.0.exp_avg",
        "scheduler.pt:last_epoch",
        "rng_state.pth:numpy.1",
        "random_states_0.pkl:step",
    }
    assert python.with_suffix(".starts").read_text() == "\n\n"


def test_subfolders_and_files_on_one_side(detcheck):
    def files(value):
        return WEIGHTS | {"unet/deep/model.safetensors": {"w": value}, "ema/w.npy": value.numpy()}

    result = diff(
        detcheck,
        files(ONES) | {"optimizer.pt": {"m": ONES}},
        files(TWOS) | {"vae/x.safetensors": {"w": ONES}},
    )
    assert kinds_of(result.errors) == {
        "unet/deep:w": "different",
        "ema/w.npy": "different",
        "optimizer.pt:m": "missing",
        "vae:w": "extra",
    }


def test_links_are_followed_but_not_round_a_loop(detcheck):
    for side, value in (("a", ONES), ("b", TWOS)):
        write(detcheck.folder, {f"{side}/notes.txt": b"", f"{side}_store/model.safetensors": {"w": value}})
        for name, target in (("best", f"../{side}_store"), ("loop", "."), ("gone.pt", "nowhere")):
            (detcheck.folder / side / name).symlink_to(target)
    result = detcheck("diff", "a", "b")
    assert set(changes_of(result)) == {"best:w"}
    assert "gone.pt" in result.report["inconclusive"]


def test_the_step_of_a_checkpoint_in_a_subfolder(detcheck):
    for side, step in (("a", "3"), ("b", "4")):
        (detcheck.folder / side / "last").mkdir(parents=True)
        save_file({"w": ONES}, detcheck.folder / side / "last/state.safetensors", {"detcheck.step": step})
    assert changes_of(detcheck("diff", "a", "b"))["last:detcheck.step"]["detail"] == "3 against 4"


def test_weights_keep_their_names_in_any_sharding(detcheck):
    shards = {"pytorch_model-1.bin": {"u": ONES}, "pytorch_model-2.bin": {"w": TWOS}}
    index = {"weight_map": {"u": "pytorch_model-1.bin", "w": "pytorch_model-2.bin"}}
    write(detcheck.folder / "bins", shards | {"pytorch_model.bin.index.json": index})
    write(detcheck.folder / "bin", {"pytorch_model.bin": {"u": ONES, "w": TWOS}})
    write(
        detcheck.folder / "loose", {"1.safetensors": {"u": ONES}, "2.safetensors": {"w": TWOS}, "c.json": {}}
    )
    save_file({"u": ONES, "w": -ONES}, detcheck.folder / "other.safetensors")
    for path in ("bins", "bins/pytorch_model.bin.index.json", "loose"):
        assert detcheck("diff", path, "bin").status == 0
        assert kinds_of(detcheck("diff", path, "other.safetensors").errors) == {"w": "different"}


def test_files_that_hold_the_same_names_are_told_apart(detcheck):
    sharded = {
        "1.safetensors": {"w": ONES},
        "model.safetensors.index.json": {"weight_map": {"w": "1.safetensors"}},
    }
    result = diff(
        detcheck, WEIGHTS | {"ema.safetensors": {"w": ONES}}, sharded | {"ema.safetensors": {"w": TWOS}}
    )
    assert kinds_of(result.errors) == {"ema.safetensors:w": "different"}


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("tf_model.h5", b"text"),
        ("state.pkl", pickle.dumps(np.ones(2))),
        ("sub/weights", np.float32([1, 2]).tobytes()),
        ("weights.raw", np.float32([0.1, 0.2]).tobytes()),
        ("cut.pt", b"PK\x03\x04 cut/data.pkl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_may_hold_tensors_rules_out_a_pass_unless_it_is_the_same(detcheck, name, contents):
    for second in ({}, {name: contents[:-1] + b"!"}):
        result = diff(detcheck, WEIGHTS | {name: contents}, WEIGHTS | second)
        assert (result.status, result.report["verdict"]) == (2, "inconclusive")
        assert f"`{name}`" in result.report["inconclusive"]
    assert diff(detcheck, {}, {name: contents}).status == 0
    result = diff(detcheck, {}, {name: b"\0", "model.safetensors": {"w": TWOS}})
    assert result.status == 1
    assert f"`{name}`" in result.report["coverage"]["not_seen"][0]


def test_files_that_no_interpreter_could_read_are_named(detcheck):
    result = diff(detcheck, trainer_folder("run"), trainer_folder("run", seed=1), "--python", "./absent")
    assert (result.status, result.errors, len(result.report["coverage"]["not_seen"])) == (2, [], 4)
    assert "./absent could not read it" in result.stdout


def test_tensors_are_not_called_missing_from_a_file_that_could_not_be_read(detcheck):
    result = diff(detcheck, WEIGHTS | {"optimizer.pt": {"m": ONES}}, WEIGHTS | {"optimizer.pt": b""})
    assert (result.status, result.errors) == (2, [])
    assert "`optimizer.pt` may hold tensors, could not be read" in result.report["inconclusive"]


def test_folders_without_tensors_do_not_pass(detcheck):
    result = diff(detcheck, {"train.log": b"done"}, {"train.log": b"done"})
    assert (result.status, result.report["inconclusive"]) == (2, "the checkpoints hold no tensor")


def test_a_damaged_safetensors_file_is_refused_even_if_both_have_it(detcheck):
    files = WEIGHTS | {"sub/model.safetensors": b"cut"}
    result = diff(detcheck, files, files)
    assert result.status == 2
    assert "a/sub/model.safetensors: the file is truncated" in result.stderr
