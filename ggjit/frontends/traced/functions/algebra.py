"""NumPy's products and `numpy.linalg`. The work is `ggjit.linalg`'s; here are NumPy's dtypes and defaults."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ggjit import linalg
from ggjit.errors import ShapeError
from ggjit.frontends.traced.array import TracedArray
from ggjit.frontends.traced.conversion import cast, numpy_dtype, tensor_of, traced
from ggjit.frontends.traced.functions.registry import Traceable, axes_of, implements
from ggjit.frontends.traced.numbers import pinned
from ggjit.frontends.traced.trace import require_default
from ggjit.graph.ops import contractions
from ggjit.graph.tensor import Tensor


def _alike(*arrays: Traceable, dtype: Any = None) -> list[Tensor]:
    dtype = np.result_type(*(x.dtype for x in arrays)) if dtype is None else numpy_dtype(dtype)
    return [cast(x.tensor, dtype) for x in arrays]


@implements(np.tensordot, np.linalg.tensordot, arrays=2, gives="unordered")
def tensordot(a: Traceable, b: Traceable, axes: Any = 2) -> Any:
    return TracedArray.of(contractions.tensordot(*_alike(a, b), axes=axes))


@implements(np.dot, arrays=2)
def dot(a: Traceable, b: Traceable) -> Any:
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.einsum, arrays=0, gives="own")
def einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    require_default("numpy.einsum", "type(subscripts)", type(subscripts), str)
    arrays = list(map(traced, operands))
    step = functools.partial(contractions.einsum, subscripts)
    result = step(*(tensors := _alike(*arrays, dtype=dtype)))
    if result.ndim and len(arrays) == 1 and result.base is tensors[0].base and result.dtype == arrays[0].dtype:
        return arrays[0].view_by(step, keeps_order=False)  # as in `np.einsum("ii->i", x)[:] = 0`
    return TracedArray.result(result, is_ordered=False)


@implements(np.cross, np.linalg.cross, arrays=2)
def cross(a: Traceable, b: Traceable, *, axis: int = -1) -> Any:
    return TracedArray.of(linalg.cross(*_alike(a, b), axis=axis))


@implements(np.trace)
def trace(a: Traceable, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.linalg.multi_dot, arrays=0)
def multi_dot(arrays: Any) -> Any:
    if len(arrays := list(map(traced, arrays))) > 25:  # there are no more letters
        return functools.reduce(operator.matmul, arrays)
    terms = [chr(ord("a") + n) + chr(ord("b") + n) for n in range(len(arrays))]
    terms[0], terms[-1] = terms[0][-arrays[0].ndim :], terms[-1][: arrays[-1].ndim]
    return einsum(",".join(terms), *arrays)


implements(np.vdot, arrays=2)(lambda a, b: np.vecdot(a.ravel(), b.ravel()))
implements(np.inner, arrays=2)(lambda a, b: tensordot(a, b, (-1, -1))[()] if a.ndim and b.ndim else a * b)
implements(np.outer, np.linalg.outer, arrays=2)(lambda a, b: a.reshape(-1, 1) * b.ravel())
implements(np.linalg.matmul, arrays=2)(lambda x1, x2: x1 @ x2)
implements(np.linalg.vecdot, arrays=2)(
    lambda x1, x2, *, axis=-1: np.vecdot(np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1))
)
implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


def _floats(*arrays: Traceable) -> list[Tensor]:
    return _alike(*(x if x.dtype.kind in "fcV" else x.astype(float) for x in arrays))


def _of_floats(function: Callable[..., Tensor], *arrays: Traceable, **options: Any) -> Any:
    return TracedArray.result(function(*_floats(*arrays), **{name: pinned(x) for name, x in options.items()}))


def _named(like: Any, results: Any) -> Any:
    """Several results in the kind of tuple that one of NumPy's functions gives."""
    return type(like(np.eye(1)))(*map(TracedArray.result, results))


@implements(np.linalg.norm)
def norm(x: Traceable, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(x, axis)
    if len(axes) == 1 or ord is None:
        return _of_floats(linalg.vector_norm, x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"norm: a norm is of one or two axes, not {len(axes)}")
    result = _of_floats(linalg.matrix_norm, np.moveaxis(x, axes, (-2, -1)), ord=ord)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.svd)
def svd(a: Traceable, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return _of_floats(linalg.svdvals, a)
    return _named(np.linalg.svd, linalg.svd(*_floats(a), full_matrices=full_matrices))


@implements(np.linalg.qr)
def qr(a: Traceable, mode: str = "reduced") -> Any:
    results = _named(np.linalg.qr, linalg.qr(*_floats(a), mode="reduced" if mode == "r" else mode))
    return results.R if mode == "r" else results


def _lower(a: Traceable, triangle: str) -> Any:
    return a.mT.conj() if triangle.upper() == "U" else a


@implements(np.linalg.pinv, gives="unordered")
def pinv(a: Traceable, rcond: Any = 1e-15) -> Any:
    return _of_floats(linalg.pinv, a, rtol=rcond)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Traceable, tol: Any = None, *, rtol: Any = None) -> Any:
    if tol is None:
        return _of_floats(linalg.matrix_rank, np.atleast_2d(A), rtol=rtol)
    return (svd(np.atleast_2d(A), compute_uv=False) > traced(tol)[..., None]).sum(-1)


@implements(np.linalg.matrix_power, gives="own")
def matrix_power(a: Traceable, n: int) -> Any:
    n = operator.index(n)
    return a if n == 1 else TracedArray.of(linalg.matrix_power(_floats(a)[0] if n < 0 else tensor_of(a), n))


implements(np.linalg.solve, arrays=2)(lambda a, b: _of_floats(linalg.solve, a, b))
implements(np.linalg.inv)(lambda a: _of_floats(linalg.inv, a))
implements(np.linalg.det)(lambda a: _of_floats(linalg.det, a))
implements(np.linalg.svdvals)(lambda x: _of_floats(linalg.svdvals, x))
implements(np.linalg.cholesky)(lambda a, *, upper=False: _of_floats(linalg.cholesky, a, upper=upper))
implements(np.linalg.slogdet)(lambda a: _named(np.linalg.slogdet, linalg.slogdet(*_floats(a))))
implements(np.linalg.eigh)(lambda a, UPLO="L": _named(np.linalg.eigh, linalg.eigh(*_floats(_lower(a, UPLO)))))
implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _of_floats(linalg.eigvalsh, _lower(a, UPLO)))
implements(np.linalg.vector_norm)(lambda x, **options: _of_floats(linalg.vector_norm, x, **options))
implements(np.linalg.matrix_norm)(lambda x, **options: _of_floats(linalg.matrix_norm, x, **options))


@implements(np.linalg.lstsq, arrays=2, gives="unordered")
def lstsq(a: Traceable, b: Traceable, rcond: Any = None) -> Any:
    """There are residuals only if the matrix is tall and of full rank, so their number depends on data."""
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise ShapeError(f"lstsq: expected a matrix, and a vector or a matrix, not shapes {a.shape} and {b.shape}")
    a, b = map(TracedArray.of, _floats(a, b))
    epsilon = np.finfo(float).eps  # NumPy solves in double precision
    rcond = epsilon * max(a.shape) if rcond is None else epsilon / 2 if rcond < 0 else float(rcond)
    left, values, right = svd(a.astype(np.result_type(a, np.float64)), full_matrices=False)
    counts = values > rcond * values[:1]
    solution = (right.conj().T * np.where(counts, 1 / values, 0)) @ (left.conj().T @ b)
    residuals, real = np.atleast_1d((abs(b - a @ solution) ** 2).sum(0)), a.real.dtype
    are_kept = np.broadcast_to(counts.all() & (a.shape[0] > a.shape[1]), residuals.shape)
    return solution.astype(a.dtype), residuals[are_kept].astype(real), counts.sum(dtype="int32"), values.astype(real)


@implements(np.vander, gives="unordered")
def vander(x: Traceable, N: Any = None, increasing: bool = False) -> Any:
    x, count = x.astype(np.result_type(x, np.intp)), len(x) if N is None else operator.index(N)
    powers = list(itertools.accumulate([np.ones_like(x), *[x] * (count - 1)], operator.mul))
    return np.stack(powers if increasing else powers[::-1], 1)[:, :count]


@implements(np.polyfit, arrays=2, gives="unordered")
def polyfit(x: Traceable, y: Traceable, deg: int) -> Any:
    powers = vander(x + 0.0, deg + 1)
    scale = np.sqrt((powers * powers).sum(0))
    return (lstsq(powers / scale, y + 0.0, len(x) * np.finfo((x + 0.0).dtype).eps)[0].T / scale).T
