"""The three ops that take complex numbers apart and put them together."""

from __future__ import annotations

import numpy as np

from ggjit.graph.cases import Case, N, floats
from ggjit.graph.dtypes import FLOAT32, Array, complex_dtype, promote, real_dtype
from ggjit.graph.op import op, ops
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.ops.creation import zeros
from ggjit.graph.ops.elementwise import any_dtype, apply, to_real_float
from ggjit.graph.ops.views import copy
from ggjit.graph.tensor import Tensor

_CASES = [Case(floats(N, 37, dtype="complex64")), Case(floats(19, dtype="complex128"))]


def _joined(real: Array, imag: Array) -> Array:
    """`real + 1j * imag` would turn an infinite part into NaN."""
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), complex)
    result.real, result.imag = real, imag
    return result


@op(
    name="complex",
    evaluate=_joined,
    gradient=lambda g, y, a, b: (ops.real(g), -ops.imag(g)),
    cases=[Case(floats(N, 37), floats(37)), Case(floats(19, dtype="float64"), 2)],
    elementwise=True,
)
def from_parts(real: TensorLike, imag: TensorLike, /) -> Tensor:
    """The complex numbers that have these real and imaginary parts."""
    return apply(
        "complex",
        real,
        imag,
        rule=lambda name, dtype: promote(to_real_float(name, dtype), FLOAT32),
        result=complex_dtype,
    )


def _part(name: str, x: Tensor) -> Tensor:
    return apply(name, x, rule=any_dtype, result=real_dtype)


@op(evaluate=np.real, gradient=lambda g, y, x: g, cases=_CASES, elementwise=True)
def real(x: TensorLike, /) -> Tensor:
    """The real part of each element."""
    x = plain(x)
    return _part("real", x) if x.dtype.kind == "complex" else x


@op(evaluate=np.imag, gradient=lambda g, y, x: from_parts(0, -g), cases=_CASES, elementwise=True)
def imag(x: TensorLike, /) -> Tensor:
    """The imaginary part of each element."""
    x = plain(x)
    return _part("imag", x) if x.dtype.kind == "complex" else zeros(x.shape, dtype=x.dtype)


def conj(x: TensorLike, /) -> Tensor:
    """The complex conjugate of each element."""
    x = plain(x)
    return from_parts(real(x), -imag(x)) if x.dtype.kind == "complex" else copy(x)
