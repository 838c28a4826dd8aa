"""The kinds of arithmetic that a product can use, each with its own form of activations.

Activations are stored in *records*, one for each row and slice. The records of a tile's rows alternate, so
that a tile reads one stream:

    | slice 0: row 0, row 1, ... | slice 1: row 0, row 1, ... | ...

    float record      | the slice's values as float32 or float64 |
    bfloat record     | the slice's values as bfloat16 |
    integer record    | 32 int8 or int16 codes | float32 scale | for each group, its float32 sum, times −zero |
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain

from ggjit.graph.dtypes import FLOAT32, DType
from ggjit.kernels.cpu.dots import Dot, WeightVectors
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.cpu.memory import register_type
from ggjit.kernels.cpu.products.code_panels import CodePanels
from ggjit.kernels.cpu.products.panels import FloatPanels, Panels
from ggjit.kernels.jit.builder import Variable
from ggjit.kernels.jit.values import F32, I16, I32, Index, Type, Value, bit_width


@dataclass
class StoredSums:
    """A vector of results in memory, which is read and written as a `Variable` is."""

    address: Value
    lanes: int
    element: Type = F32

    @property
    def value(self) -> Value:
        return self.address.load(self.element, self.lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self.address.store(value)


Totals = Sequence[Sequence[Variable | StoredSums]]
"""A tile of results: for each row, a vector for each strip."""
_OPERAND_REGISTERS = 4
_LARGEST_BFLOAT, _INFINITY = 0x7F7F0000, 0x7F800000


def magnitudes(values: Value) -> Value:
    """Returns the bits of the absolute values. They compare as the numbers do, and a NaN is the largest."""
    return abs(values).bitcast(I32)


def _pairs(first: Totals, second: Totals) -> Iterator[tuple[Variable | StoredSums, Variable | StoredSums]]:
    return zip(chain(*first), chain(*second), strict=True)


def _side_by_side(strips: Iterable[Iterator[Value]]) -> Iterator[WeightVectors]:
    return map(list, zip(*strips, strict=True))


@dataclass(frozen=True)
class Arithmetic(ABC):
    rows: int
    strips: int
    """The sides of a tile."""
    depth: int
    """The values in a slice."""
    dtype: DType = field(default=FLOAT32, kw_only=True)
    """Of the sums. A vector of float64 has as many lanes as one of float32, and so takes two registers."""

    @property
    def element(self) -> Type:
        return register_type(self.dtype)

    @property
    @abstractmethod
    def record_bytes(self) -> int: ...

    @property
    @abstractmethod
    def step_types(self) -> list[Type]:
        """The element type of each step that `decode` gives."""

    @abstractmethod
    def encode(self, record: Value, values: Value) -> None:
        """Stores the record of one slice of activations."""

    @abstractmethod
    def decode(
        self, k: KernelBuilder, panels: Panels, strips: Sequence[Value], index: Index
    ) -> Iterator[WeightVectors]:
        """One slice of some strips, as `accumulate` takes it."""

    @abstractmethod
    def totals(self, k: KernelBuilder, cells: Totals) -> AbstractContextManager[Totals]:
        """Where a tile collects the slices of a stretch. By the end, they have been added to `cells`."""

    @abstractmethod
    def accumulate(
        self, k: KernelBuilder, totals: Totals, steps: Iterator[WeightVectors], records: Sequence[Value]
    ) -> None:
        """Adds the products of one slice."""

    def gains_from_staging(self, panels: Panels) -> bool:
        """Whether `decode` does any work, which many tiles could then share."""
        return True


@dataclass(frozen=True)
class FloatArithmetic(Arithmetic):
    @property
    def record_bytes(self) -> int:
        return self.dtype.block_bytes * self.depth

    @property
    def step_types(self) -> list[Type]:
        return [self.element] * self.depth

    def gains_from_staging(self, panels: Panels) -> bool:
        return not (isinstance(panels, FloatPanels) and panels.dtype is self.dtype)

    def encode(self, record: Value, values: Value) -> None:
        record.store(values)

    def _multiply_add(self, k: KernelBuilder, weights: Value, activation: Value, total: Value | None) -> Value:
        """One step's product, given the address of its activation."""
        factor = activation.load(self.element)
        return weights * factor if total is None else weights.fma(factor, total)

    def decode(
        self, k: KernelBuilder, panels: Panels, strips: Sequence[Value], index: Index
    ) -> Iterator[WeightVectors]:
        return _side_by_side(panels.floats(k, strip, index) for strip in strips)

    @contextmanager
    def totals(self, k: KernelBuilder, cells: Totals) -> Iterator[Totals]:
        """Yields totals that start from zero and are added to the cells afterwards, so a long sum is made in blocks."""
        totals = [[k.variable(self.element, 0, k.lanes) for _ in row] for row in cells]
        yield totals
        for cell, total in _pairs(cells, totals):
            cell.value += total.value

    def accumulate(
        self, k: KernelBuilder, totals: Totals, steps: Iterator[WeightVectors], records: Sequence[Value]
    ) -> None:
        # Few rows leave the FMA units waiting on their own results, so each then gets several chains.
        chains = max(1, 4 // len(records))
        sums: list[dict[tuple[int, int], Value]] = [{} for _ in range(chains)]
        if chains == 1:
            sums[0] = {(r, v): total.value for r, row in enumerate(totals) for v, total in enumerate(row)}
        for index, step in enumerate(steps):
            own = sums[index % chains]
            for r, record in enumerate(records):
                activation = record.offset(index, self.element)
                for v, weights in enumerate(step):
                    own[r, v] = self._multiply_add(k, weights, activation, own.get((r, v)))
        for r, v in sums[0]:
            slice_sum = reduce(operator.add, (own[r, v] for own in sums))
            totals[r][v].value = slice_sum if chains == 1 else totals[r][v].value + slice_sum


@dataclass(frozen=True)
class BfloatArithmetic(FloatArithmetic):
    """Rounds activations and weights to bfloat16, and sums their exact products in float32. A step is a pair."""

    @property
    def record_bytes(self) -> int:
        return 2 * self.depth

    @property
    def step_types(self) -> list[Type]:
        return [I32] * (self.depth // 2)

    def gains_from_staging(self, panels: Panels) -> bool:
        return not panels.holds_pairs

    def encode(self, record: Value, values: Value) -> None:
        bits, size = values.bitcast(I32), magnitudes(values)
        nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
        cut_short = (size > _INFINITY).select(bits | 0x400000, bits)  # so that nothing finite, and no NaN, becomes inf
        record.store(((size < _LARGEST_BFLOAT).select(nearest_even, cut_short) >> 16).to(I16))

    def decode(
        self, k: KernelBuilder, panels: Panels, strips: Sequence[Value], index: Index
    ) -> Iterator[WeightVectors]:
        return _side_by_side(panels.bfloat_pairs(k, strip, index) for strip in strips)

    def _multiply_add(self, k: KernelBuilder, weights: Value, activation: Value, total: Value | None) -> Value:
        total = k.constant(F32, 0, k.lanes) if total is None else total
        return k.isa.bfloat_dot(total, weights, activation.load(I32).splat(k.lanes))


@dataclass(frozen=True)
class IntegerArithmetic(Arithmetic):
    """Rounds each slice of activations to integers with a scale of its own, and multiplies codes exactly.

    What is left of a weight, its zero or its minimum, multiplies the sum of a group's activations.
    """

    dot: Dot
    group: int
    zero: int | None
    """None for weights that have minima."""

    @property
    def _groups(self) -> range:
        return range(self.depth // self.group)

    def _codes(self, record: Value, group: int) -> Value:
        return record.offset(group * self.group, self.dot.activation)

    def _floats(self, record: Value, index: int) -> Value:
        return self._codes(record, len(self._groups)).offset(index, F32)

    @property
    def record_bytes(self) -> int:
        return self.depth * bit_width(self.dot.activation) // 8 + 4 + 4 * len(self._groups)

    @property
    def step_types(self) -> list[Type]:
        return ([I32] * self.dot.steps(self.group) + [F32] * (1 + (self.zero is None))) * len(self._groups)

    def encode(self, record: Value, values: Value) -> None:
        peak = magnitudes(values).fold(Value.at_least).bitcast(F32).at_least(1e-30)
        top = self.dot.top(values, peak, self.group)
        shift = values.like(1.5 * 2**23)  # at this size the last place is 1, so the sum rounds to nearest even
        shifted = values.fma(top / peak, shift)
        whole, codes = shifted - shift, shifted.bitcast(I32) - shift.bitcast(I32)
        scale = peak * (1 / top)
        record.store(codes.shuffle(self.dot.order).to(self.dot.activation))
        self._floats(record, 0).store(scale)
        for group in self._groups:
            total = whole[group * self.group : (group + 1) * self.group].total() * scale
            self._floats(record, 1 + group).store(total if self.zero is None else total * (self.dot.bias - self.zero))

    def decode(
        self, k: KernelBuilder, panels: Panels, strips: Sequence[Value], index: Index
    ) -> Iterator[WeightVectors]:
        assert isinstance(panels, CodePanels)
        for group in self._groups:
            yield from self.dot.operands(_side_by_side(panels.quads(strip, index, group) for strip in strips))
            yield from _side_by_side(panels.factors(strip, index, group) for strip in strips)

    @contextmanager
    def totals(self, k: KernelBuilder, cells: Totals) -> Iterator[Totals]:
        """The integer sums have first call on the registers: a total is touched only once for a group."""
        if len(cells) * (self.strips + len(cells[0])) + _OPERAND_REGISTERS > k.isa.registers:
            yield cells
            return
        totals = [[Variable(cell.value) for cell in row] for row in cells]
        yield totals
        for cell, total in _pairs(cells, totals):
            cell.value = total.value

    def accumulate(
        self, k: KernelBuilder, totals: Totals, steps: Iterator[WeightVectors], records: Sequence[Value]
    ) -> None:
        for group in self._groups:
            dots = self.dot.multiply(k.isa, steps, [self._codes(record, group) for record in records], self.group)
            scales, minima = next(steps), next(steps) if self.zero is None else None
            for r, record in enumerate(records):
                scale, rest = (self._floats(record, index).load(F32) for index in (0, 1 + group))
                for v, total in enumerate(totals[r]):
                    dot = dots[r, v].to(F32)
                    if minima is None:
                        value = dot.fma(scale, rest).fma(scales[v], total.value)
                    else:
                        value = minima[v].fma(rest, (dot * scale).fma(scales[v], total.value))
                    total.value = k.isa.in_register(value)  # or it waits for the next group, and spills
