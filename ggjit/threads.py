"""Shares some calls among threads that end with them."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def for_each(items: Iterable[Item], work: Callable[[Item], object], threads: int) -> None:
    """The caller takes part, and does it all if no thread can be had.

    `ThreadPoolExecutor` would refuse the work once the main thread has ended, though other threads live on.
    """
    pending = deque(items)
    errors: list[BaseException] = []

    def drain() -> None:
        while True:
            try:
                item = pending.popleft()
            except IndexError:
                return
            try:
                work(item)
            except BaseException as error:
                pending.clear()
                errors.append(error)

    helpers = [threading.Thread(target=drain) for _ in range(min(threads, len(pending)) - 1)]
    try:
        with contextlib.suppress(RuntimeError):  # a limit on threads, or the interpreter is shutting down
            for helper in helpers:
                helper.start()
        drain()
    finally:
        pending.clear()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if errors:
        raise errors[0]
