"""Ways to follow a call stage by stage: for the user's callback, for tests, and for the profiler."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from ggjit.backends.split import Copy, Split
from ggjit.backends.timing import Log
from ggjit.errors import ArgumentError
from ggjit.graph.dtypes import Array
from ggjit.runtime.execution import Around, SplitStage, Stage
from ggjit.scheduler.options import Callback


def after_each_split(look: Callable[[SplitStage], None]) -> Around:
    def around(stage: Stage) -> None:
        stage.complete()
        if isinstance(stage, SplitStage):
            look(stage)

    return around


def show_node(callback: Callback, stage: SplitStage) -> None:
    """Calls back with the one node of a split, and a function that reads its value."""
    [node] = stage.work.nodes
    is_current = True

    def read() -> Array:
        if not is_current:
            raise ArgumentError(f"the value of {node} can be read only during the callback for it")
        return stage.guarded(partial(stage.bindings.get, node, stage.sizes))

    try:
        callback(node._original, read)
    finally:
        is_current = False


class Stopwatch:
    """Has backends time their splits. Copies are timed from the host, which waits for each."""

    def __init__(self) -> None:
        self.spans: dict[Split, Log] = defaultdict(list)
        self.copies: list[tuple[Copy, int, int]] = []

    def __call__(self, stage: Stage) -> None:
        if isinstance(stage, SplitStage):
            stage.guarded(partial(stage.backend._graph_plan_profile, stage.graph_plan, self.spans[stage.work]))
        elif isinstance(stage.work, Copy):
            stage.guarded(stage.backend.synchronize)
            start = time.monotonic_ns()
            stage.complete()
            self.copies.append((stage.work, start, time.monotonic_ns()))
