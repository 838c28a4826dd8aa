"""The ops that a saved graph may hold, with their attributes, and how each is built again when it is loaded.

The names here are the file format, and never change. Loading calls the ops' own functions, which check the operands,
so a node may be built in other ways in later releases. If an op or an attribute is renamed, the writer must go on
giving the old name, and the op's entry in `_BUILDERS` must translate it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ggjit.errors import GraphError
from ggjit.graph.building import new_tensor
from ggjit.graph.dims import Shape, Size, is_size
from ggjit.graph.layout import Layout
from ggjit.graph.lookup import ops_named
from ggjit.graph.node import TensorType
from ggjit.graph.op import OPS, checked, ops
from ggjit.graph.ops.attention import spelled_attention
from ggjit.graph.ops.resizing import resample
from ggjit.graph.ops.views import squeeze
from ggjit.graph.records import Record
from ggjit.graph.shapes import as_shape, as_sizes
from ggjit.graph.tensor import Tensor

_BY_ATTRIBUTES = {
    "": """constant state assign copy identity stop_gradient matmul linear diagonal fwht where clip complex real imag
        expert_linear
        add subtract multiply divide floor_divide remainder pow maximum minimum atan2 copysign hypot logaddexp
        equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit
        logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_invert
        bitwise_left_shift bitwise_right_shift negative abs sign floor ceil round trunc square reciprocal sqrt rsqrt
        exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid relu silu
        det slogdet inv solve eigh eigvalsh eig eigvals svdvals""",
    "name": "input",
    "shape value": "full",
    "start step count": "arange",
    "approximate": "gelu",
    "dtype": "astype nextafter",
    "shape": "reshape broadcast_to",
    "axes": "permute_dims",
    "ranges": "slice",
    "shape start steps": "affine_view",
    "window": "update",
    "axis": "take concat set_rows softmax log_softmax cumsum cumulative_prod",
    "axis mode": "put",
    "axis keepdims": "sum mean prod max min argmax argmin any all",
    "eps": "rms_norm layer_norm",
    "scale causal window positioned masked spelled_in fill": "attention",
    "frequencies interleaved": "rope",
    "stride padding dilation groups": "conv1d conv2d",
    "kernel_size stride padding dilation": "im2col",
    "kernel_size stride padding dilation ceil_mode": "max_pool2d",
    "kernel_size stride padding dilation ceil_mode count_include_pad": "avg_pool2d",
    "widths mode value": "pad",
    "size mode coordinates": "interpolate",
    "shape dtype": "random_bits",
    "side": "searchsorted",
    "size": "repeat_positions",
    "descending": "sort argsort",
    "k largest": "top_k",
    "n axis norm": "fft ifft rfft irfft",
    "upper": "cholesky",
    "mode": "qr",
    "full_matrices": "svd",
    "if_true if_false": "cond",
    "body": "while_loop",
    "body carries slices length reverse": "scan",
}
ATTRIBUTES = {op: frozenset(attrs.split()) for attrs, names in _BY_ATTRIBUTES.items() for op in names.split()}


def _slice(out: TensorType, x: Tensor, ranges: Sequence[tuple[Size, Size, int]]) -> Tensor:
    shape = as_shape("slice", [length for (_, length, _), _ in zip(ranges, x.shape, strict=True)])
    picked = tuple((*as_sizes("slice", (start, length)), operator.index(step)) for start, length, step in ranges)
    return checked(new_tensor("slice", [x], shape, x.dtype, ranges=picked))


def _affine_view(out: TensorType, x: Tensor, shape: Shape, start: Shape, steps: Sequence[Shape]) -> Tensor:
    moves = tuple(as_sizes("affine_view", step) for step in steps)
    return ops.affine_view(x, as_shape("affine_view", shape), as_sizes("affine_view", start), moves)


def _update(out: TensorType, x: Tensor, value: Tensor, window: Layout) -> Tensor:
    offset, *strides = as_sizes("update", (window.offset, *window.strides))
    return checked(ops.update(x, Layout(as_shape("update", window.shape), tuple(strides), offset), value))


def _arange(out: TensorType, start: Any, step: Any, count: Size) -> Tensor:
    """Its function checks that the values fit, but might round to another count."""
    [count] = as_shape("arange", count)
    ops.arange(start, start + step * count if is_size(start) else start, step, dtype=out.dtype)
    return new_tensor("arange", (), (count,), out.dtype, start=start, step=step, count=count)


def _interpolate(out: TensorType, x: Tensor, size: Shape, mode: str, coordinates: Sequence[Shape]) -> Tensor:
    maps: Any = [as_sizes("interpolate", each) for each in coordinates]
    lengths = x.ndim, len(size), *map(len, maps)
    if lengths != (4, 2, 3, 3) or x.dtype.kind != "float" or mode not in ("nearest", "bilinear"):
        raise GraphError("it needs images of floats, a size and coordinates for two axes, and a mode that is known")
    return resample(x, as_shape("interpolate", size), mode, maps)


def _positions(x: Tensor) -> Tensor:
    """A node has them with an axis for the heads."""
    return squeeze(x, -2) if x.ndim > 1 else x


def _attention(
    out: TensorType, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor, positioned: bool, masked: bool,
    spelled_in: str | None, fill: float, **options: Any,
) -> Tensor:  # fmt: skip
    if spelled_in:
        return spelled_attention(q, k, v, optional[0], options["scale"], fill)
    positions, mask = _positions(optional[0]) if positioned else None, optional[-1] if masked else None
    return ops.attention(q, k, v, positions=positions, mask=mask, **options)


def _pad(out: TensorType, x: Tensor, widths: Sequence[Shape], mode: str, value: complex) -> Tensor:
    return ops.pad(x, widths, mode, value.real)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "input": lambda out, name: ops.input(name, *out),
    "full": lambda out, shape, value: ops.full(shape, value, dtype=out.dtype),
    "astype": lambda out, x, dtype: ops.astype(x, dtype),
    "nextafter": lambda out, a, b, dtype: ops.nextafter(a, b),
    "concat": lambda out, *parts, axis: ops.concat(parts, axis),
    "rope": lambda out, x, positions, **options: ops.rope(x, _positions(positions), **options),
    "repeat_positions": lambda out, x, size: ops.repeat_positions(x, size, out.dtype),
    "arange": _arange,
    "interpolate": _interpolate,
    "slice": _slice,
    "affine_view": _affine_view,
    "update": _update,
    "attention": _attention,
    "pad": _pad,
}
"""Each takes the form of the result, the inputs and the attributes. Any other op's own function takes the last two."""


def _custom_op(name: str, module: str) -> Callable[..., Any]:
    """The module may have changed, as that of a script does when it is imported."""
    found = {place: op for place, op in ops_named(name).items() if op is not OPS.get(name)}
    if module not in found and len(found) != 1:
        others = f", and {' and '.join(found)} each define one of that name" * bool(found)
        raise GraphError(
            f"the custom op {name!r} of module {module!r} is not defined{others}; define it before loading"
        )
    return (found.get(module) or found.popitem()[1]).build


def rebuilt(record: Record, inputs: list[Tensor], forms: list[TensorType], attrs: dict[str, Any]) -> Sequence[Tensor]:
    op = record["op"]
    if "module" in record:  # its function rounds a 16-bit result, which the next record does again
        built = _custom_op(op, record["module"])(*inputs, **attrs)
        results = [built] if isinstance(built, Tensor) else built
        return [x.inputs[0] if x.op == "astype" else x for x in results]
    if ATTRIBUTES.get(op) != attrs.keys():
        raise GraphError(f"this ggjit has no such op with the attributes {list(attrs)}; a newer one may have saved it")
    built = _BUILDERS[op](forms[0], *inputs, **attrs) if op in _BUILDERS else OPS[op].build(*inputs, **attrs)
    return [built] if isinstance(built, Tensor) else built
