import json
import resource
import struct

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
    result = diff(detcheck, {}, {})
    assert (result.status, result.report["inconclusive"]) == (2, "the checkpoints hold no tensor")


def test_unknown_types_are_compared_by_their_bytes(detcheck):
    for name, last in (("a", "x"), ("b", "y")):
        np.savez(detcheck.folder / f"{name}.npz", words=np.array(["w", last]))
    same = detcheck("diff", "a.npz", "a.npz")
    assert same.status == 0
    assert "`<U1`" in same.report["coverage"]["not_seen"][0]
    assert changes_of(detcheck("diff", "a.npz", "b.npz"))["words"]["size"]["differing"] == 1


def save_both_ways(tensors, path):
    torch.save(tensors, path.with_suffix(".pt"))
    save_torch(tensors, path.with_suffix(".safetensors"))


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_has_the_value_that_pytorch_gives_it(detcheck, kind):
    dtype = getattr(torch, f"float8_{kind}")
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    values = every.float()
    finite = values.isfinite().nonzero().flatten().tolist()
    save_both_ways({"all": every} | {str(at): every[at].clone() for at in finite}, detcheck.folder / "a")
    save_both_ways({"all": every} | {str(at): every[1].clone() for at in finite}, detcheck.folder / "b")
    for files in (("a.pt", "b.safetensors"), ("a.safetensors", "b.pt")):
        result = detcheck("diff", *files)
        [held] = result.findings("warning")[0]["changes"]
        assert held["detail"] == f"{values.isnan().sum()} NaN and {values.isinf().sum()} Inf in each"
        sizes = {int(name): change["size"] for name, change in changes_of(result).items()}
        assert {at: size["first"] for at, size in sizes.items()} == {
            at: values[at] for at in finite if at != 1
        }
        assert sizes[100]["ulps"] == 99


def test_a_complex_element_counts_once_if_either_part_is_nan_or_inf(detcheck):
    healthy = np.ones((2, 3), np.complex64)
    broken = healthy.copy()
    broken[0] = complex(np.nan, np.nan), complex(1, np.nan), complex(1, np.inf)
    np.savez(detcheck.folder / "healthy.npz", w=healthy)
    np.savez(detcheck.folder / "broken.npz", w=np.asfortranarray(broken.astype(">c8")))
    save_both_ways({"w": torch.from_numpy(broken)}, detcheck.folder / "broken")
    for file in ("broken.npz", "broken.pt", "broken.safetensors"):
        change = changes_of(detcheck("diff", "healthy.npz", file))["w"]
        assert (change["change"], change["detail"]) == (
            "nonfinite",
            "0 NaN and 0 Inf against 2 NaN and 1 Inf",
        )
    assert detcheck("diff", "broken.npz", "broken.pt").status == 0


def test_npy_files(detcheck):
    nudged = TABLE.astype(np.complex128)
    np.save(detcheck.folder / "a.npy", nudged)
    torch.save(torch.from_numpy(nudged), detcheck.folder / "a.pt")
    nudged[4, 1] += 2j
    np.save(detcheck.folder / "b.npy", nudged)
    assert detcheck("diff", "a.npy", "a.pt").status == 0
    size = changes_of(detcheck("diff", "a.npy", "b.npy"))["tensor"]["size"]
    assert (size["differing"], size["total"], size["worst"], size["second"]) == (1, 48, [4, 1, 1], 2)


@pytest.mark.parametrize(
    ("metadata", "status", "expected"),
    [
        ({"detcheck.step": "3"}, 0, []),
        ({"detcheck.step": "4"}, 1, [("error", "detcheck.step", "3 against 4")]),
        (None, 0, [("warning", "detcheck.step", "3 against none")]),
        ({"detcheck.step": "3", "by": "you"}, 0, [("note", "by", "me against you")]),
    ],
)
def test_metadata(detcheck, metadata, status, expected):
    save_file({"w": TABLE}, detcheck.folder / "a.safetensors", {"detcheck.step": "3", "by": "me"})
    save_file({"w": TABLE}, detcheck.folder / "b.safetensors", metadata)
    result = detcheck("diff", "a.safetensors", "b.safetensors")
    found = [
        (finding["severity"], change["name"], change["detail"])
        for finding in result.report["findings"]
        for change in finding["changes"]
    ]
    assert (result.status, found) == (status, expected)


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


@pytest.mark.slow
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


def test_a_trace_is_not_compared_with_a_checkpoint(detcheck):
    detcheck("record", detcheck.examples / "classifier.json", "--trace", "t", "--save", "s.safetensors")
    result = detcheck("diff", "t", "s.safetensors")
    assert result.status == 2
    assert "no checkpoint" in result.stderr
