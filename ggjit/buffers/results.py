"""Makes the arrays that calls return. A large one takes the memory of an earlier one that the program has dropped.

Fresh pages cost more than most kernels do, as the system must map and zero each one at its first use.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ggjit.buffers.host import address_of
from ggjit.cgroups import total_memory
from ggjit.errors import OutOfMemoryError
from ggjit.graph.dtypes import Array

ArrayForm: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]

_LARGE_BYTES = 1 << 20  # below this, malloc was measured to reuse its pages
_MOST_BLOCKS = 32
_ALIGNMENT = 64


class _Block(NamedTuple):
    memory: memoryview
    user: weakref.ref[Array]
    """The array that every view of the result refers to."""


_blocks: dict[int, _Block] = {}
"""By address, oldest first. A thread claims a block by removing it, so there is no lock."""


def new_arrays(forms: Sequence[ArrayForm]) -> list[Array]:
    try:
        return [
            np.empty(shape, dtype)
            if (size := math.prod(shape) * dtype.itemsize) < _LARGE_BYTES or size > _most_bytes()
            else _large(size).view(dtype).reshape(shape)
            for shape, dtype in forms
        ]
    except MemoryError:
        forget_results()
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms)
        raise OutOfMemoryError(f"there is no room for the {size:,} bytes of this call's results") from None


forget_results = _blocks.clear
"""Frees the memory that waits for reuse. The results that are still in use keep theirs."""


@cache
def _most_bytes() -> int:
    return min(total_memory() // 16, 1 << 30)


def _large(size: int) -> Array:
    step = 1 << size.bit_length() - 4  # near sizes, such as those of selections, share their blocks
    memory = _claimed(room := -(-size // step) * step) or _new_memory(room)
    user = np.frombuffer(memory, np.uint8)
    _blocks[address_of(user)] = _Block(memory, weakref.ref(user))
    total = 0
    for number, (address, block) in enumerate(reversed(_blocks.copy().items())):
        total += len(block.memory)
        if number >= _MOST_BLOCKS or total > _most_bytes():
            _blocks.pop(address, None)
    return user[:size]


def _claimed(room: int) -> memoryview | None:
    for address, block in reversed(_blocks.copy().items()):
        if len(block.memory) == room and block.user() is None and _blocks.pop(address, None) is block:
            return block.memory
    return None


def _new_memory(room: int) -> memoryview:
    memory = np.empty(room + _ALIGNMENT, np.uint8)
    return memory[-address_of(memory) % _ALIGNMENT :][:room].data
