"""Chooses how the CPU runs a simplified loop: which axis its vectors lie along, and what a thread's unit of work is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ggjit.graph.dims import upper
from ggjit.graph.dtypes import FLOAT64
from ggjit.loops.expressions import Axis, Expression
from ggjit.loops.ir import Load, Loop, Reduce, Scan, most_turns, walk
from ggjit.loops.passes import Pass, cost, eagerly, reductions_in, rows_of
from ggjit.loops.simplify import stride_along

_USUAL_LANES = 8
_STRIP = 4096  # long rows are cut into units of this many elements
_TURNED_STRIP = 32  # a transposed operand is read in narrow columns, so that each cache line serves the next rows
_COLUMNS = 1024  # of a reduction down a matrix; on Zen 3 at 4096², 256 take 1.6 times as long, and 32 take 2.3
_SCANNED_COLUMNS = 256  # a scan cannot be cut into pieces, so threads share only its columns
_CACHED = 1 << 15  # elements that stay in L2 from one pass to the next
_FEW_TERMS = 64  # such as a pooling window: they are reduced in registers, where the result is needed
_FEW_REPEATS = 128  # such as the heads that share a token's angles
_COSTLY = 16

_PIECE = 1 << 14  # a long reduction with few results is cut into pieces of about this many elements
_FEW_RESULTS, _FEW_STRIPS = 256, 8
_FEWEST_ROWS, _MOST_PIECES = 256, 64  # when it runs down a matrix
_LONGEST_ROW = 1 << 18  # of a softmax or a norm, which is otherwise one unit
_LONGEST_UNIT = 1 << 24  # Ctrl-C is seen only between units


def accesses(roots: Iterable[Expression]) -> list[Load]:
    return [node for node in walk(roots) if isinstance(node, Load)]


def quickest(axes: Iterable[Axis], loads: Sequence[Load], folded: Iterable[Axis] = ()) -> Axis | None:
    """The axis along which vectors cost least. Along a `folded` one, their lanes must be combined in the end."""
    folded = set(folded)

    def price(axis: Axis) -> tuple[float, int, str]:
        size = max(1, upper(axis.size))
        lanes, largest = min(size, _USUAL_LANES), max((most_turns(x.free) for x in loads), default=1) or 1
        each = (
            max(most_turns(x.free) / largest, 0.1) * (1 / lanes if stride_along(x, axis) in (0, 1) else 1)
            for x in loads
        )
        return (
            sum(each) + 1 / lanes + (axis in folded) * 4 / size,
            -sum(stride_along(x, axis) == 1 for x in loads),
            axis.digest,
        )

    return min(axes, key=price, default=None)


def in_memory_order(axes: Iterable[Axis], loads: Sequence[Load]) -> list[Axis]:
    """With the longest steps first."""
    return sorted(
        axes, key=lambda axis: (-max((abs(stride_along(x, axis) or 0) for x in loads), default=0), axis.digest)
    )


def nest_of(each: Pass) -> list[Axis]:
    """A pass's axes, outermost first. A scatter keeps the order of its indices."""
    if any(store.scattered for store in each.stores):
        return list(each.axes)
    return in_memory_order(each.axes, [*accesses(each.roots), *(store.target for store in each.stores)])


def width_of(each: Pass, axis: Axis, lanes: int) -> int:
    """How many elements a pass takes at once. Several registers hide the latency of sums and of long expressions."""
    if blocks := [x.buffer.dtype.block_size for x in accesses(each.roots) if x.buffer.dtype.is_quantized]:
        return max(blocks)
    is_light = not each.stores and cost(each.roots) <= 4 and all(x.dtype is not FLOAT64 for x in each.reductions)
    is_unrolled = len({store.target.buffer for store in each.stores}) < len(each.stores)
    width = lanes * (4 if is_light else 1 if is_unrolled else 2)
    while width > lanes and upper(axis.size) < width:
        width //= 2
    return width


class Order(NamedTuple):
    """A unit of work is one index into the `outer` axes. If vectors lie across rows, it is also a strip of `across`."""

    outer: tuple[Axis, ...]
    across: Axis | None
    strip: int
    rows: frozenset[Axis] | None
    """For `passes`."""
    is_turned: bool = False
    """Whether units go down each strip before they go on to the next."""
    block: int = 8
    """A strip is swept for so many turns of the inner loops at a time, so that memory is read in few streams."""


def _with_shared_work(loop: Loop, rows: frozenset[Axis]) -> frozenset[Axis]:
    """The rows without the axes that a costly part does not depend on. It is then computed once for all of them."""
    costly = (x.free for x in eagerly(loop.roots) if x.free and x.free < rows and cost([x]) > _COSTLY)
    return max((free for free in costly if most_turns(rows - free) <= _FEW_REPEATS), key=len, default=rows)


def order_of(loop: Loop) -> Order:
    loads, reductions = [*loop.loads, *(store.target for store in loop.stores)], reductions_in(loop.roots)
    rows = rows_of(loop) if reductions else _with_shared_work(loop, rows_of(loop))
    serial = frozenset().union(*(store.ordered for store in loop.stores), *(node.stop.free for node in reductions))
    inner = {axis for nest in loop.nests for axis in nest} - rows
    if blocks := [load for load in loads if load.buffer.dtype.is_quantized]:
        across = next((axis for axis in rows if stride_along(blocks[0], axis) == 1), None)
    else:
        across = quickest((rows | inner) - serial, loads, (axis for node in reductions for axis in node.axes))
    is_scan = any(isinstance(node, Scan) for node in walk(loop.roots))
    if across not in rows or (is_scan and (reductions or stride_along(loop.stores[0].target, across) != 1)):
        return Order(tuple(in_memory_order(rows, loads)), None, 1, rows)
    assert across is not None
    outer = tuple(in_memory_order(rows - {across}, [store.target for store in loop.stores]))
    if any(set(store.axes) != rows for store in loop.stores):
        turns = most_turns(inner)
        if is_scan:
            return Order(outer, across, _SCANNED_COLUMNS, rows)
        if not reductions:
            return Order(outer, across, _COLUMNS, rows, block=max(1, min(turns, _FEW_REPEATS)))
        return Order(outer, across, max(32, min(_COLUMNS, _CACHED // max(1, turns)) // 32 * 32), rows)
    if any(most_turns(node.axes) > _FEW_TERMS for node in reductions):
        return Order(outer, across, _COLUMNS, rows)
    scattered = (load for load in loads if stride_along(load, across) not in (0, 1))
    is_turned = any(stride_along(load, axis) == 1 for load in scattered for axis in outer) and not reductions
    return Order(outer, across, _TURNED_STRIP if is_turned else _STRIP, None, is_turned)


def pieces_for(loop: Loop) -> Callable[[Reduce], int | None]:
    """Says which of a loop's reductions are to be cut up, so that there are units enough for the threads."""
    if not reductions_in(loop.roots):
        return lambda reduction: None
    order, rows = order_of(loop), rows_of(loop)
    is_read_again, results = any(set(store.axes) != rows for store in loop.stores), most_turns(rows)

    def piece(reduction: Reduce) -> int | None:
        count = most_turns(reduction.axes)
        if order.across is None:
            length, is_few = _PIECE, results <= _FEW_RESULTS
        else:
            length, is_few = (
                max(_FEWEST_ROWS, count // _MOST_PIECES, _PIECE // max(1, results)),
                results <= _FEW_STRIPS * _COLUMNS,
            )
        strip = min(results, order.strip) or 1
        if count * strip > _LONGEST_UNIT or (is_few and count >= (_LONGEST_ROW if is_read_again else 2 * length)):
            return min(length, _LONGEST_UNIT // strip)
        return None

    return piece
