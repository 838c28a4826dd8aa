"""Brings operands into shared memory by 16-byte loads, whatever their own alignment."""

from __future__ import annotations

from ggjit.graph.dims import exact_quotient, same
from ggjit.graph.dtypes import DType
from ggjit.kernels.cuda.instructions import SLICE, WARP, SharedTile, copy_slice
from ggjit.kernels.gpu.blocks import Piece, decode_piece
from ggjit.kernels.gpu.ir import U32
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.values import Index, Value, alignment
from ggjit.kernels.gpu.views import View

HALVES = 2 * SLICE
"""The 16-bit units of a slice."""


class Strip:
    """For each warp, some of a row's quantised blocks as the file has them, with the bytes that share their slices.

    Blocks of 18 or 34 bytes start anywhere, so the threads that decode them could load only two bytes at a time.
    """

    def __init__(self, k: KernelBuilder, row: View, length: int, buffers: int = 1) -> None:
        self._k, self._row, self._slices = k, row, strip_bytes(row.dtype, length) // 16
        self._words = k.shared(U32, k.threads // WARP * buffers * self._slices * SLICE)
        self._first_buffer = k.thread // WARP * buffers

    def _place(self, buffer: Index) -> Value:
        return (self._first_buffer + buffer) * (self._slices * SLICE)

    def _half(self, weight: Index) -> Value:
        """Where a block lies in global memory."""
        dtype = self._row.dtype
        return (
            self._k.index(self._row.offset + weight).known(natural=True) // dtype.block_size * (dtype.block_bytes // 2)
        )

    def fetch(self, buffer: Index, start: Index) -> None:
        k, lane = self._k, self._k.thread % WARP
        first, last = self._half(start) // HALVES, (self._half(k.size(self._row.shape[0])) - 1) // HALVES
        for done in range(0, self._slices, WARP):
            with k.when(done + WARP <= self._slices or lane < self._slices - done):
                source = (first + lane + done).at_most(last) * SLICE
                copy_slice(self._words, self._place(buffer) + (lane + done) * SLICE, self._row.words, source)

    def piece(self, buffer: Index, start: Index, ahead: Value, count: int, centred: bool = True) -> Piece:
        """The `count` weights that lie `ahead` of the `start` from which the buffer was fetched."""
        dtype = self._row.dtype
        block, place = divmod(ahead, dtype.block_size)
        half = 2 * self._place(buffer) + self._half(start) % HALVES + block * (dtype.block_bytes // 2)
        return decode_piece(self._words, dtype, half, place // count if count < dtype.block_size else 0, count, centred)


def strip_bytes(dtype: DType, length: int) -> int:
    skew = 14 if dtype.block_bytes % 16 else 0
    return -(-(dtype.nbytes(length) + skew) // 16) * 16


def copy_halves(tile: SharedTile, place: Value, row: View, start: Value, is_wanted: Value | None = None) -> None:
    """Starts a copy of a slice of 16-bit numbers, from a multiple of 8. Past the row's end they are zeros."""
    k, size = row.k, row.k.size(row.shape[0])

    def within(index: Value) -> Value:
        return index < size if is_wanted is None else is_wanted & (index < size)

    if same(row.strides[0], 1) and alignment(row.offset) >= HALVES and exact_quotient(row.shape[0], HALVES) is not None:
        source = within(start).select(row.offset + start, 0).known(natural=True)
        copy_slice(tile.words, place, row.words, source // 2, within(start))
        return
    for word in k.range(SLICE):
        pair = k.variable(U32)
        for half, index in enumerate((start + 2 * word, start + 2 * word + 1)):
            with k.when(within(index)):
                pair.value |= row.at(index).bits()[0] << 16 * half
        tile.words[place + word] = pair.value
