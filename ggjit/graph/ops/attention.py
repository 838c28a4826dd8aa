"""Scaled dot-product attention, with grouped heads."""

from __future__ import annotations

import functools
import math
import operator
from math import inf

import numpy as np

from ggjit.errors import ArgumentError, DTypeError, GraphError, ShapeError, as_flag
from ggjit.graph.building import new_tensor
from ggjit.graph.cases import Case, Data, N, bools, floats, ints
from ggjit.graph.dims import Expr, Shape, Size, exact_quotient, is_integer, product, same, upper
from ggjit.graph.dtypes import Array, as_dtype, promote
from ggjit.graph.op import IndexRange, op, ops
from ggjit.graph.operands import TensorLike, as_float, as_floats, as_indices, plain, side_by_side
from ggjit.graph.ops.views import broadcast_to, expand_dims, reshape
from ggjit.graph.shapes import broadcast, require_broadcasts, require_same
from ggjit.graph.state import State, Write
from ggjit.graph.tensor import Tensor


def token_positions(op: str, positions: TensorLike, shape: Shape) -> Tensor:
    """Positions of shape (..., tokens), with an axis added so that they broadcast over `shape`'s heads."""
    tensor = as_indices(op, positions)
    require_broadcasts(op, f"for {shape}, positions", tensor.shape, (*shape[:-3], shape[-2]))
    return expand_dims(tensor, -2) if tensor.ndim > 1 else tensor


def optional_inputs(node: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """An attention node's positions and mask."""
    positions = node.inputs[3] if node.attrs["positioned"] else None
    return positions, node.inputs[-1] if node.attrs["masked"] else None


def _attention(
    q: Array, k: Array, v: Array, *optional: Array, scale: float, causal: bool, window: int | None,
    positioned: bool, masked: bool, spelled_in: str | None, fill: float,
) -> Array:  # fmt: skip
    k, v = (np.repeat(x, q.shape[-3] // max(x.shape[-3], 1), -3) for x in (k, v))
    queries, keys = q.shape[-2], k.shape[-2]
    scores = q @ k.mT * scale
    last = (optional[0] if positioned else np.arange(queries) + keys - queries)[..., None]
    visible = np.ones(scores.shape, bool)
    if causal or positioned:
        visible = visible & (np.arange(keys) <= last)
    if window is not None:
        visible = visible & (np.arange(keys) > last - window)
    if spelled_in:
        scores = np.where(optional[-1], scores, fill) if optional[-1].dtype == bool else scores + optional[-1]
        scores = scores.astype(as_dtype(spelled_in).dtype).astype(np.float64)
    elif masked and optional[-1].dtype == bool:
        visible = visible & optional[-1]
    elif masked:
        scores, visible = scores + optional[-1], visible & (optional[-1] != -inf)
    scores = np.where(visible, scores, -inf)
    peak = scores.max(-1, keepdims=True, initial=-inf)
    weights = np.exp(scores - np.where(peak == -inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    weights /= np.where(total == 0, 1, total)
    if spelled_in:
        return np.asarray(weights @ v)
    # A value that is not finite reaches only the queries that see it, though 0 · NaN is NaN.
    result = weights @ np.where(np.isfinite(v), v, 0)
    for special, found in ((inf, v == inf), (-inf, v == -inf), (math.nan, np.isnan(v))):
        if found.any():
            result = result + np.where(visible @ found, special, 0)
    return np.asarray(result)


def _gradient(
    g: Tensor, y: Tensor, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor, scale: float, causal: bool,
    window: int | None, positioned: bool, masked: bool, spelled_in: str | None, fill: float,
) -> list[Tensor | None]:  # fmt: skip
    """The weights are computed again, so that the forward pass keeps no tokens × tokens matrix.

    Each product has `g` in its first operand. Nodes are ordered operand by operand, so the weights are not made early.
    """
    heads, shared, queries, keys = q.shape[-3], k.shape[-3], q.shape[-2], k.shape[-2]
    group = exact_quotient(heads, shared) or 1

    def for_each_head(x: Tensor) -> Tensor:
        copies = broadcast_to(expand_dims(x.astype(g.dtype), -3), (*x.shape[:-2], group, *x.shape[-2:]))
        return reshape(copies, (*x.shape[:-3], heads, *x.shape[-2:]))

    def for_each_group(x: Tensor) -> Tensor:
        return x if same(group, 1) else reshape(x, (*x.shape[:-3], shared, group, *x.shape[-2:])).sum(-3)

    q, k, v, mask = q.astype(g.dtype), for_each_head(k), for_each_head(v), optional[-1] if masked else None
    last = (optional[0] if positioned else ops.arange(queries) + (keys - queries))[..., None]
    tests = [ops.arange(keys) <= last] if causal or positioned else []
    tests += [] if window is None else [ops.arange(keys) > last - window]
    scores = q @ k.mT * scale
    if mask is not None and mask.dtype.kind == "bool":
        tests.append(mask)
    elif mask is not None:
        scores, tests = scores + mask, tests if spelled_in else [*tests, mask != -inf]
    visible = functools.reduce(operator.and_, tests) if tests else None
    weights = ops.softmax(scores if visible is None else ops.where(visible, scores, fill))
    of_scores = (g @ v.mT - ops.sum(g * y, -1, keepdims=True)) * weights
    if visible is not None:  # a hidden key or value has no effect, even if it holds NaN
        of_scores, k = ops.where(visible, of_scores, 0), ops.where(ops.isfinite(k), k, 0)
    of_k, of_v = (of_scores.mT @ q * scale), (g.mT @ weights).mT
    return [
        of_scores @ k * scale,
        for_each_group(of_k),
        for_each_group(of_v),
        *[None] * positioned,
        *[of_scores] * masked,
    ]


def _cases() -> list[Case]:
    def qkv(heads: int, shared: int, queries: Size, keys: Size, dim: int, of: str = "float32") -> list[Data]:
        return [floats(heads, queries, dim), *(floats(shared, keys, dim, dtype=of) for _ in "kv")]

    return [
        Case(*qkv(2, 2, N, N, 19), causal=True),
        Case(*qkv(6, 2, N, 211, 64, "float16"), positions=ints(N, low=0, high=211)),
        Case(*qkv(4, 1, 67, 151, 32, "bfloat16"), causal=True, window=23),
        Case(*qkv(9, 1, 1, N, 37), scale=100.0),
        Case(*qkv(2, 1, 19, 7, 8), causal=True, mask=bools(19, 7)),
        Case(*qkv(2, 2, N, 37, 5), mask=floats(2, 1, 37, special=(-inf,) * 9)),
        Case(floats(2, 3, 19, 16), floats(1, 3, 23, 16), floats(2, 3, 23, 7), positions=ints(2, 19, low=0, high=23)),
        Case(floats(19, 8), floats(23, 8), floats(23, 8, special=(math.nan,)), causal=True),
    ]


@op(
    evaluate=_attention,
    gradient=_gradient,
    defaults={"causal": False, "window": None, "positioned": False, "masked": False, "spelled_in": None, "fill": -inf},
    indices=lambda node: IndexRange(3, 0, node.inputs[1].shape[-2]) if node.attrs["positioned"] else None,
    flops=lambda node: product((4, *node.shape, node.inputs[1].shape[-2])),
    cases=_cases(),
)
def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    *,
    causal: bool = False,
    mask: TensorLike = None,
    positions: TensorLike = None,
    window: int | None = None,
    scale: float | None = None,
) -> Tensor:
    """softmax(q · kᵀ · scale + mask) · v, on (..., heads, tokens, dim). `k` and `v` may have fewer heads.

    `positions`, shaped (..., tokens), lets query i see keys 0 to `positions[i]`; `causal` aligns the last
    query with the last key. With either, `window` keeps only that many of the latest keys. In a boolean mask
    True means attend, and a float mask is added. A query that sees no key gives zeros.
    """
    causal = as_flag("attention", "causal", causal)
    q, k, v, mask = side_by_side(q, k, v, mask)
    q, k, v = as_floats(q), as_floats(k), as_floats(v)
    if q.ndim == k.ndim == v.ndim == 2:
        options = {"causal": causal, "mask": mask, "positions": positions, "window": window, "scale": scale}
        return attention(q[None], k[None], v[None], **options)[0]
    shape = _result_shape(q, k, v)
    if causal and positions is None and (_reads_state(k) or _reads_state(v)):
        raise GraphError("attention: causal attention over a state needs positions=, to know how full it is")
    if window is not None and (not is_integer(window) or window < 1):
        raise ArgumentError(f"attention: the window must be a positive integer, not {window!r}")
    if window is not None and not causal and positions is None:
        raise ArgumentError("attention: a window needs causal=True or positions=")
    scale = 1 / math.sqrt(max(int(q.shape[-1]), 1)) if scale is None else as_float("attention", "the scale", scale)
    if not abs(scale) <= float(np.finfo(np.float32).max):
        raise ArgumentError(f"attention: the scale must be finite in float32, not {scale}")

    inputs = [q, k, v]
    if positions is not None:
        inputs.append(token_positions("attention", positions, shape))
    if mask is not None:
        inputs.append(mask := plain(mask))
        if mask.dtype.kind == "int":
            raise DTypeError(f"attention: a mask is bool (True attends) or float (added), not {mask.dtype}")
        require_broadcasts("attention", "a mask", mask.shape, (*shape[:-1], k.shape[-2]))
    return new_tensor(
        "attention",
        inputs,
        shape,
        promote(q.dtype, k.dtype, v.dtype),
        scale=scale,
        causal=causal and positions is None,
        window=None if window is None or window >= upper(k.shape[-2]) else int(window),
        positioned=positions is not None,
        masked=mask is not None,
        spelled_in=None,
        fill=-inf,
    )


def spelled_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, fill: float = -inf) -> Tensor:
    """Attention that gives what its spelling in simpler ops does, in which a mask changes scores but hides no key.

    A float mask is added, and where a boolean one is False the score becomes `fill`. The masked scores are rounded to
    the dtype `spelled_in`, and every value is multiplied by its weight, even if that is zero.
    """
    if q.ndim == k.ndim == v.ndim == 2:
        return spelled_attention(q[None], k[None], v[None], mask, scale, fill)[0]
    node = attention(q, k, v, mask=mask, scale=scale)
    attrs = {**node.attrs, "spelled_in": promote(q.dtype, k.dtype).name, "fill": fill}
    return new_tensor("attention", node.inputs, node.shape, node.dtype, **attrs)


def _reads_state(x: Tensor) -> bool:
    while x.base.op in ("astype", "copy", "identity"):
        x = x.base.inputs[0]
    return isinstance(x.base, State | Write)


def _result_shape(q: Tensor, k: Tensor, v: Tensor) -> Shape:
    operands = f"q {q.shape}, k {k.shape} and v {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 3 or any(isinstance(x.shape[-1], Expr) for x in (q, k, v)):
        raise ShapeError(f"attention: {operands}: each must be (..., heads, tokens, dim) with a fixed dim")
    require_same("attention", operands, "the dims", q.shape[-1], k.shape[-1])
    require_same("attention", operands, "the key and value counts", k.shape[-2], v.shape[-2])
    require_same("attention", operands, "the key and value heads", k.shape[-3], v.shape[-3])
    heads, shared = q.shape[-3], k.shape[-3]
    if not same(heads, shared) and not isinstance(exact_quotient(heads, shared), int):
        raise ShapeError(f"attention: {operands}: {heads} query heads do not divide among {shared} key heads")
    batch = broadcast("attention", q.shape[:-3], k.shape[:-3], v.shape[:-3], operands=operands)
    return (*batch, heads, q.shape[-2], v.shape[-1])
