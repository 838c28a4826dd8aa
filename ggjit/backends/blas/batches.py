"""Runs a routine over a batch in slabs, so that threads share the work and Ctrl-C is answered soon."""

from __future__ import annotations

import atexit
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ggjit.backends.blas.routines import Routine
from ggjit.graph.dims import Sizes, resolve
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor
from ggjit.locks import Lock
from ggjit.threads import for_each, shielded

Compute = Callable[[Sequence[Array], Sequence[Array]], None]
"""Fills the outputs, given the inputs and the outputs."""

_SHORTEST_SLAB, _LONGEST_SLAB = 300e-6, 20e-3  # seconds; starting a thread takes about 100 µs
_SLABS = 16  # between those limits, a batch has this many, as each costs some Python and each FFT a new plan
LONG_CALL = 0.1
"""Seconds. An item that takes longer is computed where the caller can abandon it."""

_detached: set[Lock] = set()
"""A lock for each long call that is running, which its thread holds until it ends."""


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


def _detach(fill: Compute, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Makes a call that cannot be interrupted. After Ctrl-C it ends in the background, and writes to no plan."""
    private = [np.empty_like(out) for out in outputs]

    def work() -> None:
        with (running := Lock()):
            _detached.add(running)
            try:
                fill(inputs, private)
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


def in_slabs(routine: Routine, node: Tensor, sizes: Sizes, threads: int) -> Compute:
    """A function that computes a node at some sizes. The slabs do not depend on `threads`, so neither do results."""
    if not any(math.prod(resolve(x.shape, sizes)) for x in node.results):
        return lambda inputs, outputs: None
    attrs = {name: resolve(value, sizes) for name, value in node.attrs.items()}
    shape, axis = list(resolve(node.inputs[0].shape, sizes)), attrs.pop("axis", -1)
    shape[axis], shape[-1] = shape[-1], shape[axis]
    batch, item, seconds = shape[: -routine.axes], shape[-routine.axes :], routine.seconds(node, sizes)
    each = max(seconds / math.prod(batch), 1e-9)
    slab_seconds = min(max(seconds / _SLABS, _SHORTEST_SLAB), _LONGEST_SLAB)
    slabs = list(_slabs(tuple(batch), math.ceil(slab_seconds / each)))
    is_long = each > LONG_CALL
    in_turn = is_long or math.prod(item) not in routine.shared
    fill = np.errstate(all="ignore")(partial(routine.fill, **attrs))
    fill_slab: Compute = partial(_detach, fill) if is_long else fill

    def compute(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if axis != -1:
            inputs, outputs = ([x.swapaxes(axis, -1) for x in arrays] for arrays in (inputs, outputs))
        if len(slabs) == 1:
            return fill_slab(inputs, outputs)
        parts = [([x[slab] for x in inputs], [out[slab] for out in outputs]) for slab in slabs]
        for_each(parts, lambda part: fill_slab(*part), 1 if in_turn else threads)

    return compute
