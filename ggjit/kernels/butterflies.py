"""The Walsh-Hadamard transform of a few values in registers, which every target's kernel for `fwht` builds on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def butterflies(values: Sequence[Any]) -> Sequence[Any]:
    """The result is not scaled."""
    if len(values) == 1:
        return values
    half = len(values) // 2
    pairs = list(zip(butterflies(values[:half]), butterflies(values[half:]), strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]
