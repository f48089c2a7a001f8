"""Pairs the candidate's weights with the reference's, by their contents where it can."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from detcheck._adapters.torch.forcing.follower import Weight
from detcheck._adapters.torch.forcing.gaps import norm_of, relative_gap, widened
from detcheck._adapters.torch.forcing.layouts import Layout, distances_between, orders_of, rows_of
from detcheck._adapters.torch.forcing.partners import ReferenceStep
from detcheck._adapters.torch.forcing.store import Entry, Reader
from detcheck._adapters.torch.internals import start_of_shard

_CAST = 2.0**-7  # Two casts of one tensor are nearer than this.


class Piece(NamedTuple):
    name: str  # The reference's.
    layout: Layout
    rows: Tensor | None = None  # Where it goes along the layout's axis, unless it is all of the weight.

    @property
    def owner(self) -> str:
        return self.name.rpartition(".")[0]


def assembled(pieces: list[Piece], own: Tensor, load: Callable[[str], Tensor | None]) -> Tensor | None:
    """The reference's values in the candidate's layout. Its own stay where the reference has none."""
    result = widened(own).clone()
    for name, layout, rows in pieces:
        if (values := load(name)) is None:
            return None
        result = result.to(torch.promote_types(result.dtype, values.dtype))
        if rows is None:
            result.copy_(layout(values))
        else:
            result.index_copy_(layout.axis, rows.to(own.device), layout(values).to(result.dtype))
    return result


def renamed(name: str, names: Mapping[str, str]) -> str:
    """By the longest of the user's prefixes."""
    fitting = [own for own in names if name == own or name.startswith(own + ".")]
    prefix = max(fitting, key=len, default=None)
    return name if prefix is None else (names[prefix] + name[len(prefix) :]).lstrip(".")


class Pairs:
    def __init__(self, reader: Reader, names: Mapping[str, str]) -> None:
        self._reader = reader
        self._names = names
        self.pieces: dict[str, list[Piece]] = {}  # By the candidate's names.
        self._choices: dict[str, list[Piece]] = {}  # For one that equals several, as a norm's ones do.
        self._tried: set[str] = set()
        self._taken_rows: dict[str, set[int]] = {}

    @property
    def do_names_agree(self) -> bool:
        """Then the names of modules without weights mean the same on both sides too."""
        whole = [(name, own[0].name) for name, own in self.pieces.items() if own[0].rows is None]
        return all(renamed(name, self._names) == other for name, other in whole if "#" not in name + other)

    def add(self, weights: list[Weight], others: dict[str, Entry]) -> None:
        new = [one for one in weights if one.name not in self._tried]
        self._tried.update(one.name for one in new)
        for weight in new:
            if choices := list(self._equals_of(weight, others)):
                self._choices[weight.name] = choices
        for weight in new:
            if len(self._choices.get(weight.name, ())) == 1 and not _is_constant(weight.values):
                self.pieces[weight.name] = self._choices.pop(weight.name)
        are_names_safe = self.do_names_agree
        for weight in new:
            if self._is_open(weight) and (pieces := self._parts_of(weight, others)):
                self.pieces[weight.name] = pieces
        for weight in new:
            if weight.name not in self.pieces:
                self._pair_by_sibling(weight, new, others)
        for at, weight in enumerate(new):
            other = (
                others.get(renamed(weight.name, self._names))
                if are_names_safe or self._is_open(weight)
                else None
            )
            if other is None and not self._choices.get(weight.name) and _shapes_agree(new, others):
                other = list(others.values())[at]
            is_free = other and weight.name not in self.pieces and other.module not in self._taken()
            if other and is_free and tuple(other.shape) == weight.parameter.shape:
                self.pieces[weight.name] = [_piece_by_name(weight, other)]

    def settle(self, weights: list[Weight], reference: ReferenceStep) -> list[Weight]:
        """Those of a module that is being called go with the reference's that is called next."""
        settled = []
        for weight in sorted(weights, key=lambda one: not one.values.any()):  # Zeros say the least.
            if weight.name in self.pieces:
                continue
            self._pair_by_sibling(weight, weights, reference.weights)
            taken = self._taken()
            free = [one for one in self._choices.get(weight.name, ()) if one.name not in taken]
            if weight.name not in self.pieces and free:
                self.pieces[weight.name] = [min(free, key=lambda piece: reference.next_call_of(piece.owner))]
            if weight.name in self.pieces:
                settled.append(weight)
        return settled

    def _taken(self) -> set[str]:
        return {piece.name for pieces in self.pieces.values() for piece in pieces}

    def _is_open(self, weight: Weight) -> bool:
        return weight.name not in self.pieces and weight.name not in self._choices

    def _equals_of(self, weight: Weight, others: dict[str, Entry]) -> Iterator[Piece]:
        own, size = weight.values, norm_of(weight.values)
        name = renamed(weight.name, self._names)
        for other in [others[name]] if name != weight.name and name in others else others.values():
            layouts = list(orders_of(own.shape, other.shape))
            if layouts and abs(other.size - size) <= _CAST * size:
                values = self._reader.load(other, own.device)
                fitting = (one for one in layouts if relative_gap(own, one(values)) <= _CAST)
                if layout := next(fitting, None):
                    yield Piece(other.module, layout)

    def _parts_of(self, weight: Weight, others: dict[str, Entry]) -> list[Piece]:
        """For a fused or a split projection, a shard, a padded table, or rows in another order."""
        own = weight.values
        if _is_constant(own):
            return []
        for axis in range(min(own.dim(), 2)):
            pieces: list[Piece] = []
            is_free = torch.ones(own.shape[axis], dtype=torch.bool, device=own.device)
            rest = [size for at, size in enumerate(own.shape) if at != axis]
            whole = {one[0].name for one in self.pieces.values() if one[0].rows is None}
            for other in (
                one for one in others.values() if one.module not in whole and len(one.shape) == own.dim()
            ):
                for order in ((), (1, 0)) if own.dim() == 2 else ((),):
                    shape = [other.shape[at] for at in order or range(own.dim())]
                    if is_free.any() and shape[:axis] + shape[axis + 1 :] == rest:
                        pieces += self._shared_rows(
                            own, other, Layout((), order, tuple(shape), axis), is_free
                        )
            if 2 * int(is_free.sum()) < len(is_free):
                return pieces
        return []

    def _shared_rows(self, own: Tensor, other: Entry, layout: Layout, is_free: Tensor) -> list[Piece]:
        values = self._reader.load(other, own.device)
        theirs = rows_of(values.permute(layout.order) if layout.order else values, layout.axis)
        ours = rows_of(own, layout.axis)
        found = _run_shared_by(ours[:, 0], theirs[:, 0]) if own.dim() == 1 else _rows_shared_by(ours, theirs)
        if found is None:
            return []
        rows, picks = (one[is_free[found[0]]] for one in found)
        # Layers that begin as copies of one another each have their own rows.
        taken = self._taken_rows.setdefault(other.module, set())
        if not taken.isdisjoint(picks.tolist()):
            return []
        taken.update(picks.tolist())
        is_free[rows] = False
        shape = (*layout.parts[: layout.axis], len(rows), *layout.parts[layout.axis + 1 :])
        return [Piece(other.module, layout._replace(shape=shape, picks=picks), rows)] if len(rows) else []

    def _pair_by_sibling(self, weight: Weight, weights: list[Weight], others: dict[str, Entry]) -> None:
        """A bias of zeros goes with its module's matrix."""
        siblings = (self.pieces.get(one.name) for one in weights if one.owner == weight.owner)
        pieces = []
        for piece in next(filter(None, siblings), []) if weight.values.dim() == 1 else []:
            rows = piece.rows if piece.rows is None or len(piece.rows) <= len(weight.values) else None
            length = len(weight.values) if rows is None else piece.layout.parts[piece.layout.axis]
            layout = Layout((-1,), (), (length,), 0, None if rows is None else piece.layout.picks)
            vectors = (one for one in others.values() if one.module.rpartition(".")[0] == piece.owner)
            fitting = [one for one in vectors if list(one.shape) == [length] and one.module != piece.name]
            if len(fitting) == 1:
                pieces.append(Piece(fitting[0].module, layout, rows))
        if pieces and sum(len(weight.values if one.rows is None else one.rows) for one in pieces) == len(
            weight.values
        ):
            self.pieces[weight.name] = pieces


def _piece_by_name(weight: Weight, other: Entry) -> Piece:
    shape = tuple(weight.values.shape)
    if shape == tuple(other.shape):
        return Piece(other.module, Layout(shape))
    places = torch.arange(weight.parameter.numel(), device="cpu").view(weight.parameter.shape)
    for axis, start in enumerate(start_of_shard(weight.parameter)):
        places = places.narrow(axis, start, shape[axis])
    return Piece(other.module, Layout(shape, (), (weight.parameter.numel(),), 0, places.flatten()))


def _is_constant(values: Tensor) -> bool:
    return bool(values.min() == values.max())


def _shapes_agree(weights: list[Weight], others: dict[str, Entry]) -> bool:
    return [one.values.shape for one in weights] == [tuple(one.shape) for one in others.values()]


def _rows_shared_by(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor] | None:
    """A few elements tell rows apart, and a look at one row rules most matrices out."""
    ours, theirs = (one[:, :: max(1, one.shape[1] // 32)] for one in (ours, theirs))
    few, many = sorted((ours, theirs), key=len)
    probe = few[len(few) // 2 :][:1]
    if float(distances_between(probe, many).min()) > _CAST * norm_of(probe):
        return None
    nearest = [distances_between(part, theirs).min(1) for part in ours.split(1024)]
    distances, picks = (torch.cat(parts) for parts in zip(*nearest))
    is_shared = distances <= _CAST * torch.linalg.vector_norm(ours, dim=1)
    return (is_shared.nonzero()[:, 0], picks[is_shared]) if 2 * int(is_shared.sum()) > len(few) else None


def _run_shared_by(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor] | None:
    few, many = sorted((ours, theirs), key=len)
    for start in ((many - few[0]).abs() <= _CAST * few[0].abs()).nonzero()[:, 0].tolist():
        if start + len(few) <= len(many) and relative_gap(few, many[start : start + len(few)]) <= _CAST:
            places = torch.arange(len(few), device=ours.device)
            return (places, places + start) if few is ours else (places + start, places)
    return None
