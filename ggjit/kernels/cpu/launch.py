"""A launch: one generated kernel, applied to some tensors."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ggjit.buffers.host import FILLING_THREADS, address_of, allocate
from ggjit.errors import Error
from ggjit.graph.dims import Sizes, dims_in, key, split_constant
from ggjit.graph.dtypes import Array, DType
from ggjit.graph.layout import Layout
from ggjit.graph.op import index_error
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import SCRATCH_BYTES, KernelBuilder
from ggjit.kernels.cpu.routines import Routine
from ggjit.kernels.jit import cache, llvm
from ggjit.threads import for_each


@dataclass(frozen=True)
class Target:
    """What CPU kernels are chosen and generated for."""

    isa: Isa
    exact: bool = False
    """Whether activations must never be rounded."""
    packs: bool = True
    """Whether constants may be read from packed copies."""
    device: Any = field(default=None, compare=False)
    """What a user's hardware check is given."""


class TensorArgument(NamedTuple):
    """All that generated code may know of a tensor. The constant part of its offset is in its address."""

    position: int
    dtype: DType
    layout: Layout


class Piece(NamedTuple):
    """A module of generated code, for a listing."""

    name: str
    isa: Isa
    key: str
    source: Callable[[], str]
    machine: llvm.Machine


class Launch:
    """`generator(k, out, *arguments)` emits the kernel, with a `View` in place of each tensor.

    It must depend on nothing else, as the arguments' text is the key to the code cache: they are tensors,
    routines, plain data and tuples of those.
    """

    jump = 0
    """See `jumps.py`."""

    def __init__(
        self,
        generator: Callable[..., None],
        out: Tensor | tuple[Tensor, ...],
        *arguments: Any,
        overwrites: Iterable[Tensor] = (),
        covers: Sequence[Tensor] = (),
        shift: int = 0,
    ) -> None:
        """`shift` moves the first result's address on by so many elements."""
        self.generator = generator
        self.tensors: list[Tensor] = []
        """The tensors that it writes, then those that it reads."""
        self.offsets: list[int] = []
        self.routines: list[Routine] = []
        self.arguments = self._described((out, *arguments))
        self.offsets[0] += self.tensors[0].dtype.nbytes(shift)
        count = len(out) if isinstance(out, tuple) else 1
        self.writes, self.reads = self.tensors[:count], self.tensors[count:]
        self.dims = dims_in(self.arguments)
        self.overwrites = tuple(overwrites)
        """Inputs of which each element is read only just before the same element of `out` is written."""
        self.covers = tuple(covers)
        """Nodes that it computes, beyond those that its kernel matched."""

    @property
    def is_needed(self) -> bool:
        return bool(self.jump) or any(tensor.max_bytes for tensor in self.writes)

    def _described(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            constant, changing = split_constant(argument.layout.offset)
            self.tensors.append(argument)
            self.offsets.append(argument.dtype.nbytes(constant))
            return TensorArgument(len(self.tensors) - 1, argument.dtype, argument.layout._replace(offset=changing))
        if isinstance(argument, Routine):
            self.routines.append(argument)
        return tuple(map(self._described, argument)) if type(argument) in (tuple, list) else argument

    def bound(self, k: KernelBuilder) -> tuple[Any, ...]:
        """The generator's arguments."""

        def bound(argument: Any) -> Any:
            if isinstance(argument, TensorArgument):
                return k.tensor(*argument)
            return tuple(map(bound, argument)) if type(argument) is tuple else argument

        return tuple(map(bound, self.arguments))

    def source(self, isa: Isa) -> str:
        """The kernel's LLVM IR, before optimisation."""
        k = KernelBuilder(isa, len(self.tensors), self.dims)
        self.generator(k, *self.bound(k))
        return k.source()

    def machine(self, isa: Isa) -> llvm.Machine:
        return isa.machine

    def pieces(self, isa: Isa) -> Iterator[Piece]:
        """The kernel, and then what it calls."""
        yield Piece(self.generator.__name__, isa, self.key(isa), partial(self.source, isa), self.machine(isa))
        for each in self.routines:
            yield Piece(each.generator.__name__, isa, f"{each!r} {isa!r}", partial(each.source, isa), isa.machine)

    def key(self, isa: Isa) -> str:
        return f"{self.generator.__module__}.{self.generator.__qualname__} {isa!r} {key(self.arguments)}"

    def load(self, isa: Isa) -> llvm.Library:
        callees = [routine.load(isa) for routine in self.routines]
        exports = "kernel", "measure"
        return cache.load(self.key(isa), lambda: self.source(isa), self.machine(isa), exports, callees=callees)

    def error(self, op: str, *words: int) -> Error:
        """The error for a kernel that failed, and left these three words in its scratch memory."""
        return index_error(op, *words)

    def run(self, isa: Isa, *memories: Array, sizes: Sizes | None = None) -> None:
        """Runs at once, outside any plan, given each tensor's memory."""
        library = self.load(isa)
        slots = np.array([*map(address_of, memories), *((sizes or {})[dim.name] for dim in self.dims)], np.int64)
        arguments = np.array(list(enumerate([*self.offsets, *[0] * len(self.dims)])), np.int64)
        measures = np.zeros(2, np.int64)
        common = address_of(arguments), address_of(slots)
        _MEASURE(library.addresses["measure"])(*common, address_of(measures))
        (units, picoseconds), kernel = measures.tolist(), _KERNEL(library.addresses["kernel"])

        def do(share: tuple[int, int]) -> None:
            scratch = allocate(SCRATCH_BYTES)  # which takes memory only where it is touched
            if kernel(*common, *share, address_of(scratch)):
                raise self.error(self.generator.__name__, *scratch.view(np.int64)[:3].tolist())

        count = 1 if units * picoseconds < _WORTH_THREADS else FILLING_THREADS
        shares = pairwise(units * share // count for share in range(count + 1))
        for_each(shares, do, count)


_WORTH_THREADS = 300_000_000  # picoseconds
_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_int64
_MEASURE = ctypes.CFUNCTYPE(None, _ADDRESS, _ADDRESS, _ADDRESS)
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, _ADDRESS, _ADDRESS, _COUNT, _COUNT, _ADDRESS)
