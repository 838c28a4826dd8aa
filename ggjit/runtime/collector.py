"""Makes Python's cycle collector run less often while a graph is compiled."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from ggjit.locks import on_fork

# A compile makes many objects that last, and at Python's default of 700 the collector takes a quarter of its time.
# It is not switched off, because the IR of each generated kernel is garbage with cycles.
_ALLOCATIONS_PER_COLLECTION = 200_003

_usual = gc.get_threshold()


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Where compiles overlap, the first to end restores the threshold. So does a forked child."""
    global _usual
    try:
        if 0 < (thresholds := gc.get_threshold())[0] < _ALLOCATIONS_PER_COLLECTION:
            _usual = thresholds
            gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *thresholds[1:])
        yield
        _restore()
    except BaseException:  # unlike `finally`, this also runs if Ctrl-C lands in the line above
        _restore()
        raise


def _restore() -> None:
    if gc.get_threshold()[0] == _ALLOCATIONS_PER_COLLECTION:  # otherwise the program has set its own since
        gc.set_threshold(*_usual)


on_fork(after_in_child=_restore)
