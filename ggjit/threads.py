"""Short-lived threads: to share out some calls, and to keep work out of reach of Ctrl-C.

They are started with `_thread`, because an interrupt in `Thread.start` can leave the new thread blocked for ever.
`ThreadPoolExecutor` would also refuse work once the main thread has ended, though other threads live on.
"""

from __future__ import annotations

import _thread  # noqa: PLC2701  # a documented module, despite its name
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.05  # Windows does not interrupt a wait for a lock


def _start(work: Callable[[], object]) -> bool:
    try:
        _thread.start_new_thread(work, ())
    except RuntimeError:  # a limit on threads, or the interpreter is shutting down
        return False
    return True


def shielded(work: Callable[[], Result], *, finish: bool = False) -> Result:
    """Calls `work` where no signal handler can raise inside it: on another thread, if this is the main one.

    An interrupt still reaches the caller. Work that has begun then runs on to its end, which the caller waits for if
    `finish` is set. Work that has not begun is dropped.
    """
    if threading.get_ident() != threading.main_thread().ident:
        return work()
    context, unclaimed, done = contextvars.copy_context(), threading.Lock(), threading.Lock()
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        if unclaimed.acquire(blocking=False):
            try:
                results.append(context.run(work))
            except BaseException as error:
                errors.append(error)
            done.release()

    def wait() -> None:
        while not (results or errors):
            done.acquire(timeout=_POLL_SECONDS)

    done.acquire()
    try:
        if has_thread := _start(run):
            wait()
    except BaseException:
        if not unclaimed.acquire(blocking=False) and finish:
            wait()
        raise
    if errors:
        raise errors.pop()
    return results.pop() if has_thread else work()


def for_each(items: Iterable[Item], work: Callable[[Item], object], threads: int) -> None:
    """Calls `work` on each item, on several threads. No call is left running, even after an error or an interrupt.

    The caller takes part, and does it all if no thread can be started.
    """
    pending = deque(items)
    errors: list[BaseException] = []
    working: list[threading.Lock] = []

    def drain() -> None:
        while True:
            try:
                item = pending.popleft()
            except IndexError:
                return
            work(item)

    def assist() -> None:
        with (lock := threading.Lock()):
            working.append(lock)
            try:
                drain()
            except BaseException as error:
                pending.clear()
                errors.append(error)

    def wait() -> None:
        for lock in working:
            with lock:
                pass

    try:
        for _ in range(min(threads, len(pending)) - 1):
            _start(assist)
        drain()
        wait()
    except BaseException:
        pending.clear()
        wait()
        raise
    if errors:
        raise errors[0]
