"""Gives each call of a module an NVTX range with its path, when a profiler is listening."""

import os
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from detcheck._adapters.torch.modules import Modules
from detcheck._recorder.hooks import Hooks


def name_ranges(modules: Modules, hooks: Hooks) -> None:
    def enter(module: torch.nn.Module, _args: Any) -> None:
        if not torch.compiler.is_compiling():
            torch.cuda.nvtx.range_push(modules.path_of(module))

    def leave(_module: torch.nn.Module, _args: Any, _result: Any) -> None:
        if not torch.compiler.is_compiling():
            torch.cuda.nvtx.range_pop()

    # Nsight sets it. Without it, NVTX does nothing.
    if os.environ.get("NVTX_INJECTION64_PATH") and torch.version.cuda:
        hooks.callback(register_module_forward_pre_hook(enter).remove)
        hooks.callback(register_module_forward_hook(leave, always_call=True).remove)
