"""Carries out a call's `assign`s once the call has succeeded: all of them, even if Ctrl-C comes in between."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import starmap

from ggjit.buffers.bindings import Slot
from ggjit.buffers.host import HostBuffer
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor


class Commit:
    """Each write is a state, the slot of its storage, and the slot in which the call leaves its new value."""

    def __init__(self, writes: Sequence[tuple[Tensor, Slot, Slot]]) -> None:
        self.states = {state for state, _, _ in writes}
        self._on_host: list[tuple[memoryview, slice, memoryview]] = []
        self._on_devices: list[tuple[Slot, Slot, int]] = []
        for state, home, new in writes:
            target, source = host_bytes(home, state.max_bytes), host_bytes(new, state.max_bytes)
            if target is None or source is None:
                self._on_devices.append((home, new, state.max_bytes))
            else:
                self._on_host.append((target.data, slice(None), source.data))

    def apply(self) -> None:
        try:
            self._copy()
        except BaseException:  # copying twice is harmless, as no new value lies in a state
            self._copy()
            raise

    def _copy(self) -> None:
        for home, new, size in self._on_devices:
            home.buffer.copy(new.buffer, size, new.offset)
        any(starmap(operator.setitem, self._on_host))  # one call that keeps the GIL: no signal or fork can split it


def host_bytes(slot: Slot, size: int) -> Array | None:
    """The first `size` bytes at a slot, not copied, if they lie in host memory."""
    if isinstance(slot.buffer, HostBuffer) and slot.buffer.type.is_host:
        return slot.buffer.memory[slot.offset : slot.offset + size]
    return None
