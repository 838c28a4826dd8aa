"""Rotary position embedding."""

from __future__ import annotations

from typing import Any

import numpy as np

from ggjit.errors import ArgumentError, ShapeError, as_flag
from ggjit.graph.arrays import allocating, convert
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, N, floats, ints
from ggjit.graph.dims import Expr
from ggjit.graph.dtypes import FLOAT64, Array
from ggjit.graph.op import op, per_element
from ggjit.graph.operands import TensorLike, as_float, as_floats
from ggjit.graph.ops.attention import token_positions
from ggjit.graph.ops.creation import arange
from ggjit.graph.tensor import Tensor


def _rope(x: Array, positions: Array, frequencies: tuple[float, ...], interleaved: bool) -> Array:
    pairs = len(frequencies)
    angles = positions[..., None] * np.asarray(frequencies)
    halves = (
        (np.s_[: 2 * pairs : 2], np.s_[1 : 2 * pairs : 2]) if interleaved else (np.s_[:pairs], np.s_[pairs : 2 * pairs])
    )
    first, second = (x[..., half] for half in halves)
    result = x.copy()
    result[..., halves[0]] = first * np.cos(angles) - second * np.sin(angles)
    result[..., halves[1]] = second * np.cos(angles) + first * np.sin(angles)
    return result


def _gradient(g: Tensor, y: Tensor, x: Tensor, positions: Tensor, **attrs: Any) -> tuple[Tensor, None]:
    """A rotation's transpose turns back."""
    return new_tensor("rope", (g, -positions), g.shape, g.dtype, **attrs), None


@op(
    evaluate=_rope,
    gradient=_gradient,
    defaults={"interleaved": False},
    cases=[
        Case(floats(3, N, 64)),
        Case(floats(2, 3, 5, 38), ints(2, 5, low=0, high=200_000), base=5e5, interleaved=True),
        Case(floats(N, 64, dtype="float16"), ints(N, dtype="int64", low=0, high=99), interleaved=True),
        Case(floats(2, 7, 19), frequencies=[1, 0.3, 0.01]),
    ],
    flops=per_element(6),
)
def rope(
    x: TensorLike,
    positions: TensorLike = None,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    frequencies: Any = None,
) -> Tensor:
    """Rotates pairs of values in `x`, shaped (..., heads, tokens, dim), by position · frequency.

    `positions` is shaped (..., tokens), and counts from 0 if left out. Pair i is values i and i + pairs, or
    2i and 2i + 1 if `interleaved`. Its frequency, in radians, is base^(−2i / dim) unless `frequencies` lists
    them; values past the listed pairs pass through.
    """
    x = as_floats(x)
    if x.ndim < 2 or isinstance(dim := x.shape[-1], Expr):
        raise ShapeError(f"rope: {x.shape}: expected (..., heads, tokens, dim) with a fixed dim")
    if not (base := as_float("rope", "the base", base)) > 0:
        raise ArgumentError(f"rope: the base must be a positive number, not {base!r}")
    if frequencies is None:
        if dim % 2:
            raise ShapeError(f"rope: {x.shape}: the last size must be even, to form pairs")
        with allocating("rope", 4 * dim), np.errstate(all="ignore"):
            frequencies = base ** (-np.arange(0, dim, 2) / dim)
    table = convert("rope", frequencies, FLOAT64)
    if table.ndim != 1 or 2 * table.size > dim:
        raise ShapeError(f"rope: {x.shape} has room for {dim // 2} frequencies, not shape {table.shape}")
    positions = token_positions("rope", arange(x.shape[-2]) if positions is None else positions, x.shape)
    attrs = {"frequencies": tuple(table.tolist()), "interleaved": as_flag("rope", "interleaved", interleaved)}
    return new_tensor("rope", (x, positions), x.shape, x.dtype, **attrs)
