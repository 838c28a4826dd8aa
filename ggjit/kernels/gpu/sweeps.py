"""The two ways that light kernels share out work: a thread to a few elements, or a team of threads to a row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from ggjit.graph.dims import Shape, Size, exact_quotient, product, upper
from ggjit.kernels.gpu.ir import U32
from ggjit.kernels.gpu.kernel import KernelBuilder, ceil_div
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.gpu.tuning import power_of_two
from ggjit.kernels.gpu.values import Index, Value
from ggjit.kernels.gpu.views import View

RUN = 4
"""The most neighbours that a thread loads or stores at once."""
_COLUMNS = 32  # neighbouring rows that a workgroup reads side by side: 128 bytes of float32


def run_width(shape: Shape) -> int:
    """How many neighbours along the last axis a thread takes."""
    return RUN if shape and exact_quotient(shape[-1], RUN) is not None else 1


def run_at(view: View, index: Index, width: int) -> View:
    """A view of `width` elements from the one with a flat index. They must not pass the end of the last axis."""
    return replace(view.flat(index, len(view.shape)), shape=(width,), strides=view.strides[-1:] or (1,))


def sweep(target: Target, count: Size, width: int = 1) -> dict[str, Any]:
    """The grid and threads of a launch that gives each thread `width` of `count` elements."""
    return {"grid": [ceil_div(count, width * target.tuning.threads)], "threads": target.tuning.threads}


def swept(k: KernelBuilder, count: Size, width: int = 1) -> Value:
    """This thread's first element in a `sweep`. A thread that has none ends."""
    index = (k.group[0] * k.threads + k.thread) * width
    k.return_if(index >= k.size(count))
    return index


def own_element(k: KernelBuilder, shape: Shape) -> list[Value]:
    """This thread's index along each axis, in a `sweep` of one element each."""
    return k.unravel(swept(k, product(shape)), shape)


class Teams(NamedTuple):
    """Each of `rows` rows has a team of `span` threads, which take `width` elements at a time."""

    rows: Size
    size: Size
    span: int
    width: int
    stride: int
    """From one thread of a team to the next. Above 1, neighbouring threads have neighbouring rows."""
    threads: int

    @classmethod
    def of(cls, target: Target, rows: Size, row: Shape, across: bool = False) -> Teams:
        """`across` is for memory in which rows lie side by side, as the columns of a matrix do."""
        threads, size = target.tuning.threads, product(row)
        width, columns = (1, min(_COLUMNS, power_of_two(upper(rows)))) if across else (run_width(row), 1)
        span = min(power_of_two(upper(size) // (2 * width)), threads // columns)
        return cls(rows, size, span, width, threads // span if across else 1, threads)

    @property
    def launch(self) -> dict[str, Any]:
        return {"grid": [ceil_div(self.rows, self.threads // self.span)], "threads": self.threads}


class TeamMember:
    """One thread's place in `Teams`. A team past the last row repeats that row, to keep step, and is not `is_real`."""

    def __init__(self, k: KernelBuilder, teams: Teams) -> None:
        self._k, self._teams, self.width = k, teams, teams.width
        per_group = k.threads // teams.span
        if teams.stride > 1:
            self.lane, place = divmod(k.thread, teams.stride)
        else:
            place, self.lane = divmod(k.thread, teams.span)
        row, rows = k.group[0] * per_group + place, k.size(teams.rows)
        self.is_real = per_group == 1 or row < rows
        self.row = row if per_group == 1 else row.at_most(rows - 1).known(natural=True)

    def combined(self, parts: list[Value], combine: Callable[[list[Value], list[Value]], list[Value]]) -> list[Value]:
        """Folds some 32-bit values of each thread over the team, and gives the result to all. It must commute."""
        k, distance, reach = self._k, self._teams.stride, self._teams.stride * self._teams.span
        while distance < min(reach, k.target.subgroup):
            parts, distance = combine(parts, [k.shuffle_xor(part, distance) for part in parts]), 2 * distance
        exchange, types = k.shared(U32, k.threads * len(parts)), [part.type for part in parts]
        while distance < reach:
            ways = min(reach // distance, 8)
            exchange.store(k.thread * len(parts), [part.bitcast(U32) for part in parts])
            k.barrier()
            first = k.thread & ~((ways - 1) * distance)
            words = (exchange.load((first + way * distance) * len(parts), len(parts)) for way in range(ways))
            parts = reduce(combine, [list(map(Value.bitcast, each, types)) for each in words])
            k.barrier()
            distance *= ways
        return parts
