"""A future that Ctrl-C cannot leave locked."""

from __future__ import annotations

import concurrent.futures
from typing import TypeVar

from ggjit.locks import Condition

Result = TypeVar("Result")


class Future(concurrent.futures.Future[Result]):
    """An interrupt in the standard future's `result` can leave its lock held, so that `set_result` never returns."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = Condition()
