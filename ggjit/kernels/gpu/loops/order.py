"""Chooses how a GPU runs a simplified loop: a thread to a few elements, a workgroup to a tile, or a team to a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import FLOAT32, INT32
from ggjit.kernels.gpu.kernel import ceil_div
from ggjit.kernels.gpu.sweeps import Teams, run_width, sweep
from ggjit.kernels.gpu.target import Target
from ggjit.loops.expressions import Axis
from ggjit.loops.ir import Load, Loop, Reduce, Scan, most_turns, volume, walk
from ggjit.loops.passes import eagerly, reductions_in, rows_of
from ggjit.loops.simplify import stride_along

TILE = 32

_FEW_TERMS = 32  # such as a pooling window: one thread reduces them, where the result is needed
_LONGEST_SCATTER = 4096  # elements that one team writes for an index
_BUSY_THREADS = 1 << 16  # about as many as a large GPU runs at once
_FEWEST_STEPS = 32  # of one thread, to be worth a second launch
_MOST_STEPS = 1 << 14  # of one thread, as a driver ends a kernel that runs for long


class Order(NamedTuple):
    axes: tuple[Axis, ...]
    """Those that tell threads, tiles or teams apart."""
    teams: Teams | None = None
    width: int = 1
    """Without teams, a thread takes so many neighbours along the last axis."""
    turned: int | None = None
    """A buffer whose neighbours lie along the last axis but one. It passes through shared memory in tiles."""

    def launch(self, target: Target) -> dict[str, Any]:
        if self.teams:
            return self.teams.launch
        if self.turned is None:
            return sweep(target, volume(self.axes), self.width)
        *outer, down, across = self.axes
        return {
            "grid": [volume(outer), ceil_div(down.size, TILE), ceil_div(across.size, TILE)],
            "threads": target.tuning.threads,
        }


def turned_load(loop: Loop, number: int | None, across: Axis) -> tuple[Load, Axis] | None:
    """A load that strides along the last axis, and the axis along which it does not, if tiles would be half full."""
    long = [axis for axis in loop.stores[0].axes if upper(axis.size) >= TILE // 2]
    for load in eagerly(loop.roots) if across in long else ():
        is_word = isinstance(load, Load) and load.dtype in (FLOAT32, INT32) and number in (None, load.buffer.number)
        if is_word and stride_along(load, across) not in (0, 1, None):
            for axis in (axis for axis in long if stride_along(load, axis) == 1):
                assert isinstance(load, Load)
                return load, axis
    return None


def _lie_across(loop: Loop, rows: Sequence[Axis], inner: Sequence[Axis]) -> bool:
    """Whether the neighbours in memory belong to different rows, as in the columns of a matrix."""
    largest = max(loop.loads, key=lambda load: most_turns(load.free), default=None)
    steps_by_one = [axis for axis in (*rows, *inner) if largest is not None and stride_along(largest, axis) == 1]
    return bool(steps_by_one) and set(steps_by_one).isdisjoint(inner)


def _scattering(loop: Loop, target: Target) -> Order:
    """A team first looks through all the indices, as the last of two equal ones must win."""
    (store,) = loop.stores
    rows, inner = ([axis for axis in store.axes if (axis in store.ordered) == flag] for flag in (True, False))
    indices = most_turns(rows)
    while len(inner) > 1 and most_turns(inner) > _LONGEST_SCATTER:
        rows.append(inner.pop(0))
    return Order(tuple(rows), Teams.of(target, volume(rows), (max(indices, most_turns(inner)),)))


def order_of(loop: Loop, target: Target) -> Order:
    first, reductions, shared = loop.stores[0], reductions_in(loop.roots), rows_of(loop)
    if first.scattered:
        return _scattering(loop, target)
    rows = tuple(axis for axis in first.axes if axis in shared)
    inner = max((tuple(axis for axis in nest if axis not in shared) for nest in loop.nests), key=most_turns)
    if any(set(store.axes) != shared for store in loop.stores) or most_turns(inner) > _FEW_TERMS:
        teams = Teams.of(target, volume(rows), tuple(axis.size for axis in inner), _lie_across(loop, rows, inner))
        is_serial = any(isinstance(node, Scan) for node in walk(loop.roots))
        return Order(rows, teams._replace(span=1, stride=1) if is_serial else teams)
    if rows and not reductions and (turned := turned_load(loop, None, rows[-1])):
        load, down = turned
        return Order((*(axis for axis in rows[:-1] if axis != down), down, rows[-1]), turned=load.buffer.number)
    return Order(rows, width=1 if reductions else run_width(tuple(axis.size for axis in rows)))


def pieces_for(target: Target, loop: Loop) -> Callable[[Reduce], int | None]:
    """Says which of a loop's reductions are to be cut up, so that they fill the device."""
    teams = order_of(loop, target).teams if reductions_in(loop.roots) else None
    is_read_again = any(set(store.axes) != rows_of(loop) for store in loop.stores)

    def piece(reduction: Reduce) -> int | None:
        if teams is None:
            return None
        step = teams.span * teams.width
        steps = most_turns(reduction.axes) // step
        to_fill = (
            0 if is_read_again else min(_BUSY_THREADS // max(1, upper(teams.rows) * teams.span), steps // _FEWEST_STEPS)
        )
        pieces = max(to_fill, -(-steps // _MOST_STEPS))
        return -(-steps // pieces) * step if pieces > 1 else None

    return piece
