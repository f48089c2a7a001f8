"""Runs imported models, and holds them to PyTorch."""

import copy
import os
import subprocess
import warnings

import ml_dtypes
import numpy as np
import pytest
import safetensors

TYPES = {
    "F16": "f2",
    "F32": "f4",
    "F64": "f8",
    "I32": "i4",
    "I64": "i8",
    "BOOL": "?",
    "BF16": ml_dtypes.bfloat16,
}


@pytest.fixture(autouse=True)
def executable_in_path(detcheck, monkeypatch):
    """`export` runs it to compare its model file with PyTorch."""
    monkeypatch.setenv("PATH", str(detcheck.executable.parent), prepend=os.pathsep)


@pytest.fixture
def final_tensors(detcheck):
    """What a model file holds after its steps, with its results if it has no loss."""

    def run(model, *options, may_be_nonfinite=False):
        saved = detcheck.folder / "final.safetensors"
        command = [detcheck.executable, "record", model, "--probe", "none", "--save", saved, *options]
        done = subprocess.run(command, cwd=detcheck.folder, capture_output=True, text=True)
        found_nonfinite = may_be_nonfinite and "error: NaN or Inf" in done.stdout
        assert done.returncode == (1 if found_nonfinite else 0), done.stdout + done.stderr
        tensors = safetensors.deserialize(saved.read_bytes())
        return {name: np.frombuffer(t["data"], TYPES[t["dtype"]]).reshape(t["shape"]) for name, t in tensors}

    return run


@pytest.fixture
def import_command(detcheck, python_with):
    with_onnx = python_with("onnx", "onnx.reference.ops")

    def run(*words, python=with_onnx):
        command = [detcheck.executable, "import", *words, "--python", python]
        return subprocess.run(command, cwd=detcheck.folder, capture_output=True, text=True)

    return run


def distance(values, exact):
    values, exact = np.asarray(values, np.float64), np.asarray(exact, np.float64)
    return np.linalg.norm(values - exact) / (np.linalg.norm(exact) or 1)


def torch_step(model, inputs, loss, target, dtype):
    """The loss, each gradient and each buffer after one step in training mode."""
    import torch

    def typed(tensors):
        return torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, tensors
        )

    model = copy.deepcopy(model).to(dtype).train()
    output = model(**typed(inputs)) if isinstance(inputs, dict) else model(*typed(inputs))
    value = output.loss if loss is None else loss(output) if target is None else loss(output, typed(target))
    value.backward()
    gradients = {
        f"optimizer.momentum:{name}": weight.grad
        for name, weight in model.named_parameters()
        if weight.grad is not None
    }
    return {"loss": value.detach(), **gradients}, dict(model.named_buffers())


@pytest.fixture
def check_export(detcheck, final_tensors):
    """Exports to model.json, and compares its first step with PyTorch's."""
    import torch

    from detcheck.torch import export

    def check(model, inputs, loss=None, target=None):
        # After one step, SGD's momentum is the gradient.
        optimizer = {"type": "SGD", "lr": 1e-4, "momentum": 0.9}
        warnings.filterwarnings("error", ".*(as PyTorch does|compared with PyTorch)")
        export(model, inputs, detcheck.folder / "model.json", loss=loss, target=target, optimizer=optimizer)
        # Another machine's native kernels might round some input of a Relu to the other side of zero.
        one_step = ("model.json", "--steps", "1", "--kernels", "reference")
        ours = final_tensors(*one_step)
        (ours["loss"],) = detcheck("record", *one_step).report["runs"][0]["losses"]
        theirs, buffers = torch_step(model, inputs, loss, target, torch.float32)
        for name, buffer in buffers.items():
            if not torch.equal(buffer, model.get_buffer(name)):
                assert distance(ours[name], buffer) < 1e-4, name
        errors = {name: distance(ours[name], value) for name, value in theirs.items()}
        if far := [name for name, error in errors.items() if not error < 1e-4]:
            exact, _ = torch_step(model, inputs, loss, target, torch.float64)
            for name in far:
                # Some gradients are all rounding, as that of a bias before a softmax is.
                own, allowed = distance(ours[name], exact[name]), distance(theirs[name], exact[name])
                print(f"{name} is {own:.1e} from float64, and PyTorch's {allowed:.1e}")
                assert own < 4 * allowed, name
        print(f"the worst error of the others is {max(errors[name] for name in errors.keys() - far):.1e}")
        print(f"{len(errors)} compared; median error {np.median(list(errors.values())):.1e}")

    return check


@pytest.fixture
def check_training(detcheck):
    """Gives the errors that `run` finds in model.json, once their fix and the reference kernels have held."""

    def check():
        result = detcheck("run", "model.json", "--threads", "2")
        assert result.status == 1, result.stdout + result.stderr
        for error in result.errors:
            assert (error["kind"], error["phase"], error["fix"]["verified"]) == (
                "nondeterministic",
                "backward",
                True,
            )
        runs = [
            detcheck("record", "model.json", "--kernels", "reference", "--threads", threads).report["runs"][0]
            for threads in (1, 2)
        ]
        assert runs[0]["fingerprint"] == runs[1]["fingerprint"]
        assert len(runs[0]["losses"]) == 3 and runs[0]["losses"][2] < runs[0]["losses"][0]
        return result.errors

    return check
