"""A launch: one generated kernel, applied to some tensors, on a grid of workgroups."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import wraps
from typing import Any, NamedTuple

from ggjit.graph.dims import Shape, Size, Sizes, dims_in, evaluate, key, product, upper
from ggjit.graph.dtypes import DType
from ggjit.graph.layout import Layout
from ggjit.graph.tensor import Tensor
from ggjit.kernels.gpu.ir import U32, KernelProgram, Memory
from ggjit.kernels.gpu.kernel import KernelBuilder
from ggjit.kernels.gpu.target import MAX_THREADS, Target
from ggjit.kernels.gpu.values import DeviceArray
from ggjit.kernels.gpu.views import View

ALIGNMENT = 256
"""Of every tensor in a device's memory, and so of every window."""

PADDING = 16
"""A tensor's memory is a multiple of this many bytes, and never none, so that a wide load stays inside it."""

MAX_GROUPS = 65_535
"""Along one axis of a dispatch."""


def padded(size: int) -> int:
    return -(-max(size, 1) // PADDING) * PADDING


def fold(groups: int) -> tuple[int, int]:
    """A dispatch's width and height for at least so many workgroups, which are numbered row by row."""
    height = max(1, -(-groups // MAX_GROUPS))
    return -(-groups // height), height


class Window(NamedTuple):
    """The bytes that a kernel may reach of a tensor, counted from where the tensor's home starts."""

    tensor: Tensor
    start: int
    size: int

    @classmethod
    def of(cls, tensor: Tensor) -> Window:
        layout, dtype = tensor.layout, tensor.dtype
        if not tensor.is_view or dims_in(layout) or not upper(product(layout.shape)):
            return cls(tensor, 0, padded(tensor.base.max_bytes))
        reaches = [int((size - 1) * stride) for size, stride in zip(layout.shape, layout.strides, strict=True)]
        first = int(layout.offset) + sum(min(reach, 0) for reach in reaches)
        last = int(layout.offset) + sum(max(reach, 0) for reach in reaches)
        start = first // dtype.block_size // ALIGNMENT * ALIGNMENT * dtype.block_bytes
        return cls(tensor, start, padded(dtype.nbytes(last + dtype.block_size) - start))


class TensorArgument(NamedTuple):
    """All that generated code may know of a tensor. Its offset counts from the start of its window."""

    position: int
    dtype: DType
    layout: Layout
    size: int


class Launch:
    """`generator(k, out, *arguments)` records the kernel, with a `View` in place of each tensor.

    It must depend on nothing else but `k.target`, as the arguments' text is the key under which code is shared: they
    are tensors, plain data and tuples of those. `out` is what it writes: a tensor, or a tuple of them.

    The kernel runs only at sizes where `when` is positive, so that one step can hold a launch for few rows and another
    for many. A workgroup that is not wanted returns at once, so a backend may dispatch too many.
    """

    def __init__(
        self,
        generator: Callable[..., None],
        out: Tensor | tuple[Tensor, ...],
        *arguments: Any,
        grid: Sequence[Size],
        threads: int,
        when: Size = 1,
        overwrites: Iterable[Tensor] = (),
        covers: Sequence[Tensor] = (),
        merge_key: Hashable = None,
    ) -> None:
        assert threads <= MAX_THREADS
        self.generator, self.grid, self.threads, self.when = generator, tuple(grid), threads, when
        self.windows: list[Window] = []
        """One for each tensor, the written ones first."""
        self.writes = out if isinstance(out, tuple) else (out,)
        self.given = arguments
        self.arguments = self._described((out, *arguments))
        self.reads = tuple(window.tensor for window in self.windows[len(self.writes) :])
        self.dims = dims_in((self.arguments, self.grid, when))
        """The kernel finds their live values in this order, as 32-bit integers."""
        self.overwrites = tuple(overwrites)
        """Inputs of which each element is read only just before the same element of `out` is written."""
        self.covers = tuple(covers)
        """Nodes that it computes, beyond those that its kernel matched."""
        self.merge_key = merge_key
        """Launches with equal keys may share a dispatch. They have one generator, and the same shared arrays.

        Each has one result. A launch with no key is dispatched alone.
        """
        self._groups = product(self.grid)

    def _described(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            read = range(len(self.writes), len(self.windows))
            position = next((n for n in read if self.windows[n].tensor is argument), len(self.windows))
            self.windows[position : position + 1] = [window := Window.of(argument)]
            dtype, layout = argument.dtype, argument.layout
            offset = layout.offset - window.start // dtype.block_bytes * dtype.block_size
            return TensorArgument(position, dtype, layout._replace(offset=offset), window.size)
        return tuple(map(self._described, argument)) if type(argument) in (tuple, list) else argument

    def groups(self, sizes: Sizes) -> int:
        """How many workgroups have work at these sizes."""
        return int(evaluate(self._groups, sizes)) if evaluate(self.when, sizes) > 0 else 0

    @property
    def max_groups(self) -> int:
        return upper(self._groups) if upper(self.when) > 0 else 0

    def key(self, target: Target) -> str:
        shape = key((self.grid, self.threads, self.when, self.arguments))
        return f"{self.generator.__module__}.{self.generator.__qualname__} {target} {shape}"

    def program(self, target: Target) -> KernelProgram:
        k = KernelBuilder(target, self.threads, self.dims, self.grid, self.when)
        memories = [Memory("global", position, U32, window.size // 4) for position, window in enumerate(self.windows)]

        def bound(argument: Any) -> Any:
            if isinstance(argument, TensorArgument):
                position, dtype, (shape, strides, offset), _ = argument
                words = DeviceArray(k, memories[position], read_only=position >= len(self.writes))
                return View(k, words, dtype, shape, strides, k.size(offset))
            return tuple(map(bound, argument)) if type(argument) is tuple else argument

        self.generator(k, *bound(self.arguments))
        program = KernelProgram(self.generator.__name__, self.threads, k.body)
        assert program.shared_bytes <= target.shared_bytes, "a kernel's predicate must keep its tiles within bounds"
        return program


def reachable(*launches: Launch) -> list[Launch]:
    """The launches that run at some sizes."""
    return [launch for launch in launches if upper(launch.when) > 0]


def side_by_side(launches: Sequence[Launch]) -> Launch:
    """One launch that does the work of several with one `merge_key`, each on its own range of the workgroups."""
    first, generator = launches[0], launches[0].generator

    @wraps(generator)
    def sections(k: KernelBuilder, outs: Sequence[View], parts: Sequence[tuple[Shape, Sequence[Any]]]) -> None:
        for number in k.sections([grid for grid, _ in parts]):
            generator(k, outs[number], *parts[number][1])

    outs, parts = tuple(out for each in launches for out in each.writes), [(x.grid, x.given) for x in launches]
    groups = sum(product(launch.grid) for launch in launches)
    return Launch(sections, outs, parts, grid=[groups], threads=first.threads, when=first.when)
