"""Builds the graph in which each piece is a node of its own, pinned to its device."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Mapping, Sequence
from typing import cast

from ggjit.backends.device import Device
from ggjit.buffers.divided import StateDivision, parts_of
from ggjit.buffers.parts import cut_out
from ggjit.graph.building import new_tensor, standing_for, with_inputs, with_pin
from ggjit.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, INT32
from ggjit.graph.leaves import Constant
from ggjit.graph.ops.arithmetic import add, clip
from ggjit.graph.ops.creation import arange
from ggjit.graph.ops.indexing import concat, take
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.slicing import along
from ggjit.graph.ops.views import copy, reshape
from ggjit.graph.rewrites import rewrite
from ggjit.graph.scopes import current_scope, on
from ggjit.graph.shapes import replaced
from ggjit.graph.state import State, Write, current_effects
from ggjit.graph.tensor import Tensor
from ggjit.scheduler.devices import DeviceSet
from ggjit.scheduler.tensor_parallel.division import Demand, Division, Place
from ggjit.scheduler.tensor_parallel.links import Piece


def assemble(
    divisions: Mapping[Tensor, Division], outputs: Sequence[Tensor], writes: Sequence[Tensor], devices: DeviceSet
) -> list[Tensor]:
    """The new outputs, and then the new last writes. A piece that its device refuses may go to any other."""
    assembler = _Assembler()
    contextvars.copy_context().run(assembler.add_all, divisions)
    roots = [assembler.get(output, None) for output in outputs]
    roots += [assembler.get(write, demand) for write in writes for demand in divisions[write].pieces or [None]]

    def unpinned_if_refused(old: Tensor, node: Tensor) -> Tensor:
        is_ours = isinstance(old.pin, Device) and not (old.is_leaf or old.is_view or old in assembler.pinned_by_user)
        return with_pin(node, None) if is_ours and not devices.verdict(cast(Device, old.pin), old) else node

    return rewrite(roots, unpinned_if_refused)


class _Assembler:
    def __init__(self) -> None:
        self._pieces: dict[tuple[Tensor, Piece], Tensor] = {}
        self._wholes: dict[Tensor, dict[Place, Tensor]] = {}
        self.pinned_by_user: set[Tensor] = set()

    def get(self, old: Tensor, demand: Demand) -> Tensor:
        """What stands for a tensor of the old graph, or for a piece of it."""
        if not isinstance(demand, Piece):
            copies = self._wholes.get(old, {None: old})
            return copies[demand] if demand in copies else next(iter(copies.values()))
        if (old, demand) not in self._pieces:
            view = along(self.get(old, demand.device), demand.axis, slice(demand.start, demand.stop))
            self._pieces[old, demand] = cut_out(view) if isinstance(view.base, Constant) else view
        return self._pieces[old, demand]

    def add_all(self, divisions: Mapping[Tensor, Division]) -> None:
        current_effects.set(None)  # the new writes are not those of a function that is being traced
        for old, division in divisions.items():
            current_scope.set(old.scope)
            if division.kind == "whole":
                copies = {place: self._whole(old, place) for place in division.places}
                self._wholes[old] = copies
                self._wholes |= {x: {None: copies[None].results[x.number]} for x in old.results[1:]}
                continue
            parts = self._parts(old, division)
            if division.kind == "pieces":
                self._pieces |= {(old, piece): part for piece, part in parts.items()}
            self._wholes[old] = {place: self._joined(old, division, parts, place) for place in division.places}

    def _whole(self, old: Tensor, place: Place) -> Tensor:
        inputs, after = ([self.get(x, place) for x in each] for each in (old.inputs, old.after))
        if all(new is x for new, x in zip(inputs + after, old.inputs + old.after, strict=True)):
            node = old
        elif old.is_view:  # a joined tensor is dense, though it may stand for a view that was not
            with on(place):
                node = reshape(inputs[0], old.shape) if old.op == "reshape" else with_inputs(old, inputs, after)
                return copy(node) if old.layout.is_dense and not node.layout.is_dense else node
        else:
            node = with_inputs(old, inputs, after)
        if old.pin is not None:
            self.pinned_by_user.add(node)
        return node if place is None else with_pin(node, place)

    def _parts(self, old: Tensor, division: Division) -> dict[Piece, Tensor]:
        if isinstance(old, State):
            devices, axes, starts, stops = zip(*division.pieces, strict=True)
            sizes = tuple(stop - start for start, stop in zip(starts, stops, strict=True))
            return dict(zip(division.pieces, parts_of(old, StateDivision(axes[0], sizes, devices)), strict=True))
        build = {"pieces": _piece_of, "sum": _partial_product, "lookup": _partial_lookup}[division.kind]
        parts = {}
        for piece, needs in division.pieces.items():
            with on(piece.device):
                parts[piece] = build(old, piece, [self.get(x, need) for x, need in zip(old.inputs, needs, strict=True)])
        return parts

    def _joined(self, old: Tensor, division: Division, parts: Mapping[Piece, Tensor], place: Place) -> Tensor:
        """Every place adds the partial results in one order, so all get the same bits."""
        with on(place):
            if division.kind == "pieces":
                whole = concat([*parts.values()], next(iter(parts)).axis)
            elif division.kind == "sum":
                whole = functools.reduce(add, parts.values()).astype(old.dtype)
            else:
                rows = _checked_rows(old, self.get(old.inputs[1], place))
                rows = reshape(rows, (*rows.shape, *[1] * (old.ndim - rows.ndim)))
                (_, whole), *later = parts.items()
                for piece, part in later:
                    whole = where(rows >= piece.start, part, whole)
        return standing_for(whole, old)


def _piece_of(old: Tensor, piece: Piece, inputs: Sequence[Tensor]) -> Tensor:
    shape, attrs = replaced(old.shape, piece.axis, piece.stop - piece.start), dict(old.attrs)
    if isinstance(old, Write):
        return Write(old.op, cast(State | Write, inputs[0]), *inputs[1:], **attrs)
    if old.op == "reshape":
        return reshape(inputs[0], shape)
    if old.op == "broadcast_to":
        attrs["shape"] = shape
    elif old.op == "slice":
        attrs["ranges"] = tuple((0, shape[a], 1) if a == piece.axis else x for a, x in enumerate(attrs["ranges"]))
    return new_tensor(old.op, inputs, shape, old.dtype, **attrs)


def _partial_product(old: Tensor, piece: Piece, inputs: Sequence[Tensor]) -> Tensor:
    """A narrow float is rounded once, after the sum."""
    x, w = inputs
    if old.dtype in (FLOAT16, BFLOAT16):
        return new_tensor(old.op, (x.astype(FLOAT32), w), old.shape, FLOAT32)
    return new_tensor(old.op, inputs, old.shape, old.dtype)


def _partial_lookup(old: Tensor, piece: Piece, inputs: Sequence[Tensor]) -> Tensor:
    """The right rows for the indices that lie in the piece, and any others for the rest."""
    table, indices = inputs
    return take(table, clip(_checked_rows(old, indices) - piece.start, 0, piece.stop - piece.start - 1), axis=0)


def _checked_rows(lookup: Tensor, indices: Tensor) -> Tensor:
    """The indices counted from the front. One that is out of range raises the error that the whole table would."""
    return take(arange(lookup.inputs[0].shape[0], dtype=INT32), indices)
