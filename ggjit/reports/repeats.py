"""Finds the scopes that repeat one another, such as the layers of a model."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from ggjit.graph.dims import key
from ggjit.graph.tensor import Tensor

_NUMBER = re.compile(r"\d+")
_DEEPEST = 32


def stem(name: str) -> str:
    """What "layer.3" and "layer.4" have in common."""
    return _NUMBER.sub("#", name)


def likeness(node: Tensor) -> Hashable:
    """The same for nodes that do the same work in different repeats of a scope."""
    operands = tuple((key(operand.shape), operand.dtype) for operand in node.inputs)
    return node.op, key(node.shape), node.dtype, operands, tuple(map(stem, node.scope[:_DEEPEST]))


def scope_of(nodes: Sequence[Tensor]) -> tuple[str, ...]:
    """Fused nodes stand in the innermost of their scopes. Scopes nested deeper than any model's are merged."""
    return max((node.scope for node in reversed(nodes)), key=len)[:_DEEPEST]


def range_text(first: str, last: str) -> str:
    """Two names as one, such as "layer.0–28"."""
    prefix = _NUMBER.split(first)[0]
    return f"{first}–{last.removeprefix(prefix)}"
