"""The loop IR's expressions as one thread's values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from ggjit.graph.dims import lower, same
from ggjit.graph.dtypes import INT64, DType
from ggjit.kernels.evaluation import Scope
from ggjit.kernels.gpu import int64
from ggjit.kernels.gpu.blocks import read_piece
from ggjit.kernels.gpu.int64 import Int64Pair, Scalar
from ggjit.kernels.gpu.ir import BOOL, U32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.values import DeviceArray, Value
from ggjit.kernels.gpu.views import View, from_bits, register_type, to_bits
from ggjit.loops.expressions import INDEX, Apply, Axis, Branch, Expression, terms
from ggjit.loops.ir import Load, Lookup, Reduce, Scan
from ggjit.loops.math import Math
from ggjit.loops.simplify import stride_along


class ScalarVariable:
    """A variable that can also hold an int64."""

    def __init__(self, k: KernelBuilder, initial: Scalar) -> None:
        self._words = [k.variable(word.type, word) for word in int64.words(initial)]

    @property
    def value(self) -> Scalar:
        return int64.from_words([word.value for word in self._words])

    @value.setter
    def value(self, value: Scalar) -> None:
        for variable, word in zip(self._words, int64.words(value), strict=True):
            variable.value = word


class _Neighbours(NamedTuple):
    """A thread takes `width` neighbours along an axis, so that it can move them at once. This is one of them."""

    axis: Axis
    start: Value
    width: int
    place: int


class ThreadScope(Scope):
    math = Math(strict=False, float64=False)
    k: KernelBuilder

    def __init__(self, k: KernelBuilder, views: Mapping[int, View]) -> None:
        super().__init__()
        self.k, self.views = k, views
        self.running: dict[Expression, tuple[ScalarVariable, ScalarVariable]] = {}
        """For each scan, the total of the earlier blocks, and that of this block so far."""
        self.is_bad = k.constant(BOOL, False)
        """Whether an index that was checked in this scope is out of range."""
        self.run: _Neighbours | None = None
        self._tables: dict[Any, list[DeviceArray]] = {}

    def neighbours(self, axis: Axis, start: Value, width: int, roots: Sequence[Expression]) -> Iterator[Self]:
        """The scope of each element of a run."""
        self.hoist(roots, [axis])
        for place in range(width):
            scope = self.inside({axis: start + place}, [axis])
            scope.run = _Neighbours(axis, start, width, place)
            yield scope

    def constant(self, number: float, dtype: DType) -> Scalar:
        return int64.constant(self.k, int(number)) if dtype is INT64 else self.k.constant(register_type(dtype), number)

    def variables(self, initial: Sequence[Scalar]) -> list[ScalarVariable]:
        return [ScalarVariable(self.k, value) for value in initial]

    def computed(self, node: Expression) -> Any:
        if isinstance(node, Scan):
            earlier, block = self.running[node]
            block.value = self.combined(node, block.value, self[node.operands[0]])
            return self.combined(node, earlier.value, block.value)
        value = super().computed(node)
        return value.known(natural=True) if node.dtype is INDEX and node.span and lower(node.span[0]) >= 0 else value

    def primitive(self, node: Apply, *operands: Any) -> Any:
        x = operands[0]
        match node.op:
            case "convert" if isinstance(x, Value) and node.dtype is not INT64:
                return x.to(register_type(node.dtype))
            case "convert" | "saturate":
                return int64.converted(x, node.dtype)
            case "bitcast":
                return x.bitcast(register_type(node.dtype))
            case "narrow":
                return from_bits(to_bits(x, node.detail[1]), node.detail[1])
            case "sqrt" | "exp2" | "round" | "floor":
                return x.apply(node.op)
            case "select":
                return int64.select(*operands)
            case "checked":
                index = x.saturated() if isinstance(x, Int64Pair) else x
                is_inside = self.k.check_index(node.detail[1], index, *(terms(end)[1] for end in node.operands[1:]))
                self.is_bad |= ~is_inside
                return is_inside.select(index, 0)
        return super().primitive(node, *operands)

    def _row(self, access: Load, run: _Neighbours | None) -> View:
        """The elements that a run accesses, from its first on."""
        factors, offset = terms(access.operands[0])
        stride = factors.pop(run.axis, 0) if run else 0
        start = sum((self[x] * self.k.size(by) for x, by in factors.items()), self.k.index(self.k.size(offset)))
        view = self.views[access.buffer.number].advanced(start + (run.start * self.k.size(stride) if run else 0))
        return replace(view, shape=(run.width if run else 1,), strides=(stride if run else 1,))

    def loaded(self, node: Load | Lookup) -> Scalar:
        if isinstance(node, Lookup):
            return int64.from_words([table[self[node.operands[0]]] for table in self._table(node)])
        run = self.run if self.run and stride_along(node, self.run.axis) == 1 else None
        row = self._row(node, run)
        if row.dtype.is_quantized:  # each neighbour asks for the whole run, and the builder records that once
            assert run
            first = self.k.index(row.offset)
            return read_piece(replace(row, offset=0), first, run.width).values()[run.place]
        return int64.load(row, 0, run.width)[run.place] if run else int64.load(row, 0, 1)[0]

    def _table(self, node: Lookup) -> list[DeviceArray]:
        if node.detail not in self._tables:
            (numbers,) = node.detail
            halves = ([number >> shift & 0xFFFFFFFF for number in numbers] for shift in (0, 32))
            tables = ((U32, half) for half in halves) if node.dtype is INT64 else [(register_type(node.dtype), numbers)]
            self._tables[node.detail] = [self.k.table(*table) for table in tables]
        return self._tables[node.detail]

    def store(self, target: Load, values: Sequence[Scalar]) -> None:
        """In the scope of a run's first element, stores the whole run."""
        int64.store(self._row(target, self.run if len(values) > 1 else None), 0, values)

    def branched(self, node: Branch) -> Scalar:
        condition, *sides = node.operands
        result = ScalarVariable(self.k, self[node.like(0)])
        for holds, side in zip((self[condition], ~self[condition]), sides, strict=True):
            with self.k.when(holds):
                inner = self.inside({})
                inner.run = None if self.run and self.run.axis in condition.free else self.run
                result.value = inner[side]
        return result.value

    def reduced(self, node: Reduce) -> Scalar:
        """A short reduction, which one thread does alone."""
        total, sizes = ScalarVariable(self.k, self[node.neutral]), [axis.size for axis in node.axes]
        self.hoist([node.body], node.axes)
        for position in self.k.range(self.count(node.axes, node.stop)):
            inner = self.inside(dict(zip(node.axes, self.k.unravel(position, sizes), strict=True)), node.axes)
            inner.run = None if self.run and self.run.axis in node.axes else self.run
            total.value = self.combined(node, total.value, inner[node.body])
        return total.value

    def count(self, axes: Sequence[Axis], stop: Expression | None) -> Value | int:
        """How many turns a loop over some axes makes, if the first runs up to `stop`."""
        turns: Value | int = 1
        for number, axis in enumerate(axes):
            is_whole = number or stop is None or (not stop.operands and same(terms(stop)[1], axis.size))
            turns = turns * (self.k.size(axis.size) if is_whole or stop is None else self[stop])
        return turns
