"""Decides whether `total += traced` may just rebind `total`, when that is a real array.

A real array cannot hold a traced value. But an augmented assignment stores its result where it found the array, so if
that place holds the only reference, a new traced array can take over, and nothing can tell.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import Any

import numpy as np


@functools.lru_cache(256)
def _augmented_assignments(code: CodeType) -> frozenset[int]:
    instructions = dis.get_instructions(code)
    return frozenset(each.offset for each in instructions if each.opname == "BINARY_OP" and each.argrepr.endswith("="))


class _Probe:
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> int:
        return sys.getrefcount(options["out"][0])


@functools.cache
def _references_to_a_lone_array() -> int:
    """Python and NumPy hold some of their own during the call, and how many depends on their versions."""
    array: Any = np.zeros(1)
    array += _Probe()
    return int(array)


def is_only_rebound(options: dict[str, Any]) -> bool:
    """Call it straight from `__array_ufunc__`, with its keyword arguments, before anything else holds the array."""
    if len(options["out"]) > 1 or sys.getrefcount(options["out"][0]) > _references_to_a_lone_array():
        return False
    [array], caller = options["out"], sys._getframe(2)  # noqa: SLF001  # it is documented
    is_own = type(array) is np.ndarray and array.base is None and array.flags.writeable
    return is_own and caller.f_lasti in _augmented_assignments(caller.f_code)
