"""The gradients of the ops that LAPACK computes. Each function has the name of its op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ggjit.errors import GraphError
from ggjit.graph.dims import same
from ggjit.graph.op import OPS, ops
from ggjit.graph.ops.complexes import conj, imag, real
from ggjit.graph.ops.creation import diagonal_distances, zeros_like
from ggjit.graph.ops.logic import where
from ggjit.graph.tensor import Tensor

Gradients: TypeAlias = Sequence[Tensor | None]


def _conjugates(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_conjugates, value))
    return conj(value) if value is not None and value.dtype.kind == "complex" else value


def _with_adjoints(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a formula in conjugate transposes, as textbooks write it. A complex gradient here is its conjugate."""
    return lambda g, *operands, **attrs: _conjugates(rule(_conjugates(g), *operands, **attrs))


def _adjoint(x: Tensor) -> Tensor:
    adjoint: Tensor = _conjugates(x.mT)
    return adjoint


def _filled(g: Gradients, y: Sequence[Tensor]) -> list[Tensor]:
    return [zeros_like(result) if each is None else each for each, result in zip(g, y, strict=True)]


def _by_triangle(x: Tensor, below: float, diagonal: float) -> Tensor:
    """Scales the parts of square matrices, and puts zeros above the diagonal."""
    distances = diagonal_distances(x.shape[-1], x.shape[-1], 0)
    return where(distances < 0, x * below, where(distances == 0, x * diagonal, 0))


def _with_diagonal(x: Tensor, diagonal: Tensor | float) -> Tensor:
    return where(diagonal_distances(x.shape[-1], x.shape[-1], 0) == 0, diagonal, x)


def _of_lower_triangle(x: Tensor) -> Tensor:
    """The gradient of an op that reads a Hermitian matrix from its lower triangle, from that of the whole matrix."""
    return _by_triangle(x + _adjoint(x), 1, 0.5)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """Divides element (i, j) by `values[j] - values[i]`, off the diagonal."""
    return x / _with_diagonal(values[..., None, :] - values[..., None], 1)


@_with_adjoints
def inv(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return -(_adjoint(y) @ g @ _adjoint(y))


def det(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return (g * y)[..., None, None] * ops.inv(x).mT


def slogdet(g: Gradients, y: Sequence[Tensor], x: Tensor) -> Tensor:
    of_sign, of_logarithm = _filled(g, y)
    total = of_logarithm + 1j * imag(of_sign * y[0]) if x.dtype.kind == "complex" else of_logarithm
    return total[..., None, None] * ops.inv(x).mT


def solve(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    of_b = ops.solve(a.mT, g)
    return -(of_b @ y.mT), of_b


@_with_adjoints
def cholesky(g: Tensor, y: Tensor, x: Tensor, upper: bool) -> Tensor:
    g, factor = (_adjoint(g), y) if upper else (g, _adjoint(y))
    half = ops.solve(factor, _by_triangle(factor @ g, 1, 0.5))
    result = _of_lower_triangle(ops.solve(factor, _adjoint(half)))
    return _adjoint(result) if upper else result


def _tall_qr(of_q: Tensor, of_r: Tensor, q: Tensor, r: Tensor) -> Tensor:
    inner = _by_triangle(r @ _adjoint(of_r) - _adjoint(of_q) @ q, 1, 0.5)
    return _adjoint(ops.solve(r, _adjoint(of_q + q @ (inner + _adjoint(inner)))))


@_with_adjoints
def qr(g: Gradients, y: Sequence[Tensor], x: Tensor, mode: str) -> Tensor:
    (of_q, of_r), (q, r), (rows, columns) = _filled(g, y), y, x.shape[-2:]
    if same(r.shape[-2], columns):
        return _tall_qr(of_q, of_r, q, r)
    if rows > columns:
        raise GraphError(f"qr: the complete Q of shape {x.shape} has arbitrary columns, so it has no gradient")
    of_rest = of_r[..., rows:]
    of_q = of_q + x[..., rows:] @ _adjoint(of_rest)
    return ops.concat([_tall_qr(of_q, of_r[..., :rows], q, r[..., :rows]), q @ of_rest], -1)


@_with_adjoints
def eigh(g: Gradients, y: Sequence[Tensor], x: Tensor) -> Tensor:
    (of_values, of_vectors), (values, vectors) = _filled(g, y), y
    if g[1] is None:  # which holds even where eigenvalues are equal
        return _of_lower_triangle(vectors * of_values[..., None, :] @ _adjoint(vectors))
    inner = _with_diagonal(_over_gaps(_adjoint(vectors) @ of_vectors, values), of_values[..., None])
    return _of_lower_triangle(vectors @ inner @ _adjoint(vectors))


def eigvalsh(g: Tensor, y: Tensor, x: Tensor) -> Any:
    return eigh((g, None), OPS["eigh"].build(x), x)


@_with_adjoints
def eig(g: Gradients, y: Sequence[Tensor], x: Tensor) -> Tensor:
    (of_values, of_vectors), (values, vectors) = _filled(g, y), y
    adjoint = _adjoint(vectors)
    if g[1] is None:
        return ops.solve(adjoint, of_values[..., None] * adjoint)
    inner = adjoint @ of_vectors
    inner = inner - adjoint @ vectors * real(ops.diagonal(inner))[..., None, :]  # the vectors keep a length of 1
    return ops.solve(adjoint, _with_diagonal(_over_gaps(inner, conj(values)), of_values[..., None]) @ adjoint)


def eigvals(g: Tensor, y: Tensor, x: Tensor) -> Any:
    """`eig` may give the same values in another order."""
    values, vectors = OPS["eig"].build(x)
    is_nearest = ops.argmin(abs(values[..., None] - y[..., None, :]), -1, keepdims=True) == ops.arange(y.shape[-1])
    return eig((ops.sum(where(is_nearest, g[..., None, :], 0), -1), None), (values, vectors), x)


@_with_adjoints
def svd(g: Gradients, y: Sequence[Tensor], x: Tensor, full_matrices: bool) -> Tensor:
    (of_u, of_s, of_vh), (u, s, vh) = _filled(g, y), y
    columns, rows = s[..., None, :], s[..., None]
    if g[0] is None and g[2] is None:
        return u[..., : s.shape[-1]] * of_s[..., None, :] @ vh[..., : s.shape[-1], :]
    if full_matrices and not same(*x.shape[-2:]):
        raise GraphError(f"svd: the full matrices of shape {x.shape} have no gradient; pass full_matrices=False")
    left, right = _adjoint(u) @ of_u, vh @ _adjoint(of_vh)
    inner = _over_gaps((left - _adjoint(left)) * columns + rows * (right - _adjoint(right)), s * s)
    phases = (left - _adjoint(left)) / (2 * rows) if x.dtype.kind == "complex" else 0
    result = u @ _with_diagonal(inner, of_s[..., None] + phases) @ vh
    if not same(u.shape[-2], s.shape[-1]):
        result = result + (of_u - u @ left) / columns @ vh
    if not same(vh.shape[-1], s.shape[-1]):
        result = result + u @ ((of_vh - _adjoint(right) @ vh) / rows)
    return result


def svdvals(g: Tensor, y: Tensor, x: Tensor) -> Any:
    return svd((None, g, None), OPS["svd"].build(x, full_matrices=False), x, full_matrices=False)
