"""The environment variables that ggjit reads. Each is read when it is needed, not at import."""

from __future__ import annotations

import os
from enum import IntEnum
from pathlib import Path

from ggjit.errors import ArgumentError


def _integer(name: str, least: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < least:
        raise ArgumentError(f"{name}={text!r}: expected an integer of at least {least}")
    return int(text)


def isa() -> str | None:
    return os.environ.get("GGJIT_ISA", "").strip().lower() or None


def threads() -> int | None:
    return _integer("GGJIT_THREADS", 1)


def fold() -> bool:
    """Whether nodes of constants are computed with NumPy while compiling, and not by a device's kernels."""
    text = os.environ.get("GGJIT_FOLD", "").strip()
    if text not in ("", "0", "1"):
        raise ArgumentError(f"GGJIT_FOLD={text!r}: expected 0 or 1")
    return text != "0"


class Debug(IntEnum):
    """The rungs of `GGJIT_DEBUG`. Each prints what those below it do, too."""

    PLACEMENT = 1
    KERNELS = 2
    IR = 3
    ASSEMBLY = 4


def debug() -> int:
    return _integer("GGJIT_DEBUG", 0) or 0


def cache_dir() -> Path:
    if folder := os.environ.get("GGJIT_CACHE_DIR"):
        return Path(os.path.expanduser(folder))
    import platformdirs

    return platformdirs.user_cache_path("ggjit", appauthor=False)
