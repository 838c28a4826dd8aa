"""ATen's products, attention, norms, convolutions and pooling, which stay whole to reach the tuned kernels.

A result that only the backward pass needs is None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ggjit as gg
from ggjit.frontends.pytorch.ops.table import converts, require
from ggjit.graph.dims import Size, product, same
from ggjit.graph.tensor import Tensor

Ints = Sequence[int]

converts("mm.default bmm.default mv dot")(gg.matmul)


@converts("addmm.default baddbmm.default")
def add_product(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    require(a.dtype.kind == "float")
    result = a @ b if alpha == 1 else (a @ b) * alpha
    return result + (bias if beta == 1 else bias * beta) if beta else result


@converts("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, None]:
    """PyTorch's causal mask aligns the first query with the first key."""
    require(not dropout)
    if is_causal and not same(q.shape[-2], k.shape[-2]):
        positions = gg.minimum(gg.arange(q.shape[-2]), k.shape[-2] - 1)
        return gg.attention(q, k, v, positions=positions, mask=attn_mask, scale=scale), None
    return gg.attention(q, k, v, causal=is_causal, mask=attn_mask, scale=scale), None


@converts("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[Size], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, None, None]:
    rows = x.reshape((*x.shape[: x.ndim - len(shape)], product(shape)))
    weight, bias = (None if each is None else each.reshape(-1) for each in (weight, bias))
    return gg.layer_norm(rows, weight, bias, eps).reshape(x.shape), None, None


def _by_channel(x: Tensor, values: Tensor) -> Tensor:
    return values.reshape((-1, *[1] * (x.ndim - 2)))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * _by_channel(x, weight)
    return x if bias is None else x + _by_channel(x, bias)


@converts("native_group_norm")
def group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *more: Any) -> tuple[Tensor, None, None]:
    *_, groups, eps = more
    rows = x.reshape((x.shape[0], groups, product(x.shape[1:]) // groups))
    return _affine(gg.layer_norm(rows, eps=eps).reshape(x.shape), weight, bias), None, None


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> tuple[Tensor, None, None]:
    scale = gg.rsqrt(variance.astype(gg.result_type(variance, "float32")) + eps)
    return _affine(x - _by_channel(x, mean), scale if weight is None else scale * weight, bias), None, None


@converts("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    op = getattr(gg, f"conv{'_transpose' * transposed}{x.ndim - 2}d", None)
    require(op and x.dtype.kind == "float")
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    window |= {"output_padding": output_padding} if transposed else {}
    result: Tensor = op(x, weight, bias, groups=groups, **{name: _each(value) for name, value in window.items()})  # type: ignore[misc]
    return result


def _each(values: Ints) -> Any:
    """One value stands for every axis, and none for the default."""
    return values[0] if len(values) == 1 else tuple(values) or None


@converts("max_pool2d_with_indices")
def max_pool(
    x: Tensor, size: Ints, stride: Ints = (), padding: Ints = (0,), dilation: Ints = (1,), ceil_mode: bool = False
) -> tuple[Tensor, None]:
    require(x.dtype.kind == "float")
    return gg.max_pool2d(x, _each(size), _each(stride), _each(padding), _each(dilation), ceil_mode), None


@converts("avg_pool2d")
def average_pool(
    x: Tensor,
    size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    require(divisor is None and x.dtype.kind == "float")
    return gg.avg_pool2d(x, _each(size), _each(stride), _each(padding), ceil_mode, count_include_pad)


converts("_adaptive_avg_pool2d")(lambda x, size: gg.adaptive_avg_pool2d(x, tuple(size)))
