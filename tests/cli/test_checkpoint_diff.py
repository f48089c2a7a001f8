import json
import resource
import struct
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from safetensors.torch import save_file as save_torch

TABLE = np.arange(24, dtype=np.float32).reshape(6, 4)


def diff(detcheck, first, second):
    save_file(first, detcheck.folder / "a.safetensors")
    save_file(second, detcheck.folder / "b.safetensors")
    return detcheck("diff", "a.safetensors", "b.safetensors")


def changes_of(result):
    return {change["name"]: change for error in result.errors for change in error["changes"]}


def test_each_way_to_differ_is_listed(detcheck):
    nudged, spoilt = TABLE.copy(), TABLE.copy()
    nudged[4, 1] = np.nextafter(np.nextafter(nudged[4, 1], 99), 99)
    spoilt[0, 0] = np.nan
    second = {
        "same": TABLE,
        "reshaped": TABLE.reshape(4, 6),
        "retyped": TABLE.astype(np.float16),
        "different": nudged,
        "nonfinite": spoilt,
        "zero": 0 * TABLE,
    }
    result = diff(detcheck, dict.fromkeys([*second, "missing"], TABLE), second | {"extra": TABLE})
    changes = changes_of(result)
    assert (result.status, len(changes)) == (1, 7)
    assert all(change["change"] == name for name, change in changes.items())
    size = changes["different"]["size"]
    assert (size["differing"], size["ulps"], size["worst"]) == (1, 2, [4, 1])


def test_shards_are_joined_in_their_numbers_order(detcheck):
    table = np.arange(24.0).reshape(12, 2)
    twelve = {f"table/part_{row}": table[row : row + 1] for row in range(12)}
    assert diff(detcheck, twelve, {"table/part_0": table[:5], "table/part_1": table[5:]}).status == 0
    del twelve["table/part_3"]
    assert "part_3 is missing" in changes_of(diff(detcheck, twelve, {"table": table}))["table"]["detail"]


def test_a_slots_shard_that_was_left_at_zero(detcheck):
    shards = {"w/part_0/Adam": TABLE[:3], "w/part_1/Adam": 0 * TABLE[3:]}
    changes = changes_of(diff(detcheck, {"w/Adam": TABLE}, shards))
    assert changes["w/Adam"]["detail"] == "part_1 is all zero in the second"


def test_a_mask_in_both_is_a_note_and_a_nan_in_both_a_warning(detcheck):
    for value, severity in ((-np.inf, "note"), (np.nan, "warning")):
        tensors = {"held": np.float32([1, value])}
        result = diff(detcheck, tensors, tensors)
        assert (result.status, [finding["severity"] for finding in result.report["findings"]]) == (
            0,
            [severity],
        )


def test_files_without_tensors_do_not_pass(detcheck):
    assert diff(detcheck, {}, {}).status == 2


def test_types_without_arithmetic_are_compared_by_their_bytes(detcheck):
    for name, last in (("a", 2), ("b", 4)):
        save_torch(
            {"w": torch.tensor([1, last]).to(torch.float8_e4m3fn)}, detcheck.folder / f"{name}.safetensors"
        )
    assert detcheck("diff", "a.safetensors", "a.safetensors").status == 0
    assert changes_of(detcheck("diff", "a.safetensors", "b.safetensors"))["w"]["size"]["differing"] == 1


@pytest.mark.parametrize("path", ["model", "model/model.safetensors.index.json"])
def test_an_index_against_an_npz_in_other_orders(detcheck, path):
    folder = detcheck.folder / "model"
    folder.mkdir()
    key = np.uint64([2**64 - 1])
    save_file({"a": TABLE, "key": key}, folder / "one.safetensors")
    save_file({"b": -TABLE}, folder / "two.safetensors")
    files = {"a": "one.safetensors", "key": "one.safetensors", "b": "two.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    np.savez_compressed(
        detcheck.folder / "all.npz", a=np.asfortranarray(TABLE), b=(-TABLE).astype(">f4"), key=key
    )
    result = detcheck("diff", path, "all.npz")
    assert (result.status, result.report["coverage"]["tensors"]) == (0, 3)
    (folder / "two.safetensors").unlink()
    result = detcheck("diff", path, "all.npz")
    assert result.status == 2
    assert "two.safetensors" in result.stderr


def test_it_streams(detcheck):
    elements = 2**28
    header = json.dumps(
        {"big": {"dtype": "F32", "shape": [elements], "data_offsets": [0, 4 * elements]}}
    ).encode()
    for name, last in (("a", 1), ("b", 2)):
        with (detcheck.folder / f"{name}.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            file.seek(4 * (elements - 1), 1)
            file.write(struct.pack("<f", last))

    def limit_heap():
        resource.setrlimit(resource.RLIMIT_DATA, (100 << 20, 100 << 20))

    result = detcheck("diff", "a.safetensors", "b.safetensors", preexec_fn=limit_heap)
    assert changes_of(result)["big"]["size"]["worst"] == [elements - 1]


def test_pytorch_checkpoints(detcheck):
    model = torch.nn.Linear(3, 2, dtype=torch.bfloat16)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3, dtype=torch.bfloat16)).sum().backward()
    optimizer.step()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1, "tag": "first"}
    torch.save(saved, detcheck.folder / "a.pt")
    optimizer.state[model.bias]["exp_avg"].zero_()
    torch.save(saved | {"epoch": 2, "tag": "other"}, detcheck.folder / "b.pt")
    changes = changes_of(detcheck("diff", "a.pt", "b.pt", "--python", sys.executable))
    assert {name: change["change"] for name, change in changes.items()} == {
        "optimizer.state.1.exp_avg": "zero",
        "epoch": "different",
        "tag": "different",
    }


class Touches:
    def __reduce__(self):
        return open, ("touched", "w")


def test_a_pickle_runs_no_code(detcheck):
    torch.save({"w": Touches()}, detcheck.folder / "a.pt")
    result = detcheck("diff", "a.pt", "a.pt", "--python", sys.executable)
    assert result.status == 2
    assert "weights_only" in result.stderr
    assert not (detcheck.folder / "touched").exists()


def test_a_trace_is_not_compared_with_a_checkpoint(detcheck):
    detcheck("record", detcheck.examples / "classifier.json", "--trace", "t", "--save", "s.safetensors")
    result = detcheck("diff", "t", "s.safetensors")
    assert result.status == 2
    assert "no checkpoint" in result.stderr
