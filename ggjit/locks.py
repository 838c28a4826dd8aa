"""Locks that Ctrl-C cannot leave held, and that a forked child finds free.

Python runs a signal's handler only on entering a Python function, after a call, at the end of a loop's turn, or inside
a blocking wait. So `with lock:` is safe if `__enter__` and `__exit__` are written in C, and unsafe if in Python.
"""

# ruff: noqa: SLF001, PLC2701  # only the C lock's private methods do these things with no Python code in between

from __future__ import annotations

import _thread
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeVar

Result = TypeVar("Result")

_FORK_WAIT_SECONDS = 2  # a bound, because the holder may itself be waiting for the thread that forks

_locks: weakref.WeakValueDictionary[int, Lock] = weakref.WeakValueDictionary()


class Lock(_thread.RLock):  # type: ignore[misc]
    """A re-entrant lock. Use it in a `with` statement, or with `call_holding`."""

    delays_fork = False
    """If set, a fork waits for a while for the lock's holder, so that the child gets whole what the lock guards."""

    def __init__(self) -> None:
        _locks[id(self)] = self

    is_held_here: ClassVar[Callable[[Lock], bool]] = _thread.RLock._is_owned  # type: ignore[attr-defined]
    """Whether the calling thread holds the lock."""


class Condition(threading.Condition):
    """A condition variable whose `with` statement goes straight to its lock, with no Python code in between."""

    __enter__: Any = property(lambda self: self._lock.__enter__)
    __exit__: Any = property(lambda self: self._lock.__exit__)
    _lock: Any
    _waiters: Any

    def wait(self, timeout: float | None = None) -> bool:
        """The standard one lets go of the lock outside its `try`, so that an interrupt can become a RuntimeError."""
        waiter, saved = threading.Lock(), list[object]()
        waiter.acquire()
        release = map(operator.call, [self._lock._release_save])
        self._waiters.append(waiter)
        try:
            saved.extend(release)
            return waiter.acquire(timeout=-1 if timeout is None else max(0, timeout))
        finally:
            self._lock._acquire_restore(saved[0])
            if waiter in self._waiters:
                self._waiters.remove(waiter)


class Flag(threading.Event):
    """A `threading.Event` that an interrupted `wait` leaves usable."""

    def __init__(self) -> None:
        super().__init__()
        self._cond = Condition()


def call_holding(locks: Iterable[Lock], work: Callable[..., Result], *arguments: Any) -> Result:
    """Calls `work` with all the locks held. To avoid deadlock, shared locks must be sorted by `id`."""
    if _held_for_fork:  # locks are not fair, so a thread that calls in a loop must let a waiting fork go first
        with _forking:
            pass
    held: list[Lock] = []
    releases = map(Lock.release, held)
    try:
        held.extend(filter(Lock.acquire, locks))  # the loops run in C, so no interrupt falls between two locks
        return work(*arguments)
    finally:
        any(releases)


def on_fork(**handlers: Callable[[], object]) -> None:
    """Registers handlers with `os.register_at_fork`, on platforms that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def hold_during_forks(*locks: Lock) -> None:
    """Makes every fork take these locks, in order, however long that takes. They guard a library's internal state."""
    _library_locks.extend(locks)


_forking = Lock()
_library_locks: list[Lock] = []
_held_for_fork: list[Lock] = []


def _all_locks() -> list[Lock]:
    return sorted((lock for reference in _locks.valuerefs() if (lock := reference()) is not None), key=id)


def _before_fork() -> None:
    _held_for_fork.extend(filter(Lock.acquire, [_forking]))
    deadline = time.monotonic() + _FORK_WAIT_SECONDS
    for lock in _all_locks():
        if lock.delays_fork and lock.acquire(timeout=max(0, deadline - time.monotonic())):
            _held_for_fork.append(lock)
    _held_for_fork.extend(filter(Lock.acquire, _library_locks))


def _after_fork() -> None:
    held = [lock for lock in reversed(_held_for_fork) if Lock.is_held_here(lock)]
    if held:  # otherwise an interrupt came first, and the list may be another thread's
        _held_for_fork.clear()
    any(map(Lock.release, held))


def _after_fork_in_child() -> None:
    """Frees the locks of the parent's other threads, which do not exist in the child."""
    _after_fork()
    for lock in _all_locks():
        if not lock.is_held_here():
            lock._at_fork_reinit()  # type: ignore[attr-defined]


on_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
