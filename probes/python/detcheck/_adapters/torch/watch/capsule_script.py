"""Runs one training step that detcheck has kept, op by op, and says where a NaN or Inf is born.

It needs only PyTorch, and exits with 1 if the step's loss, gradients or buffers are not finite. To look for
yourself, load capsule.pt: `batch`, `weights` and `generators` are as the step began.
"""

import operator
import sys
from pathlib import Path
from typing import Any

import torch


def value_of(written: Any, storages: dict[int, Any]) -> Any:
    if isinstance(written, list):
        return [value_of(one, storages) for one in written]
    if isinstance(written, dict):
        return {name: value_of(one, storages) for name, one in written.items()}
    if not isinstance(written, tuple):
        return written
    if written[0] != "tensor":
        return getattr(torch, written[1]) if written[0] == "torch" else device_of(written[1])
    _, number, device, dtype, *layout = written
    if isinstance(storages[number], torch.Tensor):
        storages[number] = storages[number].to(device_of(device)).untyped_storage()
    blank = torch.empty(0, dtype=getattr(torch, dtype), device=storages[number].device)
    return blank.set_(storages[number], *layout)


def device_of(name: str) -> torch.device:
    """A rank's card is the only one here."""
    return torch.device(name.partition(":")[0])


def storages_in(written: Any) -> list[int]:
    if isinstance(written, (list, dict)):
        parts = written.values() if isinstance(written, dict) else written
        return [number for one in parts for number in storages_in(one)]
    return [written[1]] if isinstance(written, tuple) and written[0] == "tensor" else []


def faults_in(values: Any) -> set[str]:
    if isinstance(values, list):
        return set[str]().union(*map(faults_in, values))
    if not isinstance(values, torch.Tensor) or not values.is_floating_point():
        return set()
    wide = values.float() if values.element_size() == 1 else values
    return {name for name, test in (("NaN", torch.isnan), ("Inf", torch.isinf)) if test(wide).any()}


def run(op: dict[str, Any], storages: dict[int, Any], said: set[str]) -> None:
    args, kwargs = value_of(op["args"], storages), value_of(op["kwargs"], storages)
    before = faults_in([args, list(kwargs.values())])
    if "generator" in op:
        device, state = op["generator"]
        (torch if device == "cpu" else torch.cuda).set_rng_state(state)
    result = operator.attrgetter(op["kernel"])(torch.ops)(*args, **kwargs)
    for number, made in zip(op["results"], result if isinstance(result, (list, tuple)) else [result]):
        if number is not None:
            storages[number] = made.untyped_storage()
    after = set() if "empty" in op["kernel"] else faults_in(value_of(op["writes"], storages))
    for fault in sorted((before | after) - said):
        said.add(fault)
        print(f"the first {fault} {'comes into' if fault in before else 'is made by'} {op['place']}")


def main() -> int:
    capsule = torch.load(Path(__file__).with_name("capsule.pt"), weights_only=True)
    print(capsule["title"])
    torch.set_num_threads(capsule["threads"])
    storages, said = capsule["storages"], set[str]()
    last_uses = {number: at for at, op in enumerate(capsule["ops"]) for number in storages_in(op)}
    kept = set(storages_in([written for _, written in capsule["results"]]))
    for at, op in enumerate(capsule["ops"]):
        run(op, storages, said)
        for number in set(storages_in(op)) - kept:
            if last_uses[number] == at:
                del storages[number]
    results = [(name, value_of(written, storages)) for name, written in capsule["results"]]
    squares = sum(one.double().square().sum().item() for name, one in results if name.startswith("grad:"))
    print("loss:", *(one.item() for name, one in results if name == "loss"))
    print("norm of the gradients:", squares**0.5)
    bad = [name for name, one in results if faults_in(one)]
    if bad:
        print("not finite:", ", ".join(bad))
    return int(bool(bad))


if __name__ == "__main__":
    sys.exit(main())
