"""Holds NumPy's BLAS to one thread. The count belongs to the whole process, so it returns when the last holder ends."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ggjit.locks import Lock

_lock = Lock()
_holders: dict[object, Any] = {}
"""Each has the limiter that knows the counts from before the first of them."""


@functools.cache
def threaded_libraries() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextmanager
def on_one_thread() -> Iterator[None]:
    holder, libraries = object(), threaded_libraries()
    try:
        with _lock:
            _holders[holder] = next(iter(_holders.values()), None) or libraries.limit(limits=1)
        yield
    finally:
        with _lock:
            if (limiter := _holders.pop(holder, None)) and not _holders:
                limiter.restore_original_limits()
