"""Holds one state in parts, each in the memory of another device."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ggjit.buffers.buffer import Buffer, BufferType
from ggjit.errors import ArgumentError, GraphError
from ggjit.graph.dims import upper
from ggjit.graph.dtypes import Array
from ggjit.graph.scopes import Pin, on
from ggjit.graph.shapes import replaced
from ggjit.graph.state import State, Storage


class StateDivision(NamedTuple):
    """The parts of a state are consecutive along one axis."""

    axis: int
    sizes: tuple[int, ...]
    devices: tuple[Pin, ...]


class _DividedBufferType(BufferType):
    """No device supports it. So a plan that does not divide the state copies it there and back, in each call."""

    name = "divided"

    def alloc_buffer(self, size: int) -> Buffer:
        raise ArgumentError("a divided buffer is made of other buffers, and cannot be allocated")


_DIVIDED = _DividedBufferType()


class DividedBuffer(Buffer):
    """The bytes of a whole state, in their usual order, although they lie in the buffers of its parts."""

    def __init__(self, state: State, division: StateDivision, parts: Sequence[Storage]) -> None:
        super().__init__(_DIVIDED, state.max_bytes)
        self.division, self.parts = division, parts
        axis = division.axis
        entry = state.dtype.nbytes(int(np.prod([upper(size) for size in state.shape[axis + 1 :]])))
        self._row = entry * upper(state.shape[axis])
        ends = itertools.accumulate((entry * size for size in division.sizes), initial=0)
        self._columns = [slice(*pair) for pair in itertools.pairwise(ends)]

    def set(self, data: Array, offset: int = 0) -> None:
        span, whole = self.span(offset, data.nbytes), np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        if whole.size < self.size:
            given, whole = whole, self.get()
            whole[span] = given
        for part, columns in zip(self.parts, self._columns, strict=True):
            part.set(whole.reshape(-1, self._row)[:, columns].ravel())

    def get(self, offset: int = 0, size: int | None = None) -> Array:
        span, whole = self.span(offset, size), np.empty(self.size, np.uint8)
        for part, columns in zip(self.parts, self._columns, strict=True):
            target = whole.reshape(-1, self._row)[:, columns]
            target[...] = part.get(0, target.size).reshape(target.shape)
        return whole[span]

    def clear(self, value: int = 0) -> None:
        if value:
            return super().clear(value)
        for part in self.parts:
            part.clear()


class _StatePart(State):
    """The whole state moves into its parts when the last of them gets storage, so scheduling alone changes nothing."""

    def __init__(self, whole: State, division: StateDivision, number: int, storages: dict[int, Storage]) -> None:
        super().__init__(replaced(whole.shape, division.axis, division.sizes[number]), whole.dtype)
        self._whole, self._division, self._number, self._storages = whole, division, number, storages
        self.lock, self.storage = whole.lock, storages.get(number)
        self.name = whole.name and f"{whole.name} (part {number})"

    def attach(self, storage: Storage) -> None:
        with self.lock:
            if self._whole.storage is not None:
                raise GraphError(f"another plan took {self._whole} while this one was compiled; compile it again")
            self.storage = self._storages[self._number] = storage
            if len(self._storages) == len(self._division.sizes):
                parts = [self._storages[number] for number in sorted(self._storages)]
                self._whole.attach(DividedBuffer(self._whole, self._division, parts))


def parts_of(state: State, division: StateDivision) -> list[State]:
    """A state for each part, pinned to its device. The whole has no storage yet, or is already divided in this way."""
    storages = dict(enumerate(state.storage.parts)) if isinstance(state.storage, DividedBuffer) else {}
    parts: list[State] = []
    for number, device in enumerate(division.devices):
        with on(device):
            parts.append(_StatePart(state, division, number, storages))
    return parts
