"""Packed weights. A *strip* is one vector's worth of weight rows, a row to a lane; a *panel* is a few strips.

    | first strips of panels 0, 1, 2, ... | gap | second strips of panels 0, 1, 2, ... | gap | ...

A kernel that goes from panel to panel thus reads several long *streams* at once. On Zen 3, two streams come from
memory about 20% faster than one, and four another 10%. The gaps keep the streams from entering new pages together,
which gains 5% more.

A strip is read in *slices* along the inner axis. For floats, a slice is

    | step 0: a value for each lane | step 1 | ... | step 15 |

bfloat16 has 32 steps in a slice, and two neighbouring ones share a lane's 32 bits, as its dot products take them.

Steps past the inner size are zero. Rows past the last give results that nothing reads.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dims import Shape, Size, product, resolve, same, upper
from ggjit.graph.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu import halves, matrices
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.cpu.launch import Launch
from ggjit.kernels.cpu.memory import Lanes, View
from ggjit.kernels.cpu.shuffles import transposed
from ggjit.kernels.jit.values import I32, Index, Value
from ggjit.kernels.temporary import temporary

_STREAMS = 4
_PAGE, _STAGGER, _SHORT_STREAM = 4096, 1088, 32 << 10


def streams(tile_strips: int) -> int:
    """The strips in a panel of narrow weights: those of as many tiles as a single row can meet at once."""
    return tile_strips * max(1, _STREAMS // tile_strips)


@dataclass(frozen=True)
class Panels(ABC):
    """A layout of panels, and the packer of a packed buffer."""

    isa: Isa
    strips: int

    @property
    def name(self) -> str:
        return f"panels of {self.width}"

    @property
    def width(self) -> int:
        return self.strips * self.isa.lanes

    @property
    @abstractmethod
    def depth(self) -> int:
        """The steps along the inner axis in a slice."""

    @property
    @abstractmethod
    def slice_bytes(self) -> int:
        """Of one strip, on average."""

    @abstractmethod
    def floats(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        """The exact values of one slice, a step at a time."""

    @property
    def holds_pairs(self) -> bool:
        """Whether `bfloat_pairs` only loads."""
        return False

    def bfloat_pairs(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        """The values of one slice as bfloat16, two steps at a time."""
        nudged = self._nudged(k, strip, index)
        return map(halves.join_pairs, nudged, nudged)

    def _nudged(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        return (step * halves.BFLOAT_NUDGE for step in self.floats(k, strip, index))

    @abstractmethod
    def fill(self, k: KernelBuilder, strip: Value, weights: View, first_row: Value) -> None:
        """Packs one strip of `weights`, which are shaped (out, in)."""

    def strip_bytes(self, inner: Size) -> Size:
        return ceil_div(inner, self.depth) * self.slice_bytes

    def stream_bytes(self, rows: Size, inner: Size) -> Size:
        """With its gap."""
        size = ceil_div(rows, self.width) * self.strip_bytes(inner)
        return size + (_STAGGER - size) % _PAGE if isinstance(size, int) and size > _SHORT_STREAM else size

    def packed_shape(self, weights: Tensor) -> Shape:
        """In bytes, for weights shaped (..., out, in)."""
        *batch, rows, inner = weights.shape
        return (*batch, self.strips, self.stream_bytes(rows, inner))

    def packing(self, weights: Tensor) -> Launch:
        return Launch(pack_strips, temporary(self.packed_shape(weights)), self, weights)

    def size(self, weights: PackedWeights) -> int:
        return upper(product(self.packed_shape(weights)))

    def pack(self, weights: PackedWeights, plain: Array, packed: Array) -> None:
        if packed.size:
            self.packing(weights.origin).run(self.isa, packed, plain)

    def unpack(self, weights: PackedWeights, packed: Array) -> Array:
        *batch, rows, inner = resolve(weights.shape, {})
        dtype, shape = FLOAT64 if weights.dtype is FLOAT64 else FLOAT32, self.packed_shape(weights)[-2:]
        values = np.zeros((math.prod(batch), rows + -rows % self.width, inner + -inner % self.depth), dtype.dtype)
        launch = Launch(unpack_strips, temporary(values.shape[1:], dtype), self, temporary(shape))
        for number, matrix in enumerate(values):
            launch.run(self.isa, matrix, packed[number * upper(product(shape)) :])
        return values[:, :rows, :inner].reshape(*batch, rows, inner).astype(weights.dtype.dtype)


def pack_strips(k: KernelBuilder, out: View, panels: Panels, weights: View) -> None:
    *batch, rows, inner = weights.shape
    size = panels.strip_bytes(inner)
    for *index, panel, strip in k.parallel(*batch, ceil_div(rows, panels.width), panels.strips, bytes=4 * size):
        first_row = panel * panels.width + strip * k.lanes
        panels.fill(k, out.at(*index, strip, panel * k.size(size)).pointer, weights.at(*index), first_row)


def unpack_strips(k: KernelBuilder, out: View, panels: Panels, packed: View) -> None:
    count, inner = out.shape[0] // panels.width, out.shape[1]
    for strip, panel, index in k.parallel(panels.strips, count, inner // panels.depth):
        rows = Lanes(panel * panels.width + strip * k.lanes, k.lanes)
        address = packed.at(strip, panel * k.size(panels.strip_bytes(inner))).pointer
        for step, values in enumerate(panels.floats(k, address, index)):
            out[rows, index * panels.depth + step] = values


@dataclass(frozen=True)
class FloatPanels(Panels):
    dtype: DType

    @property
    def depth(self) -> int:
        return matrices.DEPTH if self.dtype is FLOAT16 and self.isa.matrix_unit else 16

    @property
    def slice_bytes(self) -> int:
        return self.dtype.nbytes(self.depth * self.isa.lanes)

    def _steps(self, k: KernelBuilder, address: Value) -> View:
        return View(k, address, self.dtype, (self.depth, k.lanes), (k.lanes, 1))

    def floats(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        steps = self._steps(k, strip.offset(index * self.slice_bytes))
        return (steps[step, Lanes(0, k.lanes)] for step in range(self.depth))

    @property
    def _together(self) -> int:
        """The steps that share a lane."""
        return 1

    def _lane_values(self, steps: Sequence[Value]) -> Value:
        """What a lane holds of so many neighbouring steps."""
        return steps[0]

    def _store(self, k: KernelBuilder, strip: Value, number: Index, values: Value) -> None:
        self._steps(k, strip)[number, Lanes(0, k.lanes)] = values

    def fill(self, k: KernelBuilder, strip: Value, weights: View, first_row: Value) -> None:
        """Rows whose steps lie together are read as vectors, and transposed in squares."""
        (rows, inner), together = weights.shape, self._together
        size, side = k.size(inner), together * k.lanes
        done: Index = 0
        if same(weights.strides[1], 1):
            sources = [weights.at((first_row + lane).at_most(k.size(rows) - 1)) for lane in range(k.lanes)]
            for start in k.range(0, done := size & -side, side):
                loaded = (source[Lanes(start, side)] for source in sources)
                square = [self._lane_values([row[step::together] for step in range(together)]) for row in loaded]
                for number, column in enumerate(transposed(square)):
                    self._store(k, strip, start / together + number, column)
        is_whole = isinstance(rows, int) and rows % self.width == 0
        lanes = Lanes(first_row, k.lanes) if is_whole else k.first_lanes(first_row, k.size(rows), k.lanes)
        for start in k.range(done, k.size(ceil_div(inner, self.depth) * self.depth), together):
            steps = [start + step for step in range(together)]
            values = ((step < size).select(weights[lanes, step.at_most(size - 1)], 0) for step in steps)
            self._store(k, strip, start / together, self._lane_values([*values]))


@dataclass(frozen=True)
class PairPanels(FloatPanels):
    dtype: DType = BFLOAT16

    @property
    def depth(self) -> int:
        return matrices.DEPTH

    @property
    def holds_pairs(self) -> bool:
        return True

    def bfloat_pairs(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        start = strip.offset(index * self.slice_bytes)
        return (start.offset(pair * k.lanes, I32).load(I32, k.lanes) for pair in range(self.depth // 2))

    def floats(self, k: KernelBuilder, strip: Value, index: Index) -> Iterator[Value]:
        return (step for pairs in self.bfloat_pairs(k, strip, index) for step in halves.split_pairs(pairs))

    @property
    def _together(self) -> int:
        return 2

    def _lane_values(self, steps: Sequence[Value]) -> Value:
        return halves.join_pairs(*steps)

    def _store(self, k: KernelBuilder, strip: Value, number: Index, values: Value) -> None:
        strip.offset(number * k.lanes, I32).store(values)
