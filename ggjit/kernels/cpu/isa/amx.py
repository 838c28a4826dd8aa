"""AVX-512 with Intel's matrix unit: Sapphire Rapids and later."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from ggjit.kernels.cpu.isa.avx512_vnni import Avx512Vnni
from ggjit.kernels.cpu.isa.generic import Tile
from ggjit.kernels.cpu.matrices import ROW_BYTES, SIDE, MatrixUnit
from ggjit.kernels.jit.values import I8, VOID, Index, Value

_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_CONFIGURATION = (1, *[0] * 15, *(ROW_BYTES, 0) * 8, *[0] * 16, *[SIDE] * 8, *[0] * 8)
"""The palette, then each tile's row length in 16 bits, then each tile's count of rows."""


@cache
def tiles_are_granted() -> bool:
    """Linux ends a process that uses tiles without asking. A grant covers all its threads, and forked children."""
    if sys.platform != "linux":
        return False
    return bool(ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))) == 0)


class AmxUnit(MatrixUnit):
    def _emit(self, name: str, *operands: int | Value) -> None:
        """An int names a tile."""
        values = (self.k.constant(I8, each) if isinstance(each, int) else each for each in operands)
        self.k.call(f"llvm.x86.{name}", VOID, *values)

    @contextmanager
    def session(self) -> Iterator[None]:
        self._emit("ldtilecfg", self.k.table(I8, _CONFIGURATION))
        yield
        self._emit("tilerelease")

    def zero(self, tile: int) -> None:
        self._emit("tilezero", tile)

    def load(self, tile: int, address: Value, stride: Index, streamed: bool = False) -> None:
        self._emit("tileloaddt164" if streamed else "tileloadd64", tile, address, self.k.index(stride))

    def store(self, tile: int, address: Value, stride: Index) -> None:
        self._emit("tilestored64", tile, address, self.k.index(stride))

    def multiply(self, sums: int, left: int, right: int) -> None:
        self._emit("tdpbf16ps", sums, left, right)


class Amx(Avx512Vnni):
    name = "amx"
    rank = 60
    features = (*Avx512Vnni.features, "amx-tile", "amx-bf16")
    int_tile = Tile(4, 2)  # a block of the matrix unit is two strips wide, so panels have an even number
    matrix_unit = AmxUnit

    def obstacle(self) -> str:
        return super().obstacle() or ("" if tiles_are_granted() else "the system does not grant this process AMX tiles")
