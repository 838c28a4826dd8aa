"""Tensors as a kernel sees them: index one with `Lanes` to load or store a vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from ggjit.graph import dtypes
from ggjit.graph.dims import Shape, Size, product, same, upper
from ggjit.graph.dtypes import DType
from ggjit.graph.layout import Layout
from ggjit.kernels.cpu import halves
from ggjit.kernels.jit.values import BIT, F32, F64, I8, I16, I32, I64, Index, Number, Type, Value, picked, vector

if TYPE_CHECKING:
    from ggjit.kernels.cpu.kernel import KernelBuilder

_TYPES: dict[DType, tuple[Type, Type]] = {  # in memory, and in registers
    dtypes.BOOL: (I8, BIT),
    dtypes.BYTES: (I8, I8),
    **{
        dtype: (type, type)
        for dtype, type in zip(dtypes.SIGNED + dtypes.UNSIGNED, (I8, I16, I32, I64) * 2, strict=True)
    },
    dtypes.FLOAT16: (I16, F32),
    dtypes.BFLOAT16: (I16, F32),
    dtypes.FLOAT32: (F32, F32),
    dtypes.FLOAT64: (F64, F64),
    dtypes.COMPLEX64: (vector(F32, 2), F32),  # which is reached through `View.parts`
    dtypes.COMPLEX128: (vector(F64, 2), F64),
}

MOST_INTERLEAVED = 16
"""Up to this stride, whole vectors and shuffles take the place of a gather or a scatter."""


def register_type(dtype: DType) -> Type:
    return _TYPES[dtype][1]


def to_memory(k: KernelBuilder, value: Value, dtype: DType) -> Value:
    value = value.to(register_type(dtype))
    if dtype is dtypes.FLOAT16:
        return k.isa.float_to_half(value)
    return halves.float_to_bfloat(value) if dtype is dtypes.BFLOAT16 else value.to(_TYPES[dtype][0])


def from_memory(k: KernelBuilder, stored: Value, dtype: DType) -> Value:
    if dtype is dtypes.FLOAT16:
        return k.isa.half_to_float(stored)
    return halves.bfloat_to_float(stored) if dtype is dtypes.BFLOAT16 else stored.to(register_type(dtype))


@dataclass(frozen=True, eq=False)
class Lanes:
    """`count` neighbouring indices from `start`. Those outside `mask` load as zero, and are not stored."""

    start: Index
    count: int
    mask: Value | None = None
    live: int | None = None
    """How many lanes the mask has, if that is known: then memory needs no masked access, which is slow."""

    def __add__(self, distance: Index) -> Lanes:
        return replace(self, start=self.start + distance)

    def indices(self, k: KernelBuilder) -> Value:
        return k.constant(I64, range(self.count)) + self.start

    def keep(self, value: Value, otherwise: Number) -> Value:
        """`value` in the live lanes, and `otherwise` in the rest."""
        return value if self.mask is None else self.mask.select(value, otherwise)


Subscript: TypeAlias = "Index | Lanes | tuple[Index | Lanes, ...]"


@dataclass(frozen=True, eq=False)
class View:
    """Elements in memory, with strides in elements. Narrow floats are float32 in registers."""

    k: KernelBuilder
    pointer: Value
    dtype: DType
    shape: Shape
    strides: Shape

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides)

    def laid_out(self, layout: Layout) -> View:
        return replace(self, shape=layout.shape, strides=layout.strides)

    def broadcast_to(self, shape: Shape) -> View:
        return self.laid_out(self.layout.broadcast_to(shape))

    def permuted(self, axes: Sequence[int]) -> View:
        return self.laid_out(self.layout.permuted(tuple(axes)))

    def moved_last(self, axis: int) -> View:
        return self.permuted([*range(axis), *range(axis + 1, len(self.shape)), axis])

    @property
    def parts(self) -> tuple[View, View]:
        """The real and the imaginary parts of complex elements."""
        real = replace(self, dtype=dtypes.real_dtype(self.dtype), strides=tuple(2 * stride for stride in self.strides))
        return real, real.advanced(1)

    def advanced(self, elements: Index) -> View:
        if self.dtype.is_quantized:
            blocks = self.k.index(elements) / self.dtype.block_size
            return replace(self, pointer=self.pointer.offset(blocks * self.dtype.block_bytes))
        return replace(self, pointer=self.pointer.offset(elements, _TYPES[self.dtype][0]))

    def at(self, *indices: Index) -> View:
        """The part at these leading indices."""
        distance: Index = 0
        for index, stride in zip(indices, self.strides, strict=False):
            distance = distance + index * self.k.size(stride)
        view = self.advanced(distance)
        return replace(view, shape=self.shape[len(indices) :], strides=self.strides[len(indices) :])

    def narrowed(self, start: Index, count: int) -> View:
        """`count` entries of the first axis."""
        return replace(self, pointer=self.at(start).pointer, shape=(count, *self.shape[1:]))

    def flat(self, index: Index, axes: int) -> View:
        """The part at one index into the first `axes` axes, counted through them in order."""
        runs = Layout(self.shape[:axes], self.strides[:axes]).runs()
        sizes, strides = zip(*runs, strict=True) if runs else ((), ())
        merged = replace(self, shape=(*sizes, *self.shape[axes:]), strides=(*strides, *self.strides[axes:]))
        return merged.at(*self.k.unravel(index, sizes))

    def row(self, index: Index) -> View:
        return self.flat(index, len(self.shape) - 1)

    @property
    def rows(self) -> Size:
        return product(self.shape[:-1])

    def block(self, *indices: Index) -> View:
        """The bytes of one quantised block. The last index counts blocks."""
        pointer = self.at(*indices[:-1]).pointer.offset(indices[-1] * self.dtype.block_bytes)
        return View(self.k, pointer, dtypes.UINT8, (self.dtype.block_bytes,), (1,))

    def cast(self, dtype: DType, start: int = 0) -> View:
        """The memory of a dense row from byte `start` on, as elements of another dtype."""
        if not same(self.strides, (1,)) or self.dtype.is_quantized or start < 0:
            raise ValueError("only a block or a dense row can be cast, from a byte within it")
        count = (self.shape[0] * self.dtype.block_bytes - start) // dtype.block_bytes
        return View(self.k, self.pointer.offset(start), dtype, (count,), (1,))

    def _locate(self, subscript: Subscript) -> tuple[Value, Lanes | None, Size]:
        items = subscript if isinstance(subscript, tuple) else (subscript,)
        assert len(items) == len(self.shape), f"{len(items)} indices for shape {self.shape}"
        pointer = self.at(*(item.start if isinstance(item, Lanes) else item for item in items)).pointer
        for item, stride in zip(items, self.strides, strict=True):
            if isinstance(item, Lanes):
                return pointer, item, stride
        return pointer, None, 0

    def __getitem__(self, subscript: Subscript) -> Value:
        pointer, lanes, stride = self._locate(subscript)
        if lanes is None or same(stride, 0):
            scalar = from_memory(self.k, pointer.load(_TYPES[self.dtype][0]), self.dtype)
            return scalar if lanes is None else lanes.keep(scalar.splat(lanes.count), 0)
        live = lanes.count if lanes.mask is None else lanes.live
        is_narrow = isinstance(stride, int) and stride != 1 and abs(stride) <= min(MOST_INTERLEAVED, lanes.count // 2)
        if is_narrow and live and abs(step := upper(stride)) * (live - 1) + 1 >= lanes.count:
            return lanes.keep(from_memory(self.k, self._sifted(pointer, lanes.count, live, step), self.dtype), 0)
        return self._load(self._spread(pointer, lanes, stride), lanes)

    def __setitem__(self, subscript: Subscript, value: Number) -> None:
        pointer, lanes, stride = self._locate(subscript)
        if not isinstance(value, Value):
            value = self.k.constant(register_type(self.dtype), value)
        stored = to_memory(self.k, value, self.dtype)
        if lanes is None:
            pointer.store(stored)
        elif lanes.live and same(stride, 1):
            whole = stored.splat(lanes.count)
            pointer.store(whole[0] if lanes.live == 1 else whole[: lanes.live])
        else:
            self._spread(pointer, lanes, stride).store(stored.splat(lanes.count), lanes.mask)

    def interleave(self, values: Sequence[Value], lanes: Lanes) -> None:
        """Stores the first lane of each value, then the second of each and so on, from the view's start."""
        count, vectors = lanes.count, [value.splat(lanes.count) for value in values]
        row, live = replace(self, shape=(count * len(values),), strides=(1,)), (lanes.live or count) * len(values)
        for start in range(0, live, count):
            picks = [((start + n) % len(values), (start + n) // len(values)) for n in range(count)]
            if lanes.mask is None or lanes.live:
                part = self.k.first_lanes(start, live, count)
            else:
                part = Lanes(start, count, lanes.mask.shuffle(lane for _, lane in picks))
            row[part] = picked(vectors, picks)

    def _sifted(self, pointer: Value, count: int, live: int, stride: int) -> Value:
        """Spaced elements, from whole vectors that reach no further than the first and the last of them."""
        element, span = _TYPES[self.dtype][0], abs(stride) * (live - 1) + 1
        lowest = min(0, stride * (live - 1))
        starts = [min(start, span - count) for start in range(0, span, count)]
        vectors = [pointer.offset(lowest + start, element).load(element, count) for start in starts]
        places = [min(lane, live - 1) * stride - lowest for lane in range(count)]
        return picked(vectors, [(place // count, place - starts[place // count]) for place in places])

    def gather(self, indices: Value, lanes: Lanes) -> Value:
        """Loads the elements at a vector of indices, from a view of one axis."""
        return self._load(self.advanced(indices * self.k.size(self.strides[0])).pointer, lanes)

    def _spread(self, pointer: Value, lanes: Lanes, stride: Size) -> Value:
        """One pointer for neighbouring elements, and otherwise one for each lane."""
        if same(stride, 1):
            return pointer
        steps = self.k.constant(I64, range(lanes.count)) * self.k.size(stride)
        return pointer.offset(steps, _TYPES[self.dtype][0])

    def _load(self, address: Value, lanes: Lanes) -> Value:
        element = _TYPES[self.dtype][0]
        if lanes.live and address.lanes is None:
            short = address.load(element, lanes.live)
            stored = short.shuffle((min(lane, lanes.live) for lane in range(lanes.count)), short.like(0))
        else:
            stored = address.load(element, lanes.count, lanes.mask)
        return from_memory(self.k, stored, self.dtype)
