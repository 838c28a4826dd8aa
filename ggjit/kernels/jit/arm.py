"""Asks the operating system what a 64-bit ARM processor has. LLVM goes by the model's name, or cannot tell."""

from __future__ import annotations

import ctypes
import sys

_HWCAP, _HWCAP2 = 16, 26
_LINUX_BITS = {"dotprod": (_HWCAP, 20), "i8mm": (_HWCAP2, 13), "bf16": (_HWCAP2, 14)}
_MACOS_NAMES = {"dotprod": "DotProd", "i8mm": "I8MM", "bf16": "BF16"}


def _on_linux(feature: str) -> bool:
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    entry, bit = _LINUX_BITS[feature]
    return bool(getauxval(entry) >> bit & 1)


def _on_macos(feature: str) -> bool:
    value = ctypes.c_int32(0)
    size = ctypes.c_size_t(ctypes.sizeof(value))
    name = f"hw.optional.arm.FEAT_{_MACOS_NAMES[feature]}".encode()
    failed = ctypes.CDLL(None).sysctlbyname(name, ctypes.pointer(value), ctypes.pointer(size), None, ctypes.c_size_t(0))
    return not failed and value.value != 0


def features() -> frozenset[str]:
    """By LLVM's names. Other systems get only NEON, which the architecture guarantees."""
    has = {"linux": _on_linux, "darwin": _on_macos}.get(sys.platform)
    return frozenset({"neon", *(feature for feature in _LINUX_BITS if has and has(feature))})
