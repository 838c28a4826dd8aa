"""The copies of constants that are kept in buffers of some type. Plans share them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import TypeAlias

from ggjit.buffers.bindings import Slot, lay_out
from ggjit.buffers.buffer import BufferType
from ggjit.buffers.host import FILLING_THREADS, HostBuffer
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import Constant, Source
from ggjit.locks import Lock
from ggjit.threads import for_each

Key: TypeAlias = tuple[Source, str, Layout, BufferType]

_copies: weakref.WeakValueDictionary[Key, Slot] = weakref.WeakValueDictionary()
_lock = Lock()


def key(weights: Constant, buffer_type: BufferType) -> Key:
    """Equal for weights that can share one copy."""
    return weights.source, weights.dtype.name, getattr(weights, "origin", weights).layout, buffer_type


def is_held(wanted: Key) -> bool:
    return wanted in _copies


def hold(wanted: Mapping[Key, Constant]) -> dict[Key, Slot]:
    """Finds the copies, and makes the ones that nobody holds. Each lasts as long as its slot.

    New copies of one type share a buffer, in the order given: a model's weights are then one stream,
    on huge pages.
    """
    with _lock:
        slots = {each: held for each in wanted if (held := _copies.get(each))}
        missing = [each for each in wanted if each not in slots]
        for buffer_type in dict.fromkeys(each[-1] for each in missing):
            group = {each: wanted[each] for each in missing if each[-1] == buffer_type}
            places = lay_out([*group.values()], buffer_type)
            threads = FILLING_THREADS if isinstance(places[0].buffer, HostBuffer) else 1
            for_each(zip(group.values(), places, strict=True), _fill, threads)
            slots.update(made := dict(zip(group, places, strict=True)))
            _copies.update(made)
        return slots


def _fill(placed: tuple[Constant, Slot]) -> None:
    weights, slot = placed
    slot.buffer.set_tensor(weights, weights.source.memory, slot.offset)
    weights.source.release()
