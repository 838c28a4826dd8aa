"""Finds norms, activations and attention that an exporter has spelled out, and puts the fused op in their place.

For any constants and any values, NaN included, the fused op gives what the spelling does. It may differ only where an
intermediate result is rounded or overflows.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.dims import same, upper
from ggjit.graph.forms import ANYTHING, Form, again, applied, hole, number, number_in
from ggjit.graph.ops import reductions
from ggjit.graph.ops.attention import attention, spelled_attention
from ggjit.graph.ops.logarithms import log_softmax
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.normalization import layer_norm, rms_norm
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE, gelu, silu
from ggjit.graph.rewrites import constant_values, rewrite, simplify
from ggjit.graph.tensor import Tensor

FusedBuilder = Callable[..., Tensor | None]
"""Given what fills a form's holes, by name, it builds the fused op or declines."""

_LARGEST_HEAD = 256  # beyond this, matrix products serve as well, and not every device has the kernel
_HIGHEST_FLOOR = -1e4  # of the scores that exporters give to masked keys
_SCALE_RANGE = 2.0**10  # a factor further from 1 stays where it is: moved, it could make a product overflow
_RULES: list[tuple[Form, FusedBuilder]] = []


def _replaces(form: Form) -> Callable[[FusedBuilder], FusedBuilder]:
    def register(replacement: FusedBuilder) -> FusedBuilder:
        _RULES.append((form, replacement))
        return replacement

    return register


def recognise(roots: Sequence[Tensor]) -> list[Tensor]:
    """The same results, with fused ops wherever a known spelling of one is found."""
    return rewrite(simplify(roots), lambda old, node: _recognised(node))


def _recognised(node: Tensor) -> Tensor:
    for form, replacement in _RULES:
        for found in form.match(node, {}):
            with contextlib.suppress(ShapeError, ArgumentError):  # the fused op does not take such operands
                fused = replacement(**found)
                if fused is not None and same(fused.shape, node.shape) and fused.dtype is node.dtype:
                    fused.name = node.name
                    return _recognised(fused)
    return node


X = hole("x")


def _of_rows(reduction: str, form: Form) -> Form:
    return applied(reduction, form).such_that(lambda n: n.attrs["keepdims"] and n.attrs["axis"] == (n.ndim - 1,))


_MEAN_SQUARE = _of_rows("mean", X * X) + number("eps")
_ROOT_MEAN_SQUARE = applied("sqrt", _MEAN_SQUARE)


@_replaces(X / _ROOT_MEAN_SQUARE | X * (1 / _ROOT_MEAN_SQUARE | applied("rsqrt", _MEAN_SQUARE)))
def _rms_norm(x: Tensor, eps: float) -> Tensor:
    return rms_norm(x, eps=eps)


@_replaces(applied("rms_norm", X - _of_rows("mean", X)).called("norm"))
def _layer_norm(x: Tensor, norm: Tensor) -> Tensor:
    return layer_norm(x, eps=norm.attrs["eps"])


def _row(name: str) -> Form:
    return hole(name).such_that(lambda tensor: tensor.ndim == 1)


@_replaces((applied("layer_norm", X) | applied("rms_norm", X)).called("norm") * _row("weight"))
def _with_weight(x: Tensor, norm: Tensor, weight: Tensor) -> Tensor:
    return (layer_norm if norm.op == "layer_norm" else rms_norm)(x, weight, eps=norm.attrs["eps"])


@_replaces(applied("layer_norm", X, hole("weight")).called("norm") + _row("bias"))
def _with_bias(x: Tensor, norm: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return layer_norm(x, weight, bias, norm.attrs["eps"])


def _half_of_x_times(gate: Form) -> Form:
    return X * gate * 0.5 | X * 0.5 * gate | X * (gate * 0.5) | X * gate / 2 | X / 2 * gate | X * (gate / 2)


@_replaces(_half_of_x_times(1 + applied("erf", X / math.sqrt(2) | X * math.sqrt(0.5))))
def _gelu(x: Tensor) -> Tensor:
    return gelu(x)


@_replaces(_half_of_x_times(1 + applied("tanh", GELU_TANH_SCALE * (X + GELU_TANH_CUBIC * (X**3 | X * X * X)))))
def _tanh_gelu(x: Tensor) -> Tensor:
    return gelu(x, "tanh")


@_replaces(X * applied("sigmoid", X))
def _silu(x: Tensor) -> Tensor:
    return silu(x)


_SHIFTED = X - applied("max", X).called("peak")


@_replaces(_SHIFTED - applied("log", applied("sum", applied("exp", _SHIFTED)).called("total")))
def _log_softmax(x: Tensor, peak: Tensor, total: Tensor) -> Tensor | None:
    axes = peak.attrs["axis"]
    return log_softmax(x, *axes) if peak.attrs == total.attrs and peak.attrs["keepdims"] and len(axes) == 1 else None


def _scaled(form: Form, name: str) -> Form:
    def factor(use: str) -> Form:
        is_moderate = ANYTHING.such_that(lambda x: 1 / _SCALE_RANGE <= abs(number_in(x) or 0) <= _SCALE_RANGE)
        return is_moderate & number(f"{name}_{use}")

    return form * factor("times") | form / factor("over") | form


_FLOOR = number("floor").such_that(lambda tensor: (number_in(tensor) or 0) <= _HIGHEST_FLOOR)
_SCORES = _scaled(_scaled(hole("q"), "q") @ _scaled(hole("keys"), "keys"), "scores")
_MASKED = (
    _SCORES
    | _SCORES + hole("mask")
    | applied("where", hole("seen"), _SCORES, _FLOOR)
    | applied("where", hole("hidden"), _FLOOR, _SCORES)
)
_WEIGHTS = applied("softmax", _MASKED).such_that(lambda node: node.attrs["axis"] == node.ndim - 1).called("weights")
_NO_ROWS = ANYTHING.such_that(lambda rows: (values := constant_values(rows)) is not None and not values.any())
_BLIND_ROWS = (
    applied("not_equal", again("weights"), again("weights")).called("spoilt")
    | applied("equal", _of_rows("max", again("mask")), -math.inf).called("blind")
    | _NO_ROWS
)
# Exporters zero the weights of a row that sees no key. They find it by its mask, or by its weights being NaN.
_GUARDED = applied("where", ANYTHING, 0, _WEIGHTS) & applied("where", _BLIND_ROWS, ANYTHING, ANYTHING)


@_replaces((_WEIGHTS | _GUARDED) @ hole("v"))
def _attention(
    q: Tensor,
    keys: Tensor,
    v: Tensor,
    weights: Tensor,
    mask: Tensor | None = None,
    seen: Tensor | None = None,
    hidden: Tensor | None = None,
    floor: float = -math.inf,
    blind: Tensor | None = None,
    spoilt: Tensor | None = None,
    **factors: float,
) -> Tensor | None:
    if max(upper(q.shape[-1]), upper(v.shape[-1])) > _LARGEST_HEAD:
        return None
    scale = math.prod(1 / factor if name.endswith("_over") else factor for name, factor in factors.items())
    if mask is None:
        mask = seen if hidden is None else ~hidden
    k = _uncopied(keys.mT)
    result = attention(q, k, v, scale=scale) if mask is None else spelled_attention(q, k, v, mask, scale, floor)
    if blind is None and spoilt is None:
        return result
    unweighted = reductions.sum(v * 0, -2, keepdims=True)  # zero, or NaN if a value is not finite
    return where(result != result if blind is None else blind, unweighted, result)


def _uncopied(x: Tensor) -> Tensor:
    """PyTorch transposes keys by way of a reshape, which copies them."""
    return x.base.inputs[0] if x.base.op == "copy" and x.layout.is_dense and same(x.base.shape, x.shape) else x
