"""Collectives, whose events wait until their buffers are filled."""

from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.tensors import all_parts_of
from detcheck._protocol.records import Site
from detcheck._recorder.ops import OpCall
from detcheck._recorder.recorder import Recorder

_RECEIVE_NOTHING = {"send", "isend", "barrier", "monitored_barrier", "check_for_nan"} | {
    *("wait_tensor", "wrap_tensor_autograd", "batch_p2p_ops")
}


def _is_root(call: Call) -> bool:
    return bool(torch.distributed.ProcessGroup.unbox(call["process_group"]).rank() == call["root_rank"])


def observe_collective(call: Call, site: Site, recorder: Recorder, memory: Memory) -> Any:
    """Waiting for it here could deadlock, so the event is sent when the program next uses a buffer."""
    name, is_functional = call.operator.name, call.operator.namespace != "c10d"
    if name in _RECEIVE_NOTHING or (name == "broadcast" and not is_functional and _is_root(call)):
        return call.run()
    # c10d's schemas mark nothing as written: the first argument is, and the second, if any, is sent.
    receives_only = "recv" in name or name == "broadcast"
    has_own_input = not is_functional and isinstance(call.args[1], (Tensor, list))
    sent = [] if receives_only else all_parts_of(call.args[1] if has_own_input else call.args[0])
    with recorder.lock:
        reads = [memory.read(tensor) for tensor in sent]
        blocks = [memory.hold(tensor) for tensor in sent]
    result = call.run()

    def on_arrival(tensor: Tensor, _held: object = blocks) -> None:
        memory.ops.report(OpCall(site, reads, [memory.wrote(tensor)], (), [tensor]))

    with recorder.lock:
        for tensor in all_parts_of(result if is_functional else call.args[0]):
            memory.settle(tensor)
            memory.expect(tensor, on_arrival)
    return result
