"""Chooses what would make an op repeat, by the op, its device and PyTorch's version, and applies it.

No advice turns on the strict switch, which raises for many ops, and up to 2.9 for the first product.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch.backends import cuda, cudnn

from detcheck._adapters.torch import orders
from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.documented import listing_of
from detcheck._adapters.torch.internals import INDUCTOR_SETTINGS, settings_without_autotuning
from detcheck._adapters.torch.kernels.mode import can_mend
from detcheck._adapters.torch.pins import call_pinned, is_fused_attention, pinning
from detcheck._adapters.torch.sides import run_on_cpu
from detcheck._adapters.torch.switches import deterministic
from detcheck._protocol.records import Kernels, Pin, RunSettings
from detcheck._recorder.hooks import Function, Hooks

# The kinds of pins that are applied to one op: the switch, a move to the CPU, and cuDNN's settings.
SWITCH, ON_CPU, CUDNN = "op", "op on the CPU", "cudnn"
CALL = "call"  # The Python function at a line is pinned, since that chooses the ops.
_CHOOSING_FUNCTIONS = (
    "scaled_dot_product_attention",
    "interpolate",
    "pad",
    "max_pool3d",
    "max_pool3d_with_indices",
)
_USE_CUBLAS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot", "cudnn_rnn", "cudnn_rnn_backward")

NO_BENCHMARK = Pin(
    CUDNN, "", "set `torch.backends.cudnn.benchmark = False` and `torch.backends.cudnn.deterministic = True`"
)
CUBLAS_WORKSPACE = Pin("variable", "cublas", "set CUBLAS_WORKSPACE_CONFIG=:4096:8 in the environment")
NO_CUDNN_ATTENTION = Pin("setting", "attention", "call `torch.backends.cuda.enable_cudnn_sdp(False)`")
NO_AUTOTUNING = Pin(
    "setting",
    "autotuning",
    f"in `{INDUCTOR_SETTINGS}`, set "
    + ", ".join(f"`{name} = {value}`" for name, value in settings_without_autotuning().items()),
)
_ATTENTION_NOTE = (
    "on CUDA, the backward pass of fused attention adds in any order, also under "
    "torch.use_deterministic_algorithms(True, warn_only=True)"
)
_BENCHMARK_NOTE = "under cudnn.benchmark, each process on a GPU chooses its own algorithm, by timing them"


class Remedy(NamedTuple):
    pin: Pin
    note: str = ""  # How the op is known to vary.
    would_vary_on_gpu: Callable[[Call], bool] | None = None  # As things are set at that moment.


def switch_for(name: str, source: str, kind: str = SWITCH) -> Pin:
    advice = (
        f"run the `{name}` at {source} inside `with detcheck.torch.pin():`, "
        "or call `torch.use_deterministic_algorithms(True, warn_only=True)`"
    )
    return Pin(kind, source if kind == CALL else f"{name}@{source}", advice)


def remedy_for(call: Call, name: str, source: str, *, is_attention: bool = False) -> Remedy:
    """`name` and `source` are the forward op's. `is_attention` is for a part of one that a GPU would fuse."""
    own = call.operator.name if call.operator.namespace == "aten" else ""
    is_on_cpu = all(tensor.is_cpu for tensor in call.reads)
    if is_attention or (own.endswith("backward") and is_fused_attention(own.replace("cudnn", "flash"))):
        advice = f"run the attention at {source} inside `with detcheck.torch.pin():`"
        return Remedy(Pin(CALL, source, advice), _ATTENTION_NOTE, _attention_would_vary)
    if own in ("convolution", "convolution_backward") and cudnn.benchmark and cudnn.enabled:
        pin = NO_BENCHMARK if not is_on_cpu or own == "convolution" else switch_for(name, source)
        return Remedy(
            pin, _BENCHMARK_NOTE, (lambda _: bool(cudnn.benchmark)) if own == "convolution" else None
        )
    listing = listing_of(call)
    if listing is None:
        return Remedy(CUBLAS_WORKSPACE if own in _USE_CUBLAS and not is_on_cpu else switch_for(name, source))

    entry, has_remedy = listing
    where = "on the CPU and on CUDA" if entry.varies_on_cpu else "on CUDA"
    effect = "selects a kernel that repeats" if has_remedy else "has no kernel that repeats, and raises"
    note = f"PyTorch documents that it varies {where}; torch.use_deterministic_algorithms(True) {effect}"
    device = next((tensor.device for tensor in call.reads if not tensor.is_cpu), torch.device("cpu"))
    has_reference_kernel = can_mend(call.operator, device)

    def would_vary(call: Call) -> bool:
        if has_remedy:
            is_mended = torch.are_deterministic_algorithms_enabled()
        else:
            is_mended = has_reference_kernel and deterministic.is_held
        return not is_mended and entry.order_matters is not None and entry.order_matters(call)

    if has_remedy:
        is_chosen_in_python = entry.is_chosen_in_python or own.startswith("max_pool3d")
        pin = switch_for(name, source, CALL if is_chosen_in_python else SWITCH)
    elif has_reference_kernel:
        advice = (
            f"run the `{name}` at {source} inside `with detcheck.torch.pin():`, which has a kernel for it"
        )
        pin = Pin(SWITCH, f"{name}@{source}", advice)
    elif entry.varies_on_cpu:
        pin = Pin(advice=f"give the `{name}` at {source} indices that do not repeat")
    else:
        advice = (
            f"give the `{name}` at {source} operands on the CPU, "
            "since neither PyTorch nor detcheck has a deterministic kernel for it on this device"
        )
        pin = Pin(advice=advice) if is_on_cpu else Pin(ON_CPU, f"{name}@{source}", advice)
    return Remedy(pin, note, would_vary)


def _attention_would_vary(call: Call) -> bool:
    is_strict = (
        torch.are_deterministic_algorithms_enabled()
        and not torch.is_deterministic_algorithms_warn_only_enabled()
    )
    # No fused kernel takes float64.
    is_fusable = call.args[0].dtype is not torch.float64
    # A pin makes the switch strict for a fused op, and has no need to for the parts of another.
    is_pinned_in_parts = deterministic.is_held and not is_fused_attention(call.operator.name)
    return is_fusable and not (is_strict or is_pinned_in_parts) and orders.has_gradient(call)


def may_fuse_attention() -> bool:
    return bool(cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled())


def op_pins_of(settings: RunSettings) -> set[Pin]:
    """Those for `run_with`."""
    return {pin for pin in settings.pins if pin.kind in (SWITCH, ON_CPU, CUDNN)}


def run_with(pin: Pin | None, call: Call) -> Any:
    if pin is None:
        return call.run()
    if pin.kind == ON_CPU:
        return run_on_cpu(call)
    with pinning(call.operator.name):
        return call.run()


def apply_to_program(settings: RunSettings, hooks: Hooks, current_line: Callable[[], str]) -> None:
    """The pins that are not for one op, and `--kernels deterministic`."""
    lines = {pin.subject for pin in settings.pins if pin.kind == CALL}
    pins_all = settings.side.kernels is Kernels.DETERMINISTIC

    def choose(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not (pins_all or current_line() in lines):
            return original(*args, **kwargs)
        return call_pinned(original, args, kwargs)

    def stop_autotuning(config: Any) -> None:
        for path, value in settings_without_autotuning().items():
            *groups, name = path.split(".")
            setattr(reduce(getattr, groups, config), name, value)

    for name in _CHOOSING_FUNCTIONS if lines else _CHOOSING_FUNCTIONS[:1] if pins_all else ():
        hooks.wrap(torch.nn.functional, name, choose)
    if CUBLAS_WORKSPACE in settings.pins:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    if NO_CUDNN_ATTENTION in settings.pins:
        cuda.enable_cudnn_sdp(False)
    if NO_AUTOTUNING in settings.pins:
        hooks.when_imported(INDUCTOR_SETTINGS, stop_autotuning)
