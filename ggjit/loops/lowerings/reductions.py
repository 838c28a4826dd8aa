"""Reductions, running sums and products, and matrix products seen as sums."""

from __future__ import annotations

from functools import partial

from ggjit.graph.dims import product, upper
from ggjit.graph.dtypes import BOOL, COMPLEX128, FLOAT64, INT32, INT64, UINT64
from ggjit.loops.complexes import Parts
from ggjit.loops.expressions import Apply, Expression, constant, from_parts
from ggjit.loops.ir import Indices, Reduce, Scan, fresh_axes, most_turns, ravel
from ggjit.loops.lowering import Element, Operand, checked, lowering

_MOST_NARROW_TERMS = 4096  # generators sum these in blocks, or in many lanes


def widened(value: Expression) -> Expression:
    """A term of a sum. In float64, a sum of any length keeps float32's precision."""
    return value.to({"float": FLOAT64, "complex": COMPLEX128}.get(value.dtype.kind, INT64))


def _terms(out: Element, x: Operand, axis: tuple[int, ...], keepdims: bool) -> tuple[Indices, Expression]:
    """The axes that a reduction runs over, and the operand's element along them."""
    kept = [each for position, each in enumerate(out.index) if not (keepdims and position in axis)]
    axes = fresh_axes(tuple(x.shape[position] for position in axis), kept)
    for position, each in zip(axis, axes, strict=True):
        kept.insert(position, each)
    return axes, x(*kept)


def _total(op: str, out: Element, x: Operand, axis: tuple[int, ...], keepdims: bool) -> Expression:
    axes, term = _terms(out, x, axis, keepdims)
    return Reduce.of(op, axes, widened(term))


def _extreme(op: str, out: Element, x: Operand, axis: tuple[int, ...], keepdims: bool) -> Expression:
    axes, term = _terms(out, x, axis, keepdims)
    return Reduce.of(op, axes, term.to(BOOL).to(INT32) if out.dtype is BOOL else term)


def _position(op: str, out: Element, x: Operand, axis: tuple[int, ...], keepdims: bool) -> Expression:
    """The first position that holds the extreme. If there is a NaN, that is the extreme."""
    (axes, term), sizes = _terms(out, x, axis, keepdims), [x.shape[position] for position in axis]
    term = term.to(INT32) if term.dtype is BOOL else term
    is_extreme = term.equals(Reduce.of(op, axes, term))
    if term.dtype.kind == "float":
        is_extreme |= term.is_nan()
    dtype = INT32 if upper(product(sizes)) < 2**31 else INT64  # wider lanes take thrice as long
    return Reduce.of("minimum", axes, is_extreme.select(ravel(axes, sizes).to(dtype), dtype.limits[1]))


lowering("sum", family="reduce")(partial(_total, "add"))
lowering("prod", family="reduce")(partial(_total, "multiply"))
lowering("max", family="reduce")(partial(_extreme, "maximum"))
lowering("min", family="reduce")(partial(_extreme, "minimum"))
lowering("argmax", family="reduce")(partial(_position, "maximum"))
lowering("argmin", family="reduce")(partial(_position, "minimum"))


@lowering("any", family="reduce")
def any_(out: Element, x: Operand, axis: tuple[int, ...], keepdims: bool) -> Expression:
    return _extreme("or", out, x, axis, keepdims)


@lowering("all", family="reduce")
def all_(out: Element, x: Operand, axis: tuple[int, ...], keepdims: bool) -> Expression:
    axes, term = _terms(out, x, axis, keepdims)
    return Reduce.of("or", axes, (~term.to(BOOL)).to(INT32)).equals(0)


@lowering("mean", family="reduce")
def mean(out: Element, x: Operand, axis: tuple[int, ...], keepdims: bool) -> Expression:
    axes, term = _terms(out, x, axis, keepdims)
    total = Reduce.of("add", axes, term.to(FLOAT64) if term.dtype in (INT64, UINT64) else widened(term))
    count = constant(product(x.shape[position] for position in axis), FLOAT64)
    if total.dtype is COMPLEX128:
        return from_parts(*(part / count for part in Parts.of(total)))
    return total.to(FLOAT64) / count


def _running(op: str, out: Element, x: Operand, axis: int) -> Expression:
    return Scan.of(op, out.index[axis], widened(x(*out.index)))


lowering("cumsum")(partial(_running, "add"))
lowering("cumulative_prod")(partial(_running, "multiply"))


def _dot(inner: Expression, x: Expression, weight: Expression) -> Expression:
    """Integers wrap alike at any width, and a short sum of floats needs no more than its own."""
    term = x * weight.to(x.dtype)
    is_plain = term.dtype.kind == "int" or most_turns(inner.free) <= _MOST_NARROW_TERMS
    return Reduce.of("add", [inner], term if is_plain else widened(term))


@lowering("matmul", family="dot")
def matmul(out: Element, x: Operand, w: Operand) -> Expression:
    *batch, row, column = out.index
    (inner,) = fresh_axes(x.shape[-1:], out.index)
    return _dot(inner, x(*batch, row, inner), w(*batch, inner, column))


@lowering("linear", family="dot")
def linear(out: Element, x: Operand, w: Operand) -> Expression:
    *rows, column = out.index
    (inner,) = fresh_axes(x.shape[-1:], out.index)
    return _dot(inner, x(*rows, inner), w(column, inner))


@lowering("expert_linear", family="dot")
def expert_linear(out: Element, x: Operand, w: Operand, experts: Operand) -> Expression:
    (*rows, column), count = out.index, w.shape[0]
    (inner,), expert = fresh_axes(x.shape[-1:], out.index), checked("expert_linear", experts(*rows), -count, count)
    total = _dot(inner, x(*rows, inner), w((expert < 0).select(expert + count, expert), column, inner))
    return Apply(total.dtype, (total, expert), "after")  # the index is checked even if the sum is empty
