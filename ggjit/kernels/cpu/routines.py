"""Code that many kernels call, so that it is compiled once for them all."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ggjit.caching import cached_property
from ggjit.graph.dtypes import BYTES
from ggjit.kernels.cpu.isa import Isa
from ggjit.kernels.cpu.kernel import KernelBuilder
from ggjit.kernels.jit import cache, llvm
from ggjit.kernels.jit.values import I32, Type, Value


@dataclass(frozen=True)
class Routine:
    """`generator(k, *options, *values)` emits it. The options are plain data, and each call gives the values.

    A kernel gets it as an argument of its launch, which loads both.
    """

    generator: Callable[..., None]
    options: tuple[Any, ...]
    types: Sequence[Type]

    @cached_property
    def name(self) -> str:
        """Its symbol. One kernel may call two routines of one generator."""
        return f"{self.generator.__name__}_{zlib.crc32(self._text.encode()):08x}"

    @cached_property
    def _text(self) -> str:
        return f"{self.generator.__module__}.{self.generator.__name__} {self.options}"

    def __repr__(self) -> str:
        return self._text

    def call(self, k: KernelBuilder, *values: Value) -> None:
        """Lends it the scratch memory that the caller has not taken so far."""
        k.call(self.name, I32, *k.parameters[:4], k.scratch(BYTES, 0).pointer, *values)

    def source(self, isa: Isa) -> str:
        k = KernelBuilder(isa, 0, (), self.name, self.types)
        self.generator(k, *self.options, *k.parameters[5:])
        return k.source()

    def load(self, isa: Isa) -> llvm.Library:
        return cache.load(f"{self} {isa!r}", lambda: self.source(isa), isa.machine, [self.name])
