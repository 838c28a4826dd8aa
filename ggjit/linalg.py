"""Linear algebra, as in the `linalg` extension of the Array API standard. Each function takes stacks of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, isnan

import numpy as np

from ggjit.errors import ArgumentError, LinAlgError, ShapeError, as_flag
from ggjit.graph.custom import computed_as
from ggjit.graph.dims import is_integer, lower, maximum, same
from ggjit.graph.dispatch import dispatch_functions
from ggjit.graph.dtypes import DTypeLike, real_dtype
from ggjit.graph.operands import TensorLike, as_float, as_floats, as_tensor, plain, unify
from ggjit.graph.ops import reductions
from ggjit.graph.ops.arranging import matrix_transpose
from ggjit.graph.ops.complexes import conj, imag, real
from ggjit.graph.ops.contractions import tensordot, vecdot
from ggjit.graph.ops.creation import eye
from ggjit.graph.ops.diagonals import diagonal
from ggjit.graph.ops.factorizations import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrices,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from ggjit.graph.ops.indexing import concat
from ggjit.graph.ops.logic import where
from ggjit.graph.ops.matmul import matmul
from ggjit.graph.ops.padding import pad
from ggjit.graph.ops.unary import sqrt
from ggjit.graph.ops.views import broadcast_to, copy
from ggjit.graph.shapes import Axes, as_axes, as_axis, broadcast
from ggjit.graph.tensor import Tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of vectors of 3 elements along an axis. The other axes broadcast."""
    a, b = unify(x1, x2)
    operands = f"{a.shape} and {b.shape}"
    axis, other = (as_axis("cross", axis, x.shape) - x.ndim for x in (a, b))
    if axis != other:
        raise ShapeError(f"cross: {operands} differ in rank, so the axis must count from the end")
    if not same((a.shape[axis], b.shape[axis]), (3, 3)):
        raise ShapeError(f"cross: {operands}: both need 3 elements along axis {axis}")
    broadcast("cross", a.shape, b.shape)
    u, v = ([x[..., i : i + 1, *[slice(None)] * (-1 - axis)] for i in range(3)] for x in (a, b))
    return concat([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    a, b = unify(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"outer: {a.shape} and {b.shape}: both must be vectors")
    return a[:, None] * b


def trace(x: TensorLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of each matrix's diagonal. For the dtype, see `sum`."""
    return reductions.sum(diagonal(matrices("trace", plain(x)), offset=offset), -1, dtype=dtype)


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """Each matrix to a whole power, by repeated squaring. A negative power is one of the inverse."""
    base = matrices("matrix_power", plain(x), square=True)
    if not is_integer(n):
        raise ArgumentError(f"matrix_power: n must be an integer, not {n!r}")
    if n == 0:
        return copy(broadcast_to(eye(base.shape[-1], dtype=base.dtype), base.shape))
    result = base = inv(base) if n < 0 else base
    for bit in f"{abs(int(n)):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return copy(result) if n == 1 else result


def _widened(x: Tensor) -> Tensor:
    return x.astype(computed_as(x.dtype))


def _significant(x: Tensor, values: Tensor, rtol: TensorLike) -> Tensor:
    """Which of the singular values of `x` exceed `rtol` times the largest."""
    if rtol is None:
        rtol = as_tensor(maximum(*x.shape[-2:]), values.dtype) * float(np.finfo(values.dtype.dtype).eps)
    largest = reductions.sum(values[..., :1], -1)  # there may be none
    return values > (largest * as_tensor(rtol, values.dtype))[..., None]


def matrix_rank(x: TensorLike, /, *, rtol: TensorLike = None) -> Tensor:
    """The number of singular values that exceed `rtol` times the largest.

    By default, `rtol` is the longer side of the matrix times the dtype's epsilon.
    """
    a = _widened(matrices("matrix_rank", as_floats(x)))
    return reductions.sum(_significant(a, svdvals(a), rtol), -1)


def pinv(x: TensorLike, /, *, rtol: TensorLike = None) -> Tensor:
    """The pseudo-inverse of each matrix. Singular values that `matrix_rank` would not count are taken as zero."""
    a = matrices("pinv", as_floats(x))
    left, values, right = svd(_widened(a), full_matrices=False)
    inverses = where(_significant(a, values, rtol), 1 / values, 0)
    return conj((left * inverses[..., None, :]) @ right).mT.astype(a.dtype)


def _extreme(x: Tensor, axes: Sequence[int], keepdims: bool, largest: bool) -> Tensor:
    """The largest or the smallest of some magnitudes. Of none, they are 0 and infinity."""
    widths = [(0, int(axis in axes and lower(size) == 0)) for axis, size in enumerate(x.shape)]
    x = pad(x, widths, value=0 if largest else inf)
    return (reductions.max if largest else reductions.min)(x, axes, keepdims=keepdims)


def vector_norm(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along some axes, or along all of them.

    An `ord` of ±inf gives the largest or the smallest magnitude, and 0 counts the elements that are not zero.
    """
    x, keepdims = as_floats(x), as_flag("vector_norm", "keepdims", keepdims)
    wide, axes, ord = _widened(x), as_axes("vector_norm", axis, x.shape), as_float("vector_norm", "ord", ord)
    if isnan(ord):
        raise ArgumentError("vector_norm: ord must be a number, not nan")

    def total(terms: Tensor) -> Tensor:
        return reductions.sum(terms, axes, keepdims=keepdims)

    if ord == 2:
        squares = real(wide) * real(wide)
        norm = sqrt(total(squares + imag(wide) * imag(wide) if x.dtype.kind == "complex" else squares))
    elif ord in (0, 1):
        norm = total(abs(wide) if ord else wide != 0)
    elif abs(ord) == inf:
        norm = _extreme(abs(wide), axes, keepdims, largest=ord > 0)
    else:
        norm = total(abs(wide) ** ord) ** (1 / ord)
    return norm.astype(real_dtype(x.dtype))


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix.

    "fro" is the root of the sum of squares, and "nuc" the sum of the singular values. 1, 2 and inf give the largest
    column sum, singular value and row sum of the magnitudes, and -1, -2 and -inf the smallest.
    """
    a, keepdims = matrices("matrix_norm", as_floats(x)), as_flag("matrix_norm", "keepdims", keepdims)
    if not isinstance(ord, str | int | float | np.number) or ord not in ("fro", "nuc", 1, -1, 2, -2, inf, -inf):
        raise ArgumentError(f"matrix_norm: ord must be 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    if isinstance(ord, str):
        norm = vector_norm(a, axis=(-2, -1)) if ord == "fro" else reductions.sum(svdvals(a), -1)
    else:
        magnitudes = svdvals(a) if abs(ord) == 2 else reductions.sum(abs(a), -2 if abs(ord) == 1 else -1)
        norm = _extreme(magnitudes, [magnitudes.ndim - 1], False, largest=ord > 0)
    return norm[..., None, None] if keepdims else norm


dispatch_functions(globals(), __all__)
