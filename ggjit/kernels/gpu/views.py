"""Tensors as a kernel sees them: strided elements of any dtype, in global memory that is made of 32-bit words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ggjit.graph import dtypes
from ggjit.graph.dims import Shape, Size, product, same
from ggjit.graph.dtypes import DType
from ggjit.graph.layout import Layout
from ggjit.kernels.gpu.ir import BOOL, F32, I32, U32, Type
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.values import DeviceArray, Index, Number, Value, alignment


def register_type(dtype: DType) -> Type:
    """Every float is an F32 in a register, and every integer an I32."""
    return {"bool": BOOL, "int": I32, "bytes": U32}.get(dtype.kind, F32)


def from_bits(bits: Sequence[Value], dtype: DType) -> Value:
    """An element's value, from its words. Above a narrow one's bits may lie anything. An int64 saturates."""
    word = bits[0]
    if dtype is dtypes.FLOAT16:
        return word.apply("from_half", F32)
    if dtype is dtypes.BFLOAT16:
        return (word << 16).bitcast(F32)
    if dtype is dtypes.INT64:
        low, high = word.to(I32), bits[1].to(I32)
        return (high == low >> 31).select(low, high >> 31 ^ 0x7FFFFFFF)
    return (word & 0xFF).to(register_type(dtype)) if dtype.block_bytes == 1 else word.bitcast(register_type(dtype))


def to_bits(value: Value, dtype: DType) -> list[Value]:
    value = value.to(register_type(dtype))
    if dtype is dtypes.FLOAT16:
        return [value.apply("to_half", U32)]
    word = value.to(U32) if dtype is dtypes.BOOL else value.bitcast(U32)
    if dtype is dtypes.BFLOAT16:
        return [value.is_nan().select(word >> 16 | 0x40, word + 0x7FFF + (word >> 16 & 1) >> 16)]
    return [word, (value >> 31).to(U32)] if dtype is dtypes.INT64 else [word]


@dataclass(frozen=True, eq=False)
class View:
    k: KernelBuilder
    words: DeviceArray
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Index = 0
    """In elements, as the strides are."""

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides)

    @property
    def rows(self) -> Size:
        return product(self.shape[:-1])

    def laid_out(self, layout: Layout) -> View:
        """Other elements of the same memory, counted from this view's first."""
        return replace(self.advanced(self.k.size(layout.offset)), shape=layout.shape, strides=layout.strides)

    def broadcast_to(self, shape: Shape) -> View:
        return self.laid_out(self.layout.broadcast_to(shape))

    def permuted(self, axes: tuple[int, ...]) -> View:
        return self.laid_out(self.layout.permuted(axes))

    def advanced(self, elements: Index) -> View:
        return replace(self, offset=self.offset + elements)

    def at(self, *indices: Index) -> View:
        """The view with its first axes fixed at some indices."""
        offset = sum((index * self.k.size(stride) for index, stride in zip(indices, self.strides, strict=False)), 0)
        return replace(self.advanced(offset), shape=self.shape[len(indices) :], strides=self.strides[len(indices) :])

    def flat(self, index: Index, axes: int) -> View:
        """The view with its first `axes` axes fixed, at the position that has a flat index among them."""
        runs = Layout(self.shape[:axes], self.strides[:axes]).runs()
        sizes, strides = (tuple(run[part] for run in runs) for part in (0, 1))
        merged = self.laid_out(Layout(sizes + self.shape[axes:], strides + self.strides[axes:]))
        return merged.at(*self.k.unravel(index, sizes))

    def row(self, index: Index) -> View:
        return self.flat(index, len(self.shape) - 1)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Value:
        return from_bits(self._element(index).bits(), self.dtype)

    def __setitem__(self, index: Index | tuple[Index, ...], value: Number) -> None:
        self._element(index).set_bits(self._encoded(value))

    def _element(self, index: Index | tuple[Index, ...]) -> View:
        element = self.at(*index) if isinstance(index, tuple) else self.at(index)
        assert not element.shape, "an element has an index for each axis"
        return element

    def _encoded(self, value: Number) -> list[Value]:
        typed = value if isinstance(value, Value) else self.k.constant(register_type(self.dtype), value)
        return to_bits(typed, self.dtype)

    def bits(self) -> list[Value]:
        """The first element as it is in memory: a word, or two for eight bytes."""
        size = self.dtype.block_bytes
        if size >= 4:
            return self.words.load(self.offset * (size // 4), size // 4)
        word, place = divmod(self.k.index(self.offset), 4 // size)
        return [self.words[word] >> place * (8 * size) & (1 << 8 * size) - 1]

    def set_bits(self, bits: Sequence[Value]) -> None:
        size = self.dtype.block_bytes
        if size >= 4:
            self.words.store(self.offset * (size // 4), bits)
        else:
            self.words.store_narrow(self.offset, bits[0], 8 * size)

    def fills_words(self, count: int) -> bool:
        """Whether the first elements of a row are a run of whole words."""
        size = self.dtype.block_bytes
        return same(self.strides[0], 1) and size <= 4 and min(alignment(self.offset), alignment(count)) * size >= 4

    def load(self, start: Index, count: int) -> list[Value]:
        """Neighbours in a view of one axis, in as few loads as is known to be safe."""
        rest, per_word = self.advanced(start * self.k.size(self.strides[0])), 4 // self.dtype.block_bytes
        if not rest.fills_words(count):
            return [rest[index] for index in range(count)]
        words = self.words.load(rest.offset // per_word, count // per_word)
        return [from_bits([word >> shift], self.dtype) for word in words for shift in range(0, 32, 32 // per_word)]

    def store(self, start: Index, values: Sequence[Number]) -> None:
        rest, per_word = self.advanced(start * self.k.size(self.strides[0])), 4 // self.dtype.block_bytes
        if not rest.fills_words(len(values)):
            for index, value in enumerate(values):
                rest[index] = value
            return
        fields = [self._encoded(value)[0] << index % per_word * (32 // per_word) for index, value in enumerate(values)]
        words = [sum(fields[first + 1 : first + per_word], fields[first]) for first in range(0, len(fields), per_word)]
        self.words.store(rest.offset // per_word, words)
