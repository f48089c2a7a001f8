"""The dispatch mode under which a step is done again. It takes back what the ops do to the job's tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from detcheck._adapters.torch.call import Call
from detcheck._adapters.torch.generators import Draw
from detcheck._adapters.torch.internals import (
    HigherOrderOperator,
    TransparentMode,
    current_modes,
    identity_of_storage,
    keeping_version,
    next_node_number,
    skip_compilation,
    unobserved,
)
from detcheck._adapters.torch.operators import Category, operator_of
from detcheck._adapters.torch.tensors import PLAIN_DISPATCH, all_parts_of, is_freed, parts_of, storage_of
from detcheck._adapters.torch.watch.nested import tensors_in
from detcheck._recorder.hooks import Function, Hooks


class Obstacle(Exception):
    """Why the step cannot be done again, as the end of a sentence."""


class Guard(TransparentMode):
    def __init__(self, undo: ExitStack, run: Callable[[Call], Any] = Call.run) -> None:
        super().__init__()
        self.has_drawn_from_own = False  # From a generator whose earlier state is not known.
        self.rewound: list[Any] = []  # The generators whose states are.
        self.wanted_nodes: set[int] = set()
        self.caught: dict[int, list[Tensor]] = defaultdict(list)  # The results of their ops.
        self._undo = undo
        self._run = run
        self._own: set[int] = set()  # The storages that the playback has made.
        undo.enter_context(Hooks()).wrap(torch.UntypedStorage, "resize_", self._resize)

    def save(self, tensors: list[Tensor]) -> None:
        """Before they are written to."""
        for tensor in tensors:
            for part in parts_of(tensor):
                if storage_of(part) not in self._own:
                    with unobserved():
                        if not tensor.is_inference():
                            self._undo.enter_context(keeping_version(tensor))
                        self._undo.callback(_restore, part.detach(), part.clone())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, HigherOrderOperator):
            return func(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not PLAIN_DISPATCH for kind in types):
            return NotImplemented
        operator = operator_of(func)
        if operator.sort is Category.COLLECTIVE:
            raise Obstacle(f"it calls `{operator.name}`, which would wait for other ranks")
        if operator.sort is Category.IGNORED:
            return func(*args, **kwargs)
        if operator.has_effects:
            raise Obstacle(f"the custom op {operator.kernel} has effects that cannot be taken back")
        call = Call(operator, args, kwargs)
        if operator.sort is not Category.VIEW:
            if any(map(is_freed, call.reads + all_parts_of(call.targets))):
                raise Obstacle(f"`{operator.name}` needs a tensor whose memory the job has freed")
            self.save(call.targets)
        if operator.may_draw and (own := call["generator"]) is not None:
            self._keep_generator(own)
        result = self._run(call)
        if operator.sort is not Category.VIEW and operator.new_results:
            given = set(map(storage_of, all_parts_of((args, kwargs))))
            self._own.update(set(map(storage_of, all_parts_of(result))) - given)
        if (node := next_node_number() - 1) in self.wanted_nodes:
            self.caught[node] += tensors_in(result)
        return result

    def _resize(self, resize: Function, storage: Any, size: int) -> Any:
        """Offloading resizes the job's storages, which no dispatch mode sees."""
        if self in current_modes() and identity_of_storage(storage) not in self._own:
            with unobserved():
                self._undo.callback(_restore_storage, resize, storage, storage.clone())
        return resize(storage, size)

    def _keep_generator(self, generator: torch.Generator) -> None:
        with unobserved():
            state = generator.get_state()
            if not any(
                one.device == generator.device and one.get_state().equal(state) for one in self.rewound
            ):
                self.has_drawn_from_own = True
                self._undo.enter_context(Draw(generator, state).repeated())


skip_compilation(Guard.__torch_dispatch__)


def _restore(tensor: Tensor, content: Tensor) -> None:
    with unobserved(), torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(content)


def _restore_storage(resize: Function, storage: Any, content: Any) -> None:
    with unobserved():
        resize(storage, content.nbytes())
        storage.copy_(content)
