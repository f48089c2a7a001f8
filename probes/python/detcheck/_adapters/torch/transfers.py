"""Copies from a GPU with `non_blocking=True`, whose events wait until the program uses what they fill."""

from typing import Any

from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._protocol.records import Site
from detcheck._recorder.ops import OpCall
from detcheck._recorder.recorder import Recorder


def is_late_copy_to_host(call: Call) -> bool:
    device = call.targets[0].device if call.targets else call["device"]
    return device is not None and device.type == "cpu" and not all(read.is_cpu for read in call.reads)


def wait_for_sources(call: Call, recorder: Recorder, memory: Memory) -> None:
    """A copy back to the GPU follows the one from it in the stream, so the program need not have waited."""
    with recorder.lock:
        if any(read.is_cpu and memory.hold(read).arrivals for read in call.reads):
            memory.devices.wait_for_copies()


def observe_late_copy(call: Call, site: Site, recorder: Recorder, memory: Memory) -> Any:
    with recorder.lock:
        reads = [memory.read(tensor) for tensor in call.reads]
        blocks = [memory.hold(tensor) for tensor in call.reads]
        for tensor in all_parts_of(call.targets):
            memory.settle(tensor)
    result, arguments = call.run(), call.hash_arguments()

    def on_arrival(tensor: Tensor, _held: object = blocks) -> None:
        memory.ops.report(OpCall(site, reads, [memory.wrote(tensor)], (), [tensor], arguments=arguments))

    with recorder.lock:
        for tensor in all_parts_of(result):
            memory.expect(tensor, on_arrival)
    return result
