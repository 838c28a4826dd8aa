"""The builder that a GPU kernel generator writes to: a thread that knows its grid, its tensors and the live sizes."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence

from ggjit.errors import Error
from ggjit.graph.dims import Dim, Shape, Size, evaluate, lower, product, same, upper
from ggjit.graph.op import CUSTOM_OPS, OPS, index_error
from ggjit.kernels.gpu.builder import Builder
from ggjit.kernels.gpu.ir import I32, U32, Memory
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.values import DeviceArray, Index, Value

STATUS_WORDS = 4
"""All zero; or after a bad index, a code for the op, the index and the valid range."""


def ceil_div(size: Size, step: int) -> Size:
    return (size + step - 1) // step


def _code(op: str) -> int:
    return zlib.crc32(op.encode()) | 1


def failure(status: Sequence[int]) -> Error | None:
    """What the status memory reports, given its words as signed integers."""
    code, index, start, stop = status
    if not code:
        return None
    ops = (*OPS, *(each.name for each in CUSTOM_OPS.values()))
    return index_error(next(op for op in ops if _code(op) == code % 2**32), index, start, stop)


class KernelBuilder(Builder):
    def __init__(self, target: Target, threads: int, dims: Sequence[Dim], grid: Sequence[Size], when: Size) -> None:
        super().__init__(target, threads)
        sizes = DeviceArray(self, Memory("sizes", 0, I32, len(dims)), read_only=True)
        self._dims = {dim.name: sizes[position].known(natural=True) for position, dim in enumerate(dims)}
        self._status = DeviceArray(self, Memory("status", 0, U32, STATUS_WORDS))
        group = self.emit("group", [I32])[0].known(natural=True)
        self.return_if(lower(when) <= 0 and self.size(when) <= 0)
        self.return_if(group >= self.size(product(grid)))
        self.group = self.unravel(group, grid)
        """The workgroup's index along each axis of the grid."""

    def size(self, size: Size) -> Index:
        """A size at run time; still a Python int if it involves no Dim."""
        value: Index = evaluate(size, self._dims, lambda value: value.at_least(0))
        return value.known(natural=lower(size) >= 0) if isinstance(value, Value) else value

    def unravel(self, index: Index, sizes: Sequence[Size]) -> list[Value]:
        """The index along each axis of the element that comes `index`th."""
        rest, indices = self.index(index).known(natural=True), []
        for axis in reversed(range(len(sizes))):
            if same(product(sizes[:axis]), 1):
                rest, position = self.index(0), rest
            else:
                size = self.index(self.size(sizes[axis]) if upper(sizes[axis]) else 1)
                rest, position = divmod(rest, size if size.literal or lower(sizes[axis]) else size.at_least(1))
            indices.append(position)
        return indices[::-1]

    def sections(self, grids: Sequence[Shape]) -> Iterator[int]:
        """Divides a grid of one axis into these. It yields the number of each, to record what its workgroups do."""
        (group,), start = self.group, self.index(0)
        declared: list[DeviceArray] = []
        for number, grid in enumerate(grids):
            stop = start + self.size(product(grid))
            with self.when((group >= start) & (group < stop)), self.reusing(declared):
                self.group = self.unravel(group - start, grid)
                yield number
            start = stop

    def has_failed(self) -> Value:
        """Whether an earlier kernel has met a bad index. Of this kernel's own, only some threads may know."""
        return self._status[0] != 0

    def check_index(self, op: str, index: Value, start: Size, stop: Size) -> Value:
        """Whether `start <= index < stop`. If not, the call will fail; but the thread goes on, and must not use it."""
        low, high = self.index(self.size(start)), self.index(self.size(stop))
        inside = (index >= low) & (index < high)
        with self.when(~inside), self.when(~self.has_failed()), self.when(self._status.atomic_max(0, _code(op)) == 0):
            for position, word in enumerate((index, low, high), 1):
                self._status[position] = word.to(U32)
        return inside
