"""The ops that LAPACK computes: factorisations, inverses and determinants, for each matrix in a stack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import ArgumentError, LinAlgError, ShapeError, as_flag
from ggjit.graph.building import new_tensors
from ggjit.graph.custom import computed_as
from ggjit.graph.dims import Shape, Size, maximum, minimum, product
from ggjit.graph.dtypes import Array, DType, complex_dtype, floating, real_dtype
from ggjit.graph.node import TensorType
from ggjit.graph.op import BuildFunction, op
from ggjit.graph.operands import TensorLike, as_floats, unify
from ggjit.graph.ops import factorization_gradients as gradients
from ggjit.graph.ops.views import broadcast_to
from ggjit.graph.shapes import broadcast, require_same
from ggjit.graph.tensor import Tensor

FACTORIZATIONS: list[str] = []
"""The names of this module's ops. Each reads the last two axes of its inputs, which have the same leading axes."""


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _lapack(
    routine: Callable[..., Any], cost: int, gradient: Callable[..., Any]
) -> Callable[[BuildFunction], BuildFunction]:
    """Defines an op by NumPy's routine, which takes roughly `cost` n³ flops for an n × n matrix."""

    def flops(node: Tensor) -> Size:
        *batch, rows, columns = node.inputs[0].shape
        longest = maximum(rows, node.shape[-1]) if node.op == "solve" else maximum(rows, columns)
        return product((cost, *batch, longest, minimum(rows, columns), minimum(rows, columns)))

    def define(build: BuildFunction) -> BuildFunction:
        def evaluate(*arrays: Array, **attrs: Any) -> Any:
            try:
                return routine(*arrays, **attrs)
            except np.linalg.LinAlgError as error:
                raise LinAlgError(f"{build.__name__}: {error}") from None

        FACTORIZATIONS.append(build.__name__)
        return op(evaluate=evaluate, gradient=gradient, flops=flops, takes_complex=True)(build)

    return define


def matrices(op: str, x: Tensor, *, square: bool = False) -> Tensor:
    """Returns `x`, after checking that it is a matrix or a stack of them."""
    if x.ndim < 2:
        raise ShapeError(f"{op}: shape {x.shape}: a matrix has at least two axes")
    if square:
        require_same(op, f"shape {x.shape} is not square", "the sizes", *x.shape[-2:])
    return x


def _node(name: str, inputs: Sequence[Tensor], *results: tuple[Shape, DType], **attrs: Any) -> list[Tensor]:
    """Builds a node, given the shape and the dtype of each result for one matrix. LAPACK has no 16-bit floats."""
    batch = inputs[0].shape[:-2]
    types = [TensorType((*batch, *shape), computed_as(dtype)) for shape, dtype in results]
    wide = new_tensors(name, [x.astype(computed_as(x.dtype)) for x in inputs], types, **attrs)
    return [x.astype(dtype) for x, (_, dtype) in zip(wide, results, strict=True)]


def _square(op: str, x: TensorLike) -> Tensor:
    return matrices(op, as_floats(x), square=True)


@_lapack(np.linalg.cholesky, 1, gradients.cholesky)
def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ conj(L).mT == x`, from the lower triangle of a positive definite `x`.

    With `upper`, it reads the upper triangle and gives `conj(L).mT`.
    """
    a = _square("cholesky", x)
    return _node("cholesky", [a], (a.shape[-2:], a.dtype), upper=as_flag("cholesky", "upper", upper))[0]


@_lapack(np.linalg.det, 1, gradients.det)
def det(x: TensorLike, /) -> Tensor:
    """The determinant of each matrix."""
    a = _square("det", x)
    return _node("det", [a], ((), a.dtype))[0]


@_lapack(np.linalg.slogdet, 1, gradients.slogdet)
def slogdet(x: TensorLike, /) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, which cannot overflow."""
    a = _square("slogdet", x)
    return SlogdetResult(*_node("slogdet", [a], ((), a.dtype), ((), real_dtype(a.dtype))))


@_lapack(np.linalg.inv, 3, gradients.inv)
def inv(x: TensorLike, /) -> Tensor:
    """The inverse of each matrix."""
    a = _square("inv", x)
    return _node("inv", [a], (a.shape[-2:], a.dtype))[0]


@_lapack(np.linalg.solve, 2, gradients.solve)
def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The `y` with `x1 @ y == x2`. `x2` is one vector, or matrices whose leading axes broadcast with those of `x1`."""
    a, b = unify(x1, x2, rule=floating)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    a, b, operands = matrices("solve", a, square=True), matrices("solve", b), f"{a.shape} and {b.shape}"
    require_same("solve", operands, "the numbers of rows", a.shape[-2], b.shape[-2])
    batch = broadcast("solve", a.shape[:-2], b.shape[:-2], operands=operands)
    return _node("solve", [broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)], (b.shape[-2:], a.dtype))[0]


@_lapack(np.linalg.qr, 6, gradients.qr)
def qr(x: TensorLike, /, *, mode: str = "reduced") -> QRResult:
    """Q, with orthonormal columns, and the upper triangular R with `Q @ R == x`. `mode="complete"` makes Q square."""
    a = matrices("qr", as_floats(x))
    if not isinstance(mode, str) or mode not in ("reduced", "complete"):
        raise ArgumentError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    rows, columns = a.shape[-2:]
    inner = rows if mode == "complete" else minimum(rows, columns)
    return QRResult(*_node("qr", [a], ((rows, inner), a.dtype), ((inner, columns), a.dtype), mode=mode))


@_lapack(np.linalg.eigh, 20, gradients.eigh)
def eigh(x: TensorLike, /) -> EigResult:
    """The eigenvalues of a Hermitian matrix in rising order, and its eigenvectors as columns.

    It reads only the lower triangle.
    """
    a = _square("eigh", x)
    return EigResult(*_node("eigh", [a], (a.shape[-1:], real_dtype(a.dtype)), (a.shape[-2:], a.dtype)))


@_lapack(np.linalg.eigvalsh, 10, gradients.eigvalsh)
def eigvalsh(x: TensorLike, /) -> Tensor:
    """The eigenvalues of a Hermitian matrix in rising order. It reads only the lower triangle."""
    a = _square("eigvalsh", x)
    return _node("eigvalsh", [a], (a.shape[-1:], real_dtype(a.dtype)))[0]


@_lapack(np.linalg.eig, 100, gradients.eig)
def eig(x: TensorLike, /) -> EigResult:
    """The eigenvalues of any square matrix, and its eigenvectors as columns. Both are always complex."""
    a = _square("eig", x)
    dtype = complex_dtype(a.dtype)
    return EigResult(*_node("eig", [a], (a.shape[-1:], dtype), (a.shape[-2:], dtype)))


@_lapack(np.linalg.eigvals, 50, gradients.eigvals)
def eigvals(x: TensorLike, /) -> Tensor:
    """The eigenvalues of any square matrix, which are always complex."""
    a = _square("eigvals", x)
    return _node("eigvals", [a], (a.shape[-1:], complex_dtype(a.dtype)))[0]


def _finite(x: Array) -> Array:
    """LAPACK's SVD fails on a NaN, but on an infinity it can run for ever."""
    if not np.isfinite(x).all():
        raise np.linalg.LinAlgError("Matrix holds an infinity or a NaN")
    return x


@_lapack(lambda x, full_matrices: np.linalg.svd(_finite(x), full_matrices), 40, gradients.svd)
def svd(x: TensorLike, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular values S in falling order, with the left vectors as columns of U and the right ones as rows of Vh.

    U and Vh are square, unless `full_matrices` is false.
    """
    a, full = matrices("svd", as_floats(x)), as_flag("svd", "full_matrices", full_matrices)
    rows, columns = a.shape[-2:]
    count = minimum(rows, columns)
    left, right = (rows, rows if full else count), (columns if full else count, columns)
    types = (left, a.dtype), ((count,), real_dtype(a.dtype)), (right, a.dtype)
    return SVDResult(*_node("svd", [a], *types, full_matrices=full))


@_lapack(lambda x: np.linalg.svdvals(_finite(x)), 20, gradients.svdvals)
def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values of each matrix, in falling order."""
    a = matrices("svdvals", as_floats(x))
    return _node("svdvals", [a], ((minimum(*a.shape[-2:]),), real_dtype(a.dtype)))[0]
