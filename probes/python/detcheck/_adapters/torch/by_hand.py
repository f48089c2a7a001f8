"""Finds the steps of a program that has no optimizer, and updates its parameters itself.

Such an update shows only afterwards. Its step ends at the next backward pass, or, where ops are seen, as soon
as the loop has come round. The parameters are the same at both moments; all else is probed after backward.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from detcheck._adapters.torch.internals import current_node
from detcheck._adapters.torch.memory import Memory
from detcheck._adapters.torch.sites import Sites
from detcheck._adapters.torch.state import TorchState
from detcheck._adapters.torch.updates import OwnUpdate
from detcheck._protocol.pending import resolved
from detcheck._protocol.records import Level
from detcheck._protocol.uses import has_nans
from detcheck._recorder.hooks import Function, Hooks
from detcheck._recorder.place import Place
from detcheck._recorder.probes import Probes
from detcheck._recorder.recorder import Recorder
from detcheck._recorder.steps import Steps


class UpdatesByHand:
    def __init__(
        self, recorder: Recorder, sites: Sites, memory: Memory, state: TorchState, steps: Steps
    ) -> None:
        self._recorder = recorder
        self._sites = sites
        self._probing = memory.probing
        self._probes = Probes(recorder, memory)
        self._state = state
        self._steps = steps
        self._optimizers: weakref.WeakSet[object] = weakref.WeakSet()
        self._update = OwnUpdate(is_by_hand=True)
        self._digests: list[bytes] = []  # Of its parameters, after the latest backward pass.
        self._forward_places: set[Place] = set()
        self._has_stepped = False
        self.awaits_update = False

    def install(self, hooks: Hooks, after_step: Callable[[], None]) -> None:
        def make(original: Function, /, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            self.add_optimizer(optimizer)
            original(optimizer, *args, **kwargs)

        self._after_step = after_step
        hooks.wrap(Optimizer, "__init__", make)

    @property
    def are_possible(self) -> bool:
        """Beside an optimizer, a change by hand is part of its step, as in SAM or an adversarial attack."""
        is_main = self._recorder.threads.current.number == 0
        return is_main and not self._optimizers and not self._steps.program_ends_steps

    def add_optimizer(self, optimizer: object) -> None:
        self._optimizers.add(optimizer)
        self._update.parameters, self._digests, self.awaits_update = [], [], False

    def after_backward(self, leaves: list[Tensor], gradients: list[Any]) -> None:
        update, steps, settings = self._update, self._steps, self._recorder.settings
        update.parameters, update.gradients = leaves, dict(zip(map(id, leaves), gradients))
        with self._probing():
            self._digests = [self._probes.queue_digest(leaf) for leaf in leaves]
            if self._has_stepped or settings.probes_all_state:
                steps.before_update(update, update)
                steps.note_gradients(
                    [] if settings.probes is Level.NONE else self._state.probe_gradients([update])
                )
                self._state.probe_all_but_updated(update)
        update.gradients = {}
        self._forward_places = self._forward_places or self._sites.forward_places()
        self.awaits_update = True

    def before_op(self) -> None:
        if current_node() is not None or not self.are_possible:
            return
        builds_graph = self._sites.forwards.has_new_node()
        if builds_graph or self._sites.here() in self._forward_places:
            self.awaits_update = False
            self.end_step_if_updated()

    def end_step_if_updated(self) -> None:
        """Or if a NaN or Inf in the gradients explains why no update has come."""
        if not self._digests or not self.are_possible:
            return
        with self._probing():
            now = self._probes.digests_of(self._update.parameters)
            # Parameters that are NaN look the same after any update.
            is_updated = now != list(map(resolved, self._digests)) or (
                self._has_stepped and any(map(has_nans, now))
            )
            is_withheld = not self._steps.current.has_finite_gradients
            if not is_updated and not is_withheld:
                return
            self._digests, self._has_stepped, self.awaits_update = [], True, False
            self._steps.after_update(self._update, is_applied=is_updated)
        self._after_step()
