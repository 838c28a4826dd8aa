"""A lock that a forked child finds free, whichever of the parent's threads held it."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable

_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


class Lock:
    """Re-entrant. Use it in a `with` statement."""

    def __init__(self) -> None:
        self.native = threading.RLock()
        """The lock itself, for hot paths. A child process has another, so do not keep it."""
        _locks.add(self)

    def __enter__(self) -> None:
        self.native.acquire()

    def __exit__(self, *exception: object) -> None:
        self.native.release()


def on_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there is such a thing."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def _renew() -> None:
    for lock in _locks:
        lock.native = threading.RLock()


on_fork(after_in_child=_renew)
