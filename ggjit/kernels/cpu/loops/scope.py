"""The loop IR's expressions as scalars and vectors. A value is a vector if it depends on the axis that has lanes."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile
from typing import Any, Self

from ggjit.graph.dims import Size, bounds, lower, same
from ggjit.graph.dtypes import INT64, DType
from ggjit.kernels.cpu.blocks import block_values
from ggjit.kernels.cpu.complexes import Complex, select, variable
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.loops.order import accesses, nest_of, quickest, width_of
from ggjit.kernels.cpu.loops.streams import AHEAD
from ggjit.kernels.cpu.memory import MOST_INTERLEAVED, Lanes, View, from_memory, register_type, to_memory
from ggjit.kernels.evaluation import Scope
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import I32, I64, Index, Type, Value
from ggjit.kernels.quant.formats import format_of
from ggjit.loops.expressions import INDEX, Apply, Axis, Branch, Const, Expression, apply, terms
from ggjit.loops.ir import Given, Load, Lookup, Reduce, Scan, Store, walk
from ggjit.loops.math import Math
from ggjit.loops.passes import Pass

Ranges = Mapping[Axis, tuple[Index, Index]]
"""The start and the count of each axis that does not run over its whole size."""

_ON_UNSIGNED: dict[str, Callable[..., Value]] = {
    "abs": lambda x: x,
    "less": lambda a, b: a.compared_unsigned("<", b),
    "less_equal": lambda a, b: a.compared_unsigned("<=", b),
    "at_least": lambda a, b: a.intrinsic("umax", b),
    "at_most": lambda a, b: a.intrinsic("umin", b),
    "quotient": lambda a, b: divmod(a, b)[0],
    "shift_right": lambda a, b: a >> b,
}


def _type(dtype: DType) -> Type:
    return register_type(INT64 if dtype is INDEX else dtype)


class VectorScope(Scope):
    math = Math(strict=True, float64=True)
    k: KernelBuilder

    def __init__(self, k: KernelBuilder, views: Mapping[int, View], lanes: Lanes | None = None) -> None:
        super().__init__()
        self.k, self.views = k, views
        self.lanes, self.axis = lanes, None  # type: Lanes | None, Axis | None
        self._running: dict[Expression, Variable] = {}
        self.carries: Mapping[Scan, Load] = {}
        """Where each scan's total waits from one block of rows to the next."""
        self.prefetched: Container[int] = ()
        """The buffers whose consecutive loads fetch ahead."""
        self._tables: dict[Any, View] = {}

    def along(self, axis: Axis, lanes: Lanes) -> Self:
        scope = self.inside({axis: lanes.indices(self.k)}, [axis])
        scope.axis, scope.lanes = axis, lanes
        return scope

    def _varies(self, node: Expression) -> bool:
        return self.lanes is not None and (self.axis is None or self.axis in node.free)

    def constant(self, number: float, dtype: DType) -> Value:
        return self.k.constant(_type(dtype), number)

    def variables(self, initial: Sequence[Value]) -> list[Variable]:
        lanes = next((value.lanes for value in initial if value.lanes), None)
        return [Variable(value.splat(lanes)) for value in initial]

    def anywhere(self, condition: Value) -> Value:
        return condition.any()

    def computed(self, node: Expression) -> Value:
        if isinstance(node, Scan):
            self._running[node].value = self.combined(node, self._running[node].value, self[node.operands[0]])
            return self._running[node].value
        value: Value = super().computed(node)
        return value

    def primitive(self, node: Apply, *operands: Any) -> Any:
        x, element, source = operands[0], _type(node.dtype), node.operands[0]
        if source.dtype.is_unsigned and node.op in _ON_UNSIGNED:
            return _ON_UNSIGNED[node.op](*operands, *node.detail[1:])
        match node.op:
            case "less" if source.dtype is INDEX:
                return self._narrow_index(node.operands[1] - source) > 0
            case "convert" if source.dtype is INDEX and element != I64:
                return self._narrow_index(source).to(element)
            case "convert":
                return x.to(element, unsigned=(node if x.is_float else source).dtype.is_unsigned)
            case "complex":
                return Complex(*operands)
            case "real" | "imag":
                return getattr(x, node.op)
            case "bitcast":
                return x.bitcast(element)
            case "narrow":
                return from_memory(self.k, to_memory(self.k, x, node.detail[1]), node.detail[1])
            case "sqrt":
                return x.intrinsic("sqrt")
            case "shift_right":
                return x.shifted_with_sign(*operands[1:], *node.detail[1:])
            case "floor_divide" if source.span and lower(source.span[0]) >= 0:
                return divmod(x, operands[1].at_least(1))[0]
            case "checked":
                start, stop = (terms(end)[1] for end in node.operands[1:])
                self.k.check_index(x, start, stop, self.lanes if x.lanes else None)
                return x.to(I64)
        value: Value = super().primitive(node, *operands)
        return value

    def _linear(self, index: Expression) -> tuple[Value, Size, Value | None]:
        """An index as its value in the first lane, its step from lane to lane, and a vector that adds the rest."""
        factors, offset = terms(index)
        stride = factors.pop(self.axis, 0) if self.axis is not None else 0
        parts = [self.k.index(self[part]) * self.k.size(factor) for part, factor in factors.items()]
        first = self.k.index(self.k.size(offset)) + (self.lanes.start * self.k.size(stride) if self.lanes else 0)
        irregular = [part for part in parts if part.lanes]
        return (
            reduce(Value.__add__, (x for x in parts if not x.lanes), first),
            stride,
            reduce(Value.__add__, irregular) if irregular else None,
        )

    def _narrow_index(self, index: Expression) -> Value:
        """Its value, with lanes of 32 bits if they are sure to hold it."""
        first, stride, irregular = self._linear(index)
        ends = [abs(end) for size in index.span or [2**31] for end in bounds(size)]
        if self.lanes is None or irregular is not None or same(stride, 0) or max(ends) >= 2**31:
            value: Value = self[index]
            return value
        return self.k.constant(I32, range(self.lanes.count)) * self.k.index(self.k.size(stride)).to(I32) + first.to(I32)

    def _view(self, node: Load | Lookup) -> View:
        if isinstance(node, Load):
            return self.views[node.buffer.number]
        if node.detail not in self._tables:
            self._tables[node.detail] = View(
                self.k, self.k.table(_type(node.dtype), node.detail[0]), node.dtype, (), ()
            )
        return self._tables[node.detail]

    def _located(self, node: Load | Lookup) -> tuple[View, Lanes | None, Value | None]:
        """A view from an access on; the lanes to index it by, unless it is one element; and a gather's indices."""
        first, stride, irregular = self._linear(node.operands[0])
        view = self._view(node).advanced(first)
        if self.lanes is None or (irregular is None and same(stride, 0)):
            return replace(view, shape=(), strides=()), None, None
        lanes = replace(self.lanes, start=0)
        if irregular is None:
            return replace(view, shape=(lanes.count,), strides=(stride,)), lanes, None
        return replace(view, shape=(1,), strides=(1,)), lanes, irregular + lanes.indices(self.k) * self.k.size(stride)

    def loaded(self, node: Load | Lookup) -> Any:
        view, lanes, indices = self._located(node)
        if weights := format_of(view.dtype):
            return block_values(weights, self.k.isa, view.pointer)

        if lanes and isinstance(node, Load) and node.buffer.number in self.prefetched and same(view.strides[0], 1):
            for line in range(0, view.dtype.nbytes(lanes.count), 64):
                self.k.prefetch(view.pointer.offset(AHEAD + line))

        def read(part: View) -> Value:
            return part[()] if lanes is None else part[lanes] if indices is None else part.gather(indices, lanes)

        return Complex(*map(read, view.parts)) if node.dtype.kind == "complex" else read(view)

    def store(self, target: Load, *values: Any) -> None:
        """Several values go to neighbouring elements."""
        view, lanes, indices = self._located(target)
        assert indices is None, "vectors do not lie along an axis that scatters"
        if target.dtype.kind == "complex":
            view, values = view.parts[0], tuple(part for value in values for part in value)
        if lanes is not None and len(values) > 1 and same(view.strides[0], len(values)):
            view.interleave(values, lanes)
        else:
            for number, value in enumerate(values):
                view.advanced(number)[() if lanes is None else lanes] = value

    def store_all(self, stores: Sequence[Store], values: Sequence[Any]) -> None:
        """Stores whose targets are neighbours go together."""
        pending = dict(zip((store.target for store in stores), values, strict=True))
        for target, _, _, mode in sorted(stores, key=lambda store: lower(terms(store.target.operands[0])[1])):
            following = (target.buffer(target.operands[0] + number) for number in range(MOST_INTERLEAVED))
            run = [pending.pop(each) for each in takewhile(pending.__contains__, following)]
            if mode != "set":
                combine = apply(mode, Given.of(0, target.dtype), Given.of(1, target.dtype))
                run = [self.call(combine, [self.loaded(target), *run])]
            if run:
                self.store(target, *run)

    def branched(self, node: Branch) -> Value:
        condition, *sides = node.operands
        lanes = self.lanes.count if self.lanes and self._varies(node) else None
        fixed = next((side for side in sides if isinstance(side, Const)), node.like(0))
        result: Variable = variable(self[fixed].splat(lanes))
        for holds, side in zip((self[condition], ~self[condition]), sides, strict=True):
            if side != fixed:
                inner = self.inside({})
                if self.lanes and holds.lanes:
                    holds = self.lanes.keep(holds, 0)
                    inner.lanes = Lanes(self.lanes.start, self.lanes.count, holds)
                with self.k.when(holds.any()):
                    result.value = select(holds, inner[side], result.value) if holds.lanes else inner[side]
        return result.value

    def reduced(self, node: Reduce) -> Value:
        scope = self.inside({})
        if not self._varies(node):
            scope.axis = scope.lanes = None
        scope.run(Pass(node.axes, node.stop, {node: None}, ()))
        value: Value = scope[node]
        return value

    def sweep(
        self, axes: Sequence[Axis], roots: Sequence[Expression], ranges: Ranges, widths: Mapping[Axis, int]
    ) -> Iterator[Self]:
        """Emits loops over some axes, and yields the scope inside. An axis that has a width is taken in vectors."""
        if not axes:
            yield self
            return
        self.hoist(roots, axes)
        axis, *rest = axes
        start, count = ranges.get(axis) or (0, self.k.size(axis.size))
        if axis in widths:
            scopes = (self.along(axis, lanes + start) for lanes in self.k.vector_range(count, widths[axis]))
        else:
            scopes = (self.inside({axis: index + start}, [axis]) for index in self.k.range(count))
        for scope in scopes:
            yield from scope.sweep(rest, roots, ranges, widths)

    def range_of(self, each: Pass) -> Ranges:
        """A reduction may stop early."""
        if each.stop is None:
            return {}
        factors, size = terms(each.stop)
        return {each.axes[0]: (0, self[each.stop] if factors else self.k.size(size))}

    def run(self, each: Pass, ranges: Ranges | None = None) -> None:
        """Emits a pass. If the scope has no lanes yet, the pass takes the best of its own axes in vectors."""
        loads = [*accesses(each.roots), *(store.target for store in each.stores)]
        ordered = frozenset().union(*(store.ordered for store in each.stores))
        scans = [node for node in walk(each.roots) if isinstance(node, Scan)]
        axis = None if self.lanes or scans else quickest(set(each.axes) - ordered, loads)
        axes = [*(other for other in nest_of(each) if other != axis), *([] if axis is None else [axis])]
        widths = {} if axis is None else {axis: width_of(each, axis, self.k.lanes)}
        lanes = self.lanes.count if self.lanes else next(iter(widths.values()), None)
        totals = {node: variable(self[node.neutral].splat(lanes)) for node in each.reductions}
        self._running = {
            node: variable((self.loaded(self.carries[node]) if self.carries else self[node.neutral]).splat(lanes))
            for node in scans
        }
        for scope in self.sweep(axes, each.roots, ranges or self.range_of(each), widths):
            values = [scope[store.value] for store in each.stores]
            for node, total in totals.items():
                term = scope[node.body]
                if widths and scope.lanes and scope.lanes.mask is not None:
                    term = select(scope.lanes.mask, term, self[node.neutral])
                total.value = self.combined(node, total.value, term)
            scope.store_all(each.stores, values)
        for node, place in each.reductions.items():
            self.values[node] = totals[node].value.fold(partial(self.combined, node)) if widths else totals[node].value
            if place is not None:
                self.store(place, self.combined(node, self.loaded(place), self.values[node]))
        for scan, place in self.carries.items():
            self.store(place, self._running[scan].value)
