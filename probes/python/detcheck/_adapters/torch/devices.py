"""Fingerprints on a GPU, which stay there until the step ends, and all else that the probe asks of one."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.internals import NVRTC_LOADER, default_generator_of, unobserved
from detcheck._adapters.torch.tensors import Layout, values_of
from detcheck._protocol import pending
from detcheck._protocol.records import Level
from detcheck._recorder.cuda.digests import DigestKernel, view_of
from detcheck._recorder.cuda.launches import Launches
from detcheck._recorder.cuda.libraries import CudaError, loaded
from detcheck._recorder.hooks import call_after_fork
from detcheck._recorder.recorder import Recorder

_SLOTS_OF_A_PAGE = 4096
_WORDS_OF_A_SLOT = 3


class _Slots:
    """Zeros in a GPU's memory, for the digests of one stream. Make and use them on that stream."""

    def __init__(self, device: torch.device, stream: Any) -> None:
        self._device = device
        self._stream = stream
        self._pages: list[Tensor] = []
        self._count = 0

    def take(self) -> tuple[Tensor, int]:
        """A page, and a row of it."""
        row = self._count % _SLOTS_OF_A_PAGE
        if row == 0:
            with unobserved():
                shape = (_SLOTS_OF_A_PAGE, _WORDS_OF_A_SLOT)
                self._pages.append(torch.zeros(shape, dtype=torch.int64, device=self._device))
        self._count += 1
        return self._pages[-1], row

    def read(self) -> bytes:
        """It waits for this stream alone: another may hold a collective that waits for this process."""
        with unobserved(), torch.get_device_module(self._device).stream(self._stream):
            values = values_of(torch.cat(self._pages)[: self._count])
        self._pages, self._count = [], 0
        assert values
        return values.content


class Devices:
    """Those that the program has been seen to use. A forked child, which may not touch them, has none."""

    def __init__(self, recorder: Recorder, library: str) -> None:
        self._recorder = recorder
        self._library = library
        self._forget()
        call_after_fork(self._forget)

    def _forget(self) -> None:
        self.kind = "cpu"
        self.launches: Launches | None = None
        self._description: dict[str, str] = {}
        self._kernels: dict[torch.device, DigestKernel | None] = {}
        self._slots: dict[tuple[torch.device, int], _Slots] = {}

    def describe(self) -> dict[str, str]:
        benchmark = {"cudnn_benchmark": str(torch.backends.cudnn.benchmark)} if self._description else {}
        return {**self._description, **benchmark}

    def queue_digest(self, storage: Any, layout: Layout) -> bytes | None:
        """Gives its ticket, or None if the tensor must be copied to the host."""
        device = storage.device
        kernel = self._kernels[device] if device in self._kernels else self._meet(device)
        assert layout.walk
        view = kernel and view_of(layout.walk, layout.type_name)
        if not kernel or not view:
            return None
        slots, stream = self._slots_on(device)
        page, row = slots.take()
        ticket = pending.ticket_from(slots)
        totals = page.data_ptr() + row * page.stride(0) * page.element_size()
        kernel.launch(storage.data_ptr() + layout.start, view, totals, stream)
        return ticket

    def queue_number(self, tensor: Tensor) -> Callable[[], float] | None:
        if not self._kernels.get(tensor.device):
            return None
        slots, _ = self._slots_on(tensor.device)
        page, row = slots.take()
        ticket = pending.ticket_from(slots)
        page.view(torch.float64)[row, :1].copy_(tensor.reshape(1))
        return lambda: float(struct.unpack_from("<d", pending.resolved(ticket))[0])

    def wait_for_copies(self) -> None:
        """Those to the host that the program did not wait for."""
        for device in self._kernels:
            torch.get_device_module(device).current_stream(device).synchronize()

    def generators(self) -> list[Any]:
        return [default_generator_of(device) for device in list(self._kernels)[:1]]

    def _slots_on(self, device: torch.device) -> tuple[_Slots, int]:
        stream = torch.get_device_module(device).current_stream(device)
        key = (device, stream.cuda_stream)
        if key not in self._slots:
            self._slots[key] = _Slots(device, stream)
        return self._slots[key], key[1]

    def _meet(self, device: torch.device) -> DigestKernel | None:
        is_first, self.kind, self._kernels[device] = not self._kernels, device.type, None
        module = torch.get_device_module(device)
        try:
            if not hasattr(module, "default_stream") or not hasattr(
                module.default_stream(device), "cuda_stream"
            ):
                raise CudaError("it is no CUDA device")
            card = module.get_device_properties(device)
            if is_first:
                self._describe(card.name)
            if torch.version.cuda is None:
                raise CudaError("this PyTorch is not built for CUDA")
            self._kernels[device] = DigestKernel(
                device.index or 0,
                10 * card.major + card.minor,
                card.multi_processor_count,
                loaded("nvrtc") or NVRTC_LOADER,
            )
        except (CudaError, OSError, AttributeError) as error:
            self._recorder.unseen(
                f"races that a wait would hide: each tensor on {device} was copied to the host for its "
                f"fingerprint, which is slow, because {error}"
            )
        return self._kernels[device]

    def _describe(self, name: str) -> None:
        cudnn = torch.backends.cudnn.version()
        self._description = {"gpu": name, "cuda": str(torch.version.cuda), "cudnn": str(cudnn)}
        if self._recorder.settings.list_launches and self._recorder.settings.probes is Level.OPS:
            try:
                self.launches = Launches(self._recorder, self._library)
            except (CudaError, OSError) as error:
                self._recorder.unseen(f"which GPU kernels the ops launched: {error}")
