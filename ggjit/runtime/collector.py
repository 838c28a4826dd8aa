"""Makes Python's cycle collector run less often while a graph is compiled."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import TypeVar

from ggjit.locks import on_fork

Result = TypeVar("Result")

# A compile makes many objects that last, and at Python's default of 700 the collector takes a quarter of its time.
# It is not switched off, because the IR of each generated kernel is garbage with cycles.
_ALLOCATIONS_PER_COLLECTION = 200_003

_usual = gc.get_threshold()


def with_fewer_collections(work: Callable[[], Result]) -> Result:
    """Where compiles overlap, the first to end restores the threshold. So does a forked child.

    This is no context manager, because Ctrl-C can land in `__enter__` or `__exit__`, outside their `try`.
    """
    global _usual
    try:
        if 0 < (thresholds := gc.get_threshold())[0] < _ALLOCATIONS_PER_COLLECTION:
            _usual = thresholds
            gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *thresholds[1:])
        result = work()
        _restore()
    except BaseException:  # unlike `finally`, this also runs if Ctrl-C lands in the line above
        _restore()
        raise
    return result


def _restore() -> None:
    if gc.get_threshold()[0] == _ALLOCATIONS_PER_COLLECTION:  # otherwise the program has set its own since
        gc.set_threshold(*_usual)


on_fork(after_in_child=_restore)
