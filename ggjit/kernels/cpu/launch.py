"""A launch: one generated kernel, applied to some tensors."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ggjit.buffers.host import FILLING_THREADS, address_of
from ggjit.errors import Error
from ggjit.graph.dims import dims_in, key, split_constant
from ggjit.graph.dtypes import Array, DType
from ggjit.graph.layout import Layout
from ggjit.graph.op import index_error
from ggjit.graph.tensor import Tensor
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import KernelBuilder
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


class Launch:
    """`generator(k, out, *arguments)` emits the kernel, with a `View` in place of each tensor.

    It must depend on nothing else, as the arguments' text is the key to the code cache: they are tensors,
    routines, plain data and tuples of those.
    """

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

    def _described(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            constant, changing = split_constant(argument.layout.offset)
            self.tensors.append(argument)
            self.offsets.append(argument.dtype.nbytes(constant))
            return TensorArgument(len(self.tensors) - 1, argument.dtype, argument.layout._replace(offset=changing))
        if isinstance(argument, Routine):
            self.routines.append(argument)
        return tuple(map(self._described, argument)) if type(argument) in (tuple, list) else argument

    def source(self, isa: Isa) -> str:
        """The kernel's LLVM IR, before optimisation."""
        k = KernelBuilder(isa, len(self.tensors), self.dims)

        def bound(argument: Any) -> Any:
            if isinstance(argument, TensorArgument):
                return k.tensor(*argument)
            return tuple(map(bound, argument)) if type(argument) is tuple else argument

        self.generator(k, *bound(self.arguments))
        return k.source()

    def key(self, isa: Isa) -> str:
        return f"{self.generator.__module__}.{self.generator.__qualname__} {isa} {key(self.arguments)}"

    def load(self, isa: Isa) -> llvm.Library:
        callees = [routine.load(isa) for routine in self.routines]
        return cache.load(self.key(isa), lambda: self.source(isa), isa.machine, ("kernel", "measure"), callees=callees)

    def error(self, op: str, *words: int) -> Error:
        """The error for a kernel that failed, and left these three words in its scratch memory."""
        return index_error(op, *words)

    def run(self, isa: Isa, *memories: Array) -> None:
        """Runs at once, outside any plan, given each tensor's memory. Not for kernels with Dims or scratch."""
        library = self.load(isa)
        slots = np.array([address_of(memory) for memory in memories], np.int64)
        arguments = np.array(list(enumerate(self.offsets)), np.int64)
        measures = np.zeros(2, np.int64)
        common = address_of(arguments), address_of(slots)
        _MEASURE(library.addresses["measure"])(*common, address_of(measures))
        (units, picoseconds), kernel = measures.tolist(), _KERNEL(library.addresses["kernel"])
        if units * picoseconds < _WORTH_THREADS:
            kernel(*common, 0, units, None)
            return
        shares = pairwise(units * share // FILLING_THREADS for share in range(FILLING_THREADS + 1))
        for_each(shares, lambda share: kernel(*common, *share, None), FILLING_THREADS)


_WORTH_THREADS = 300_000_000  # picoseconds
_ADDRESS, _COUNT = ctypes.c_void_p, ctypes.c_int64
_MEASURE = ctypes.CFUNCTYPE(None, _ADDRESS, _ADDRESS, _ADDRESS)
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, _ADDRESS, _ADDRESS, _COUNT, _COUNT, _ADDRESS)
