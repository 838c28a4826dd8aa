"""Each function here looks at a value, and returns a quick check that the value is still the same."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from ggjit.frontends.arguments import ATOMS, fingerprint
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dtypes import Array

Check = Callable[[], bool]


def _is_same(a: object, b: object) -> bool:
    return a is b or ((type(a) in ATOMS or isinstance(a, np.number)) and fingerprint(a) == fingerprint(b))


def of_reference(read: Callable[[], object]) -> Check:
    """For a variable or an attribute, which must hold the same object, or an equal number or string."""
    old = read()
    return lambda: (new := read()) is old or _is_same(old, new)


def of_value(read: Callable[[], object]) -> Check:
    old = read()
    return lambda: read() == old


def items_of(container: Collection[Any]) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else list(container)


def of_items(container: Collection[Any]) -> Check:
    old = items_of(container)

    def check() -> bool:
        new = items_of(container)
        return len(new) == len(old) and (all(map(operator.is_, old, new)) or all(map(_is_same, old, new)))

    return check


def of_array(read: Callable[[], Array]) -> Check:
    """Keeps a copy of the bytes. Comparing a `bytearray` is one `memcmp`, with no temporary array."""

    def contents() -> tuple[object, memoryview]:
        array = read()
        dense = array.T if array.flags.f_contiguous else np.ascontiguousarray(array)
        return (array.shape, array.strides, array.dtype), raw_bytes(dense).data

    form, data = contents()
    old: object = form, bytearray(data)
    return lambda: old == contents()
