"""Finds norms, activations and attention that an exporter has spelled out, and puts the fused op in their place."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence

from ggjit.errors import ArgumentError, ShapeError
from ggjit.graph.dims import same, upper
from ggjit.graph.forms import ANYTHING, Form, again, applied, hole, number, number_in
from ggjit.graph.ops.attention import attention
from ggjit.graph.ops.logarithms import log_softmax
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.normalization import layer_norm, rms_norm
from ggjit.graph.ops.unary import GELU_TANH_CUBIC, GELU_TANH_SCALE, gelu, silu
from ggjit.graph.rewrites import constant_values, rewrite, simplify
from ggjit.graph.tensor import Tensor

Replacement = Callable[..., Tensor | None]
"""Given what fills a form's holes, by name, it builds the fused op or declines."""

_LARGEST_HEAD = 256  # beyond this, matrix products serve as well, and not every device has the kernel
_ABSORBING = -1e30  # adding any real score to so low a number leaves it as it is
_RULES: list[tuple[Form, Replacement]] = []


def _replaces(form: Form) -> Callable[[Replacement], Replacement]:
    def register(replacement: Replacement) -> Replacement:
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


_ROOT_MEAN_SQUARE = applied("sqrt", _of_rows("mean", X * X) + number("eps"))


@_replaces(X / _ROOT_MEAN_SQUARE | X * (1 / _ROOT_MEAN_SQUARE))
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
    return form * number(f"{name}_times") | form / number(f"{name}_over") | form


_FLOOR = hole("floor").such_that(lambda tensor: (number_in(tensor) or 0) <= _ABSORBING)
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
    applied("not_equal", again("weights"), again("weights"))
    | applied("equal", _of_rows("max", again("mask")), -math.inf)
    | _NO_ROWS
)
# Exporters zero the rows that see no key, as our softmax does by itself.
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
    floor: Tensor | None = None,
    **factors: float,
) -> Tensor | None:
    if max(upper(q.shape[-1]), upper(v.shape[-1])) > _LARGEST_HEAD or not all(factors.values()):
        return None
    if floor is not None:
        mask = where(seen, 0, floor) if hidden is None else where(hidden, floor, 0)
    scale = math.prod(1 / factor if name.endswith("_over") else factor for name, factor in factors.items())
    return attention(q, _uncopied(keys.mT), v, mask=mask, scale=scale)


def _uncopied(x: Tensor) -> Tensor:
    """PyTorch transposes keys by way of a reshape, which copies them."""
    return x.base.inputs[0] if x.base.op == "copy" and x.layout.is_dense and same(x.base.shape, x.shape) else x
