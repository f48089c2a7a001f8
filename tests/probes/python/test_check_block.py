"""`detcheck.check()`, in this very process."""

import builtins
import gc
import importlib
import os
import weakref

import pytest
import torch


@pytest.fixture
def package(detcheck, monkeypatch):
    monkeypatch.setenv("PATH", str(detcheck.executable.parent), prepend=os.pathsep)
    monkeypatch.chdir(detcheck.folder)
    return importlib.import_module("detcheck")


def train(model, inputs):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in inputs:
        optimizer.zero_grad()
        model(x.log()).sum().backward()
        optimizer.step()


def test_a_healthy_block_passes_and_leaves_nothing_behind(package):
    before = (builtins.open, torch.autograd.backward, torch.Tensor.item, torch.manual_seed)
    with package.check() as report:
        train(torch.nn.Linear(2, 1), torch.ones(3, 2))
    assert (report["verdict"], report["runs"][0]["steps"]) == ("pass", 3)
    assert report["coverage"]["replays"] > 0
    assert before == (builtins.open, torch.autograd.backward, torch.Tensor.item, torch.manual_seed)
    assert torch._C._len_torch_dispatch_stack() == 0


def test_a_fault_raises_with_the_names_of_a_model_built_earlier(package):
    model = torch.nn.Sequential(torch.nn.Linear(2, 1))
    inputs = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    with pytest.raises(package.CheckFailed, match="test_check_block.py"), package.check() as report:
        train(model, inputs)
    (finding,) = report["findings"]
    assert (finding["op"], finding["step"]) == ("log", 1)
    assert any(name.endswith("0.weight") for name in finding["tensors"])


def test_a_block_without_ops_does_not_pass(package):
    with pytest.raises(package.CheckFailed, match="no op was seen"), package.check():
        pass


def test_the_blocks_own_exception_is_kept(package):
    with pytest.raises(KeyError), package.check() as report:
        train(torch.nn.Linear(2, 1), torch.ones(1, 2))
        raise KeyError
    assert report["verdict"] == "inconclusive"
    assert "KeyError" in report["inconclusive"]


def test_bad_options_are_refused(package):
    with pytest.raises(RuntimeError, match="cannot read the --allow file"), package.check(allow="missing"):
        pass


def test_pin_covers_its_own_ops_in_both_passes_and_no_others(package):
    seen = []

    class Look(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append((function.__name__, torch.are_deterministic_algorithms_enabled()))
            return function(*args, **(kwargs or {}))

    x = torch.ones(2, requires_grad=True)
    with Look():
        with package.torch.pin():
            y = x.tanh()
        y.sigmoid().sum().backward()
    pinned = {name for name, is_pinned in seen if is_pinned}
    assert pinned - {"detach.default"} == {"tanh.default", "tanh_backward.default"}
    assert not torch.are_deterministic_algorithms_enabled()


def test_what_a_block_writes_stands(package, tmp_path):
    (tmp_path / "best.pt").write_text("old")
    with package.check():
        train(torch.nn.Linear(2, 1), torch.ones(1, 2))
        (tmp_path / "best.pt").write_text("new")
    assert (tmp_path / "best.pt").read_text() == "new"


@pytest.mark.parametrize("block", ["check", "watch"])
def test_a_block_does_not_keep_its_model_alive(package, block):
    model = torch.nn.Linear(2, 1)
    weight = weakref.ref(model.weight)
    with getattr(package, block)():
        train(model, torch.ones(3, 2))
    del model
    gc.collect()
    assert weight() is None
