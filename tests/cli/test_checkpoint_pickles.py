"""`diff` on what PyTorch saves. The interpreter that reads it has no packages."""

import argparse
import collections
import enum
import os
import pathlib
import pickle
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from test_checkpoint_diff import changes_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def python_without_packages(tmp_path, monkeypatch):
    python = tmp_path / "bin" / "python3"
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("PATH", str(python.parent), prepend=os.pathsep)


def differing(detcheck, first, second, **options):
    torch.save(first, detcheck.folder / "a.ckpt", **options)
    torch.save(second, detcheck.folder / "b.ckpt", **options)
    result = detcheck("diff", "a.ckpt", "b.ckpt")
    assert result.report, result.stderr
    assert result.status == (1 if result.errors else 0), result.stdout
    return set(changes_of(result))


def test_pytorch_checkpoints(detcheck):
    model = torch.nn.Linear(3, 2, dtype=torch.bfloat16)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(3, dtype=torch.bfloat16)).sum().backward()
    optimizer.step()
    saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1, "tag": "first"}
    torch.save(saved, detcheck.folder / "a.pt")
    optimizer.state[model.bias]["exp_avg"].zero_()
    torch.save(saved | {"epoch": 2, "tag": "other"}, detcheck.folder / "b.pt")
    changes = changes_of(detcheck("diff", "a.pt", "b.pt"))
    assert {name: change["change"] for name, change in changes.items()} == {
        "optimizer.state.1.exp_avg": "zero",
        "epoch": "different",
        "tag": "different",
    }


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}])
def test_views_and_types_have_the_values_that_the_frameworks_give_them(detcheck, options):
    block = torch.randn(2, 3, 4, 5)
    types = ["float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "uint16", "bool"]
    tensors = {name: (9 * block.abs()).to(getattr(torch, name)).transpose(1, 3) for name in types} | {
        "channels_last": block.contiguous(memory_format=torch.channels_last),
        "rows": block[1, 1:],
        "stepped": block[:, ::2, 1:, 3],
        "expanded": block[0, 0, :, :1].expand(2, 4, 9),
        "one_repeated": block[1, 1, 1, 1].expand(3),
        "complex": torch.complex(block, -block).mT,
        "empty": block[:, :0],
        "parameter": torch.nn.Parameter(block),
    }
    plain = block.numpy()
    arrays = {
        "c_order": plain,
        "fortran_order": np.asfortranarray(plain),
        "big_endian": plain.astype(">f8"),
        "big_complex": (plain + 2j).astype(">c8"),
        "flags": plain > 0,
        "scalar": np.float32(0.1),
    }
    torch.save(tensors | arrays, detcheck.folder / "a.pt", **options)
    expected = {name: tensor.detach().clone().contiguous() for name, tensor in tensors.items()}
    expected |= {
        name: torch.tensor(np.array(a, a.dtype.newbyteorder("<"), order="C")) for name, a in arrays.items()
    }
    save_file(expected, detcheck.folder / "b.safetensors")
    result = detcheck("diff", "a.pt", "b.safetensors")
    assert (result.status, result.report["coverage"]["tensors"]) == (0, len(expected))


def test_quantised_tensors_with_the_same_integers(detcheck):
    integers = torch.tensor([[1, 2], [3, 4]], dtype=torch.int8)

    def per_tensor(scale=0.5, zero_point=1):
        return torch._make_per_tensor_quantized_tensor(integers, scale, zero_point)

    def per_channel(scale=0.5, zero_point=1, axis=0):
        scales, zero_points = torch.tensor([1, scale], dtype=torch.float64), torch.tensor([2, zero_point])
        return torch._make_per_channel_quantized_tensor(integers, scales, zero_points, axis)

    def packed(weight):
        layer = torch.ao.nn.quantized.Linear(2, 2)
        layer.set_weight_bias(weight, None)
        return layer.state_dict()

    def four_bits(last):
        return torch.quantize_per_tensor(torch.tensor([1.0, 2, 3, last]), 1, 0, torch.quint4x2)

    pairs = {
        "same": (per_channel(), per_channel()),
        "a": (per_tensor(), per_tensor(scale=0.25)),
        "b": (per_tensor(), per_tensor(zero_point=2)),
        "c": (per_channel(), per_channel(scale=0.25)),
        "d": (per_channel(), per_channel(zero_point=2)),
        "e": (per_channel(), per_channel(axis=1)),
        "f": (packed(per_tensor(0.5, 0)), packed(per_tensor(0.25, 0))),
        "g": (four_bits(4), four_bits(5)),
    }
    assert differing(detcheck, *({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))) == {
        "a.q_scale",
        "b.q_zero_point",
        "c.q_per_channel_scales",
        "d.q_per_channel_zero_points",
        "e.q_per_channel_axis",
        "f._packed_params._packed_params.0.q_scale",
        "g",
    }


class Scaled(torch.Tensor):
    pass


def test_what_else_makes_up_a_tensor(detcheck):
    def tensors(other):
        scaled = torch.ones(2).as_subclass(Scaled)
        scaled.scale = torch.tensor(2.0 + other)
        complex_ones = torch.full((2,), 1j)
        return {
            "scaled": scaled,
            "coo": torch.tensor([0, 2.0 + other]).to_sparse(),
            "csr": torch.eye(2).roll(other, 1).to_sparse_csr(),
            "lazy": complex_ones.conj() if other else complex_ones,
        }

    assert differing(detcheck, tensors(0), tensors(1)) == {
        "scaled.scale",
        "coo.values",
        "csr.plain_indices",
        "lazy.conj",
    }


class Settings(dict):
    class Mode(enum.Enum):
        FAST = 1
        EXACT = 2


@pytest.mark.parametrize("protocol", [2, 4])
def test_objects_are_compared_by_their_attributes(detcheck, protocol):
    def saved(lr, mode, word):
        arguments = argparse.Namespace(lr=lr, mode=mode, data=pathlib.Path(word), weights=torch.tensor([lr]))
        arguments.itself = arguments
        return {
            "hyper_parameters": arguments,
            "settings": Settings(word=word, same={"a", "b", Settings.Mode.FAST}),
            "counts": collections.Counter(["one", "two", word]),
            "recent": collections.deque([1.0, lr], 5),
            "words": {"one", word},
            "objects": np.array([None, word]),
        }

    first = saved(0.1, Settings.Mode.FAST, "one")
    assert (
        differing(detcheck, first, saved(0.1, Settings.Mode.FAST, "one"), pickle_protocol=protocol) == set()
    )
    assert differing(detcheck, first, saved(0.2, Settings.Mode.EXACT, "two"), pickle_protocol=protocol) == {
        *(f"hyper_parameters.{name}" for name in ("lr", "mode", "data", "weights")),
        *("settings.word", "counts.one", "counts.two", "recent.1", "words", "objects.flat.1"),
    }


def test_generators_states(detcheck):
    def states(seed):
        return {
            "python": random.Random(seed).getstate(),
            "legacy": np.random.RandomState(seed).get_state(),
            "state": np.random.default_rng(seed).bit_generator.state,
            "generator": np.random.default_rng(seed),
        }

    assert differing(detcheck, states(1), states(1)) == set()
    names = differing(detcheck, states(1), states(2))
    of_generator = {name for name in names if name.startswith("generator.")}
    assert names - of_generator == {"python.1", "legacy.1", "state.state.state", "state.state.inc"}
    assert any(name.endswith(".state.state") for name in of_generator)


def test_a_whole_module_and_its_optimizer(detcheck):
    def trained(activation):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), activation)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        model[0](torch.ones(2)).sum().backward()
        optimizer.step()
        return {"model": model, "optimizer": optimizer}

    first, second = trained(torch.nn.Tanh()), trained(torch.nn.Sigmoid())
    second["model"][1].running_var += 1
    second["optimizer"].state[second["model"][0].bias]["momentum_buffer"] += 1
    assert differing(detcheck, first, second) == {
        "model.1.running_var",
        "model.2.__class__",
        "optimizer.state.1.value.momentum_buffer",
    }


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_pickle_runs_no_code(detcheck):
    touched = detcheck.folder / "touched"
    (detcheck.folder / "planted.py").write_text(f"open({str(touched)!r}, 'w')")

    def payloads(last):
        return {
            "shell": Calls(os.system, f"touch {touched}"),
            "nested": Calls(pickle.loads, pickle.dumps(Calls(open, str(touched), "w"))),
            "import": Calls(__import__, "planted"),
            "eval": Calls(eval, f"open({str(touched)!r}, 'w'), {last}"),
        }

    assert differing(detcheck, payloads(1), payloads(2)) == {"eval"}
    for metadata in (pickle.dumps(payloads(1)), b"\x80\x02cplanted\nanything\n."):
        (detcheck.folder / ".metadata").write_bytes(metadata)
        result = detcheck("diff", ".metadata", ".metadata")
        assert result.status == 2
        assert "could not read it" in result.stderr
    assert not touched.exists()


def test_files_that_cannot_be_read_whole_are_refused(detcheck):
    folder = detcheck.folder
    torch.save({"w": torch.ones(999)}, folder / "whole.pt")
    (folder / "cut.pt").write_bytes((folder / "whole.pt").read_bytes()[:2000])
    with zipfile.ZipFile(folder / "whole.pt") as whole, zipfile.ZipFile(folder / "short.pt", "w") as short:
        for name in whole.namelist():
            short.writestr(name, whole.read(name)[:2000])
    torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save(folder / "script.pt")
    torch.save({"a.b": 1, "a": {"b": 2}}, folder / "twice.pt")
    (folder / "text.pt").write_text("version https://git-lfs.github.com/spec/v1")
    for name, is_zip in (("zips.pt", True), ("pickles.pt", False)):
        with (folder / name).open("wb") as file:
            for _ in range(2):
                torch.save({"w": torch.ones(999)}, file, _use_new_zipfile_serialization=is_zip)
    for file, cause in {
        "zips.pt": "more data than one call|BadZipFile",  # A recent Python refuses it first.
        "pickles.pt": "more data than one call",
        "cut.pt": "it is damaged",
        "short.pt": "past the end",
        "script.pt": "not one that `torch.save` wrote",
        "twice.pt": "more than one tensor is named `a.b`",
        "text.pt": "not a file that `torch.save` wrote",
        "absent.pt": "No such file",
    }.items():
        result = detcheck("diff", "whole.pt", file)
        assert result.status == 2 and file in result.stderr, result.stderr
        assert any(words in result.stderr for words in cause.split("|")), result.stderr


SAVE_DISTRIBUTED = """
import os, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

def state(place, last=34.0, lr=0.1):
    table = torch.arange(35.0).reshape(5, 7)
    table[4, 6] = last
    model = {"rows": place(table, 0), "columns": place(table, 1), "one": place(torch.ones(1), 0)}
    return {"model": model, "step": torch.tensor(3), "param_groups": [{"lr": lr, "betas": (0.9, 0.99)}]}

torch.save(state(lambda tensor, _: tensor), "plain.pt")
dcp.save(state(lambda tensor, _: tensor), checkpoint_id="one", no_dist=True)
child = os.fork()
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(child == 0), world_size=2)
mesh = init_device_mesh("cpu", (2,))
shard = lambda tensor, axis: distribute_tensor(tensor, mesh, [Shard(axis)])
dcp.save(state(shard), checkpoint_id="two")
dcp.save(state(shard, last=-1.0, lr=0.2), checkpoint_id="other")
dist.destroy_process_group()
if child:
    os.wait()
"""


@pytest.mark.slow
def test_distributed_checkpoints_from_other_numbers_of_ranks(detcheck):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", SAVE_DISTRIBUTED]
    subprocess.run(command, cwd=detcheck.folder, env=environment, check=True, timeout=300)
    for other in ("one", "plain.pt"):
        result = detcheck("diff", "two", other)
        assert (result.status, result.report["findings"], result.report["coverage"]["tensors"]) == (0, [], 7)
    changes = changes_of(detcheck("diff", "one", "other"))
    assert {name: change["size"]["worst"] for name, change in changes.items()} == {
        "model.rows": [4, 6],
        "model.columns": [4, 6],
        "param_groups.0.lr": [],
    }
    (detcheck.folder / "two/__1_0.distcp").unlink()
    result = detcheck("diff", "one", "two")
    assert result.status == 2
    assert "__1_0.distcp" in result.stdout
