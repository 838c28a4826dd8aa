"""Emits a loop as a kernel; or as the prologue, the epilogue or a function within a tuned kernel."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from ggjit.graph.dims import Size, minimum, upper
from ggjit.graph.dtypes import FLOAT32, FLOAT64
from ggjit.kernels.cpu.kernel import SCRATCH_BYTES, KernelBuilder, ceil_div
from ggjit.kernels.cpu.loops.order import Order, accesses, nest_of, order_of, width_of
from ggjit.kernels.cpu.loops.scope import Ranges, VectorScope
from ggjit.kernels.cpu.loops.streams import far_loads, in_streams
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.jit.values import F64, Index, Value
from ggjit.kernels.parts import Part
from ggjit.loops.ends import Epilogue, Prologue
from ggjit.loops.expressions import Axis, Expression, apply, terms
from ggjit.loops.ir import Given, Load, Loop, MemRef, Reduce, Scan, Store, most_turns, ravel, volume, walk
from ggjit.loops.legalize import legalize
from ggjit.loops.passes import WORTH_KEEPING, Pass, cost, passes
from ggjit.loops.specialize import interior, unrolled
from ggjit.loops.verify import verify

_ROOM = SCRATCH_BYTES // 2


class _Scratch:
    """A thread's own memory for the values that one pass over a row keeps for a later one."""

    def __init__(self, k: KernelBuilder, across: Axis | None = None, strip: int = 1) -> None:
        self._k, self._across, self._strip, self._free = k, across, strip, _ROOM
        self.views: dict[int, View] = {}

    def place(self, value: Expression, axes: Sequence[Axis]) -> Load | None:
        count, across = most_turns(axes) * self._strip, [] if self._across is None else [self._across]
        if not (axes or across) or (axes and (size := value.dtype.nbytes(count)) > self._free):
            return None
        self._free -= size if axes else 0
        buffer = MemRef(-1 - len(self.views), value.dtype, (1,), (1,))
        self.views[buffer.number] = self._k.scratch(value.dtype, count)
        return buffer(ravel([*axes, *across], [*(upper(axis.size) for axis in axes), *[self._strip] * len(across)]))


def _work(row: Sequence[Pass], strip: Size) -> dict[str, Size]:
    """Of one unit."""
    done = [node for each in row for node in each.reductions]
    flops = sum(volume(each.axes) * cost(each.roots, done) for each in row)
    moved = max((volume(each.axes) * (len(accesses(each.roots)) + len(each.stores)) for each in row), key=upper)
    return {"flops": flops * strip, "bytes": 4 * moved * strip}


def _with_borders(
    scope: VectorScope,
    each: Pass,
    across: Axis,
    strip: tuple[Index, Index],
    inside: Sequence[Store],
    margins: Sequence[Expression],
) -> None:
    """Emits a strip as whole vectors in which all the margins are positive, and masked ones on either side of those."""
    k, plain = scope.k, each._replace(stores=tuple(inside))
    first, stop = start, end = k.index(strip[0]), k.index(strip[0] + strip[1])
    for margin in margins:
        step = upper(terms(margin)[0].get(across, 0))
        rest = scope[margin - across * step]
        if step > 0:
            first = first.at_least(-rest // step + 1)
        else:
            stop = stop.at_most((rest - 1) // -step + 1) if step else (rest > 0).select(stop, start)
    width, first = width_of(plain, across, k.lanes), first.at_most(end)
    stop = first + ((stop - first).at_least(0) & -width)
    with k.when(stop > first):
        middle = scope.inside({})
        middle.hoist(plain.roots, [across])
        for position in k.range(first, stop, width):
            middle.along(across, Lanes(position, width)).run(plain)
    for side in k.range(2):
        last = (side == 0).select(first, end)
        for position in k.range((side == 0).select(start, stop), last, k.lanes):
            scope.along(across, k.first_lanes(position, last, k.lanes)).run(each)


def _across(scope: VectorScope, each: Pass, order: Order, strip: Ranges) -> None:
    """Emits a pass whose vectors lie across rows. It goes along the strip for a few turns of its own axes at a time."""
    k, across = scope.k, order.across
    assert across is not None
    widths = {across: width_of(each, across, k.lanes)}
    totals: list[tuple[Reduce | Scan, Load | None]] = [*each.reductions.items(), *scope.carries.items()]
    for inner in scope.sweep([across], [], strip, widths) if totals else ():
        for node, place in totals:
            assert place is not None
            inner.store(place, inner[node.neutral])
    if not each.axes and upper(across.size) >= 2 * widths[across] and (inside := interior(each.stores, across)):
        _with_borders(scope, each, across, strip[across], *inside)
        return
    if not each.axes:
        for inner in scope.sweep([across], each.roots, strip, widths):
            inner.run(each)
        return
    scope.hoist(each.roots, [across, *each.axes])
    ranges, first = scope.range_of(each), nest_of(each)[0]
    _, count = ranges.get(first) or (0, k.size(first.size))
    for top in k.range(0, count, order.block):
        block = {**ranges, first: (top, k.index(count - top).at_most(order.block))}
        for inner in scope.sweep([across], [], strip, widths):
            inner.run(each, block)


def loop(k: KernelBuilder, outs: Sequence[View], part: Part, operands: Sequence[View]) -> None:
    far = far_loads(part.loop)
    _emit(k, unrolled(in_streams(part.loop, far)), (*outs, *operands), prefetched={load.buffer.number for load in far})


def checked_loop(k: KernelBuilder, outs: Sequence[View], part: Part, operands: Sequence[View]) -> None:
    """A scatter that writes nothing if any of its indices is bad."""
    _emit(k, part.loop, (*outs, *operands), checks_first=True)


def copy(k: KernelBuilder, outs: Sequence[View], part: Part, operands: Sequence[View]) -> None:
    """A copy that does nothing if its result has taken over its operand's memory."""
    _emit(k, part.loop, (*outs, *operands), is_copy=True)


def _emit(
    k: KernelBuilder,
    loop: Loop,
    views: Sequence[View],
    checks_first: bool = False,
    is_copy: bool = False,
    prefetched: Container[int] = (),
) -> None:
    order, legal = order_of(loop), verify(legalize(loop, VectorScope.math), legal=True)
    across, step = order.across, order.strip
    scratch = _Scratch(k, across, step)
    row = passes(legal, order.rows, scratch.place)
    scans = (node for node in walk(legal.roots) if isinstance(node, Scan))
    carries = {node: place for node in scans if (place := scratch.place(node, ())) is not None}
    sizes, pieces = [axis.size for axis in order.outer], 1 if across is None else ceil_div(across.size, step)
    work = _work(row, 1 if across is None else minimum(across.size, step))
    for index in k.parallel(*((pieces, *sizes) if order.is_turned else (*sizes, pieces)), is_copy=is_copy, **work):
        piece = index.pop(0 if order.is_turned else -1)
        start, count = (0, 1) if across is None else k.span(piece, step, across.size)
        own = {number: view.advanced(0 - start) for number, view in scratch.views.items()}
        scope = VectorScope(k, dict(enumerate(views)) | own)
        scope.carries = carries
        scope.prefetched = prefetched
        scope.values.update(zip(order.outer, index, strict=True))
        for position in (position for store in legal.stores for position in store.scattered if checks_first):
            for inner in scope.sweep(sorted(position.free, key=repr), [position], {}, {}):
                inner[position]  # is checked
        for each in row:
            if across is None:
                scope.run(each)
            else:
                _across(scope, each, order, {across: (start, count)})


def row_of(k: KernelBuilder, prologue: Prologue, operands: Sequence[View], row: Value) -> Callable[[Lanes], Value]:
    """Emits what a prologue does once for a row, and returns a function that gives the row's values."""
    scratch, column = _Scratch(k), prologue.column
    *reductions, last = passes(legalize(prologue.loop, VectorScope.math), frozenset(prologue.rows), scratch.place)
    value = last.stores[0].value
    if prologue.flops > WORTH_KEEPING and (place := scratch.place(value, [column])) is not None:
        reductions.append(last._replace(stores=(Store(place, value, last.axes),)))
        value = place  # as the kernel may read it more than once
    scope = VectorScope(k, dict(enumerate(operands, 1)) | scratch.views)
    scope.values.update(zip(prologue.rows, k.unravel(row, [axis.size for axis in prologue.rows]), strict=True))
    for each in reductions:
        scope.run(each)
    scope.hoist([value], [column])
    return lambda lanes: scope.along(column, lanes)[value].splat(lanes.count)


def finished(k: KernelBuilder, epilogue: Epilogue, given: Sequence[Value], lanes: Lanes | None) -> Value:
    """An epilogue's value, given the kernel's results and then the elements of its leaves."""
    value: Value = VectorScope(k, {}, lanes).call(epilogue.value, given)
    return value


def function(op: str, x: Value) -> Value:
    """One of the loop IR's functions, such as "quick_exp", of a float."""
    assert isinstance(x.builder, KernelBuilder)
    value: Value = VectorScope(x.builder, {}).call(
        apply(op, Given.of(0, FLOAT64 if x.element == F64 else FLOAT32)), [x]
    )
    return value
