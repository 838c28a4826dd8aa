"""Ways to follow a call task by task: for the user's callback, and for tests."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ggjit.errors import ArgumentError
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.runtime.execution import Around, BoundSplit, BoundTask
from ggjit.scheduler.options import Callback


def after_each_split(look: Callable[[BoundSplit], None]) -> Around:
    def around(bound: BoundTask) -> None:
        bound.complete()
        if isinstance(bound, BoundSplit):
            look(bound)

    return around


def show_node(callback: Callback, bound: BoundSplit) -> None:
    """Calls back with each result of the one node of a split, and a function that reads its value."""
    for result in bound.work.nodes:
        _show_result(callback, bound, result)


def _show_result(callback: Callback, bound: BoundSplit, node: Tensor) -> None:
    is_current = True

    def read() -> Array:
        if not is_current:
            raise ArgumentError(f"the value of {node} can be read only during the callback for it")
        return bound.guarded(partial(bound.bindings.get, node, bound.sizes))

    try:
        callback(node.original, read)
    finally:
        is_current = False
