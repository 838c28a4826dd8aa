"""NVIDIA's own instructions, each in one form for every architecture.

A warp holds a matrix as *fragments*. With `group, member = divmod(lane, 4)`, and a *slice* being 16 bytes of the inner
axis, of which a lane has the word number `member`:

    left, 16 rows       word i is of row group + 8 (i % 2), in slice i // 2
    right, 8 columns    word i is of column group, in slice i
    sums, 16 × 8        number i is of row group + 8 (i // 2) and column 2 member + i % 2
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ggjit.kernels.cuda.emitter import Assembly
from ggjit.kernels.gpu.builder import Builder
from ggjit.kernels.gpu.ir import U32, Type
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.values import DeviceArray, Index, Value

WARP = 32
SLICE = 4
"""The words of a wide load, of an asynchronous copy and of a row of an 8 × 8 matrix."""


def is_ampere(target: Target) -> bool:
    """Or later."""
    return target.capability >= 80


def _ptx(k: Builder, text: str, types: Sequence[Type], *operands: Value) -> list[Value]:
    return k.emit("ptx", types, *operands, detail=Assembly(text))


def _address(array: DeviceArray, index: Index) -> Value:
    return array.builder.emit("address", [U32], array.builder.index(index), detail=array.memory)[0]


def keep_resident(k: Builder, blocks: int) -> None:
    """Limits a tiled kernel's registers, so that so many blocks fit on a multiprocessor. Turing has room for one."""
    k.emit("resident", [], detail=blocks if is_ampere(k.target) else 1)


def pack_halves(low: Value, high: Value) -> Value:
    return low.builder.apply("pack_halves", low, high, type=U32)


def _mma(shape: str, element: str, left: Sequence[Value], right: Sequence[Value], sums: Sequence[Value]) -> list[Value]:
    numbers = iter(range(2 * len(sums) + len(left) + len(right)))
    lists = ", ".join("{" + ", ".join(f"${next(numbers)}" for _ in each) + "}" for each in (sums, left, right, sums))
    total = "s32" if element == "s8" else "f32"
    text = f"mma.sync.aligned.{shape}.row.col.{total}.{element}.{element}.{total} {lists};"
    return _ptx(sums[0].builder, text, [each.type for each in sums], *left, *right, *sums)


def multiply(element: str, left: Sequence[Value], right: Sequence[Value], sums: Sequence[Value]) -> list[Value]:
    """Adds a product of one or two slices of "s8", "f16" or "bf16". Before sm_80 it takes several instructions."""
    depth = len(right) * (16 if element == "s8" else 8)
    is_whole = is_ampere(sums[0].builder.target)
    if len(right) == 2 and not is_whole:
        return multiply(element, left[2:], right[1:], multiply(element, left[:2], right[:1], sums))
    if element == "s8" and not is_whole:
        return [x for half in (0, 1) for x in _mma("m8n8k16", element, [left[half]], right, sums[2 * half :][:2])]
    return _mma(f"m16n8k{depth}", element, left, right, sums)


class SharedTile:
    """Rows of words in shared memory. Each is an odd number of slices long, so eight rows start in different banks."""

    def __init__(self, k: Builder, rows: int, words: int) -> None:
        self.pitch = (-(-words // SLICE) | 1) * SLICE
        self.words, self._lane = k.shared(U32, rows * self.pitch), k.thread % WARP

    def at(self, row: Index, word: Index = 0) -> Value:
        return self.words.builder.index(row * self.pitch + word)

    def _matrices(self, row: Index, word: Index, down_first: bool, modifier: str = "") -> list[Value]:
        """The four 8 × 8 matrices of 16 rows and two slices. Each lane gives the address of one of their rows."""
        second, first = divmod(self._lane // 8, 2)
        down, across = (first, second) if down_first else (second, first)
        place = self.at(self._lane % 8 + down * 8, across * SLICE) + (row * self.pitch + word)
        text = f"ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
        return _ptx(self.words.builder, text, [U32] * 4, _address(self.words, place))

    def left(self, row: Index, word: Index) -> list[Value]:
        return self._matrices(row, word, down_first=True)

    def rights(self, row: Index, word: Index) -> list[list[Value]]:
        """Two fragments, whose columns are 16 of the tile's rows."""
        words = self._matrices(row, word, down_first=False)
        return [words[:2], words[2:]]

    def transposed_rights(self, row: Index, word: Index) -> list[list[Value]]:
        """Two fragments of 16-bit numbers, whose inner axis is 16 of the tile's rows."""
        words = self._matrices(row, word, down_first=True, modifier=".trans")
        return [words[:2], words[2:]]


def copy_slice(
    target: DeviceArray, place: Index, source: DeviceArray, start: Value, is_wanted: Value | None = None
) -> None:
    """Starts a copy from global to shared memory. One that is not wanted writes zeros, but `start` must be valid."""
    k = target.builder
    if is_ampere(k.target):
        size = k.index(16) if is_wanted is None else is_wanted.select(16, 0)
        _ptx(
            k,
            "cp.async.cg.shared.global [$0], [$1], 16, $2;",
            [],
            _address(target, place),
            _address(source, start),
            size,
        )
    else:
        words = source.load(start.known(multiple_of=SLICE), SLICE)
        wanted = words if is_wanted is None else [is_wanted.select(word, 0) for word in words]
        target.store(k.index(place).known(multiple_of=SLICE), wanted)


def _commit_copies(k: Builder) -> None:
    if is_ampere(k.target):
        _ptx(k, "cp.async.commit_group;", [])


def _await_copies(k: Builder, left_running: int) -> None:
    if is_ampere(k.target):
        _ptx(k, f"cp.async.wait_group {left_running};", [])
    k.barrier()


def finish_copies(k: Builder) -> None:
    """A barrier, after which the block's copies and stores can be read."""
    _commit_copies(k)
    _await_copies(k, 0)


def pipelined(k: Builder, steps: Index, buffers: int, fetch: Callable[[Value, Index], None]) -> Iterator[list[Value]]:
    """Yields each step with the buffer that `fetch(step, buffer)` has filled, while the next steps' copies run."""

    def start(step: Index, buffer: Index) -> None:
        with k.when(step < steps):
            fetch(k.index(step), buffer)
        _commit_copies(k)

    all_at_once = isinstance(steps, int) and steps <= buffers
    ahead = buffers if all_at_once else buffers - 1
    for first in k.range(ahead):
        start(first, first)
    for step in k.range(steps):
        if not ahead:
            k.barrier()
            start(step, 0)
        _await_copies(k, max(ahead - 1, 0))
        if all_at_once:
            _commit_copies(k)
        elif ahead:
            start(step + ahead, (step + ahead) % buffers)
        yield [step, step % buffers]
