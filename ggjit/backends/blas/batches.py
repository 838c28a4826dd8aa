"""Runs a routine over a batch in slabs, so that threads share the work and Ctrl-C is answered soon."""

from __future__ import annotations

import atexit
import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ggjit.backends.blas.routines import Routine
from ggjit.graph.dtypes import Array
from ggjit.locks import Lock
from ggjit.threads import for_each, shielded

_SHORTEST_SLAB, _LONGEST_SLAB = 300e-6, 20e-3  # seconds; starting a thread takes about 100 µs
_SLABS = 16  # between those limits, a batch has this many, as each costs some Python and each FFT a new plan
LONG_CALL = 0.1
"""Seconds. An item that takes longer is computed where the caller can abandon it."""

_detached: set[Lock] = set()
"""A lock for each call that another thread is making for the main one, which it holds until it ends."""


def _slabs(batch: tuple[int, ...], count: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut a batch into parts of at most `count` items, whatever its strides."""
    axis = next(axis for axis in range(len(batch) + 1) if math.prod(batch[axis:]) <= count)
    if axis == 0:
        yield (...,)
        return
    step = count // math.prod(batch[axis:])
    for index in np.ndindex(batch[: axis - 1]):
        for start in range(0, batch[axis - 1], step):
            yield (*index, slice(start, start + step))


def _detach(fill: Callable[[Sequence[Array]], None], outputs: Sequence[Array]) -> None:
    """Makes a call that cannot be interrupted. After Ctrl-C it ends in the background, and writes to no plan."""
    private = [np.empty_like(out) for out in outputs]

    def work() -> None:
        with (running := Lock()):
            _detached.add(running)
            try:
                fill(private)
            finally:
                _detached.discard(running)

    shielded(work)
    for out, values in zip(outputs, private, strict=True):
        out[...] = values


@atexit.register
def _wait_for_abandoned_calls() -> None:
    """OpenBLAS frees its memory when the process exits, which would crash a call that is still running."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return  # Python is about to end the process by the signal, which frees nothing
    for running in list(_detached):
        with running:
            pass


def compute_in_slabs(
    routine: Routine,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    attrs: Mapping[str, Any],
    seconds: float,
    threads: int,
) -> None:
    """Fills the outputs, which takes about `seconds`. The slabs do not depend on `threads`, so neither do results."""
    batch, item = inputs[0].shape[: -routine.axes], inputs[0].shape[-routine.axes :]
    if not any(out.size for out in outputs):
        return
    each = max(seconds / math.prod(batch), 1e-9)
    slab_seconds = min(max(seconds / _SLABS, _SHORTEST_SLAB), _LONGEST_SLAB)
    slabs = list(_slabs(batch, math.ceil(slab_seconds / each)))
    is_long = each > LONG_CALL and threading.get_ident() == threading.main_thread().ident
    in_turn = len(slabs) == 1 or is_long or math.prod(item) > routine.most_shared

    def fill(slab: tuple[Any, ...], targets: Sequence[Array]) -> None:
        with np.errstate(all="ignore"):
            routine.fill([x[slab] for x in inputs], targets, threads if in_turn else 1, **attrs)

    def compute(slab: tuple[Any, ...]) -> None:
        targets = [out[slab] for out in outputs]
        return _detach(partial(fill, slab), targets) if is_long else fill(slab, targets)

    for_each(slabs, compute, 1 if in_turn else threads)
