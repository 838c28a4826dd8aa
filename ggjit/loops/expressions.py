"""Expressions for one element of a tensor, and the algebra that keeps their indices simple.

`==` and hashing are structural and take constant time, so a common subexpression is computed once. Python's other
operators build larger expressions, and a number takes the dtype of the expression that it meets.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeAlias

from ggjit.errors import DTypeError
from ggjit.graph import dims
from ggjit.graph.dims import Size, exact_quotient, key, lower, same, upper
from ggjit.graph.dtypes import BOOL, FLOAT32, DType, as_dtype, complex_dtype, real_dtype
from ggjit.graph.origins import is_called_by_the_user

INDEX = DType("index", "int", 8)
"""The dtype of positions and sizes. It has 64 bits on the CPU and 32 on a GPU."""

in_a_users_lowering = ContextVar("in_a_users_lowering", default=False)

Number: TypeAlias = "Expression | Size | float"
Terms: TypeAlias = "dict[Expression, Size]"
_Operator: TypeAlias = "Callable[[Expression, Number], Expression]"


def _operator(op: str) -> tuple[_Operator, _Operator]:
    return lambda self, other: apply(op, self, other), lambda self, other: apply(op, other, self)


class Expression:
    def __init__(self, dtype: DType, operands: Sequence[Expression], *detail: Any) -> None:
        self.dtype, self.operands = dtype, tuple(operands)
        self.detail = detail
        """The plain data that its kind adds."""
        text = f"{type(self).__name__} {dtype} {key(detail)} {[operand.digest for operand in operands]}"
        self.digest: str = hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
        """A hash of its structure, which is the same in every process."""
        self.free: frozenset[Axis] = self.find_free()
        """The axes that its value depends on."""

    def find_free(self) -> frozenset[Axis]:
        return frozenset().union(*(operand.free for operand in self.operands))

    def rebuilt(self, operands: Sequence[Expression]) -> Expression:
        """The same kind of expression on other operands."""
        return type(self)(self.dtype, operands, *self.detail)

    @property
    def eager(self) -> tuple[Expression, ...]:
        """The operands that are computed exactly once whenever this expression is."""
        return self.operands

    @cached_property
    def span(self) -> tuple[Size, Size] | None:
        """For an index: the least and the greatest value that it can have, if they are known."""
        return None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expression) and self.digest == other.digest:
            return True
        if in_a_users_lowering.get() and is_called_by_the_user():
            raise TypeError("an expression has no value for == or != to compare; use `equals`")
        return False

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.digest}>"

    def __bool__(self) -> bool:
        raise TypeError("an expression has no value while a loop is built; use `select` or `branch`")

    __add__: _Operator
    __sub__: _Operator
    __mul__: _Operator
    __and__: _Operator
    __or__: _Operator
    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")

    def __lshift__(self, count: int | Expression) -> Expression:
        return self._shifted("shift_left", count)

    def __rshift__(self, count: int | Expression) -> Expression:
        return self._shifted("shift_right", count)

    def _shifted(self, op: str, count: int | Expression) -> Expression:
        return Apply(self.dtype, [self], op, count) if isinstance(count, int) else apply(op, self, count)

    def __neg__(self) -> Expression:
        return apply("negative", self) if self.dtype.kind in ("float", "complex") else 0 - self

    def __abs__(self) -> Expression:
        return apply("abs", self)

    def __invert__(self) -> Expression:
        return apply("not", self)

    def equals(self, other: Number) -> Expression:
        return apply("equal", self, other)

    def is_nan(self) -> Expression:
        return apply("is_nan", self)

    def like(self, number: Size | float) -> Expression:
        return constant(number, self.dtype)

    def fma(self, factor: Number, addend: Number) -> Expression:
        return apply("fma", self, factor, addend)

    def at_least(self, bound: Number) -> Expression:
        """The larger of two values. It is quicker than `maximum`, but a NaN may be lost."""
        return apply("at_least", self, bound)

    def at_most(self, bound: Number) -> Expression:
        return apply("at_most", self, bound)

    def select(self, if_true: Number, if_false: Number) -> Expression:
        """Computes both values, and picks one by this condition."""
        a, b = alike(if_true, if_false)
        return (a if self.value else b) if isinstance(self, Const) else Apply(a.dtype, (self, a, b), "select")

    def branch(self, if_true: Number, if_false: Number) -> Expression:
        """Computes only the value that this condition picks, so the other may read out of bounds."""
        a, b = alike(if_true, if_false)
        return (a if self.value else b) if isinstance(self, Const) else Branch(a.dtype, (self, a, b))

    def to(self, dtype: DType | str) -> Expression:
        """Converts to another dtype. A float must fit in the integer that it becomes."""
        dtype = as_dtype(dtype)
        return self if dtype is self.dtype else Apply(dtype, [self], "convert")

    def bitcast(self, dtype: DType) -> Expression:
        return Apply(dtype, [self], "bitcast")


class Const(Expression):
    @property
    def value(self) -> Any:
        return self.detail[0]


class Axis(Expression):
    """A loop's variable, which runs from 0 up to its size. Axes of one size are told apart by their numbers."""

    @classmethod
    def of(cls, size: Size, number: int = 0) -> Axis:
        return cls(INDEX, (), size, number)

    def find_free(self) -> frozenset[Axis]:
        return frozenset([self])

    @property
    def size(self) -> Size:
        size: Size = self.detail[0]
        return size

    @cached_property
    def span(self) -> tuple[Size, Size]:
        return 0, self.size - 1


class Affine(Expression):
    """An index that is a constant plus multiples of other indices. The constant and the factors are sizes."""

    def rebuilt(self, operands: Sequence[Expression]) -> Expression:
        return combination(zip(operands, self.detail[1:], strict=True), self.detail[0])

    @cached_property
    def span(self) -> tuple[Size, Size] | None:
        low = high = self.detail[0]
        for operand, factor in zip(self.operands, self.detail[1:], strict=True):
            if operand.span is None or lower(factor) < 0 < upper(factor):
                return None
            first, last = operand.span if lower(factor) >= 0 else operand.span[::-1]
            low, high = low + first * factor, high + last * factor
        return low, high


class Apply(Expression):
    """An op on the values of its operands. `verify` lists the ops."""

    @property
    def op(self) -> str:
        return str(self.detail[0])

    def rebuilt(self, operands: Sequence[Expression]) -> Expression:
        if self.op == "select":
            return operands[0].select(*operands[1:])
        return apply(self.op, *operands) if self.op in ("floor_divide", "less", "and") else super().rebuilt(operands)

    @cached_property
    def span(self) -> tuple[Size, Size] | None:
        if self.dtype is not INDEX or self.op != "floor_divide" or (inner := self.operands[0].span) is None:
            return None
        divisor = terms(self.operands[1])[1]
        if lower(divisor) > 0:
            return inner[0] // divisor, inner[1] // divisor
        count = exact_quotient(inner[1] + 1, divisor)
        return None if lower(inner[0]) < 0 else (0, inner[1] if count is None else count - 1)


class Branch(Expression):
    """`operands[1]` if `operands[0]` holds, and otherwise `operands[2]`. The other one is not computed."""

    def rebuilt(self, operands: Sequence[Expression]) -> Expression:
        return operands[0].branch(*operands[1:])

    @property
    def eager(self) -> tuple[Expression, ...]:
        return self.operands[:1]


def from_parts(real: Expression, imag: Expression) -> Expression:
    return Apply(complex_dtype(real.dtype), (real, imag), "complex")


def constant(number: Any, dtype: DType = INDEX) -> Expression:
    """A number or a size."""
    if dtype is INDEX or isinstance(number, dims.Expr):
        return Affine(INDEX, (), number).to(dtype)
    if dtype.kind == "complex":
        return from_parts(*(constant(part, real_dtype(dtype)) for part in (number.real, number.imag)))
    return Const(dtype, (), {"bool": bool, "int": int}.get(dtype.kind, float)(number))


def alike(*operands: Number) -> list[Expression]:
    """The operands as expressions of one dtype. Numbers on their own are indices, or float32."""
    default = FLOAT32 if any(isinstance(operand, float) for operand in operands) else INDEX
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Expression)), default)
    for operand in operands:
        is_fraction = isinstance(operand, float) and dtype.kind == "int" and (dtype is INDEX or operand % 1)
        if is_fraction or (isinstance(operand, Expression) and operand.dtype is not dtype):
            raise DTypeError(f"{getattr(operand, 'dtype', operand)} meets {dtype}; convert one of them with `to`")
    return [operand if isinstance(operand, Expression) else constant(operand, dtype) for operand in operands]


def apply(op: str, *operands: Number) -> Expression:
    values = alike(*operands)
    if values[0].dtype is INDEX and op in _ON_INDICES:
        return _ON_INDICES[op](*values)
    for known, other in (values, values[::-1]) if op == "and" and values[0].dtype is BOOL else ():
        if isinstance(known, Const):
            return other if known.value else known
    dtype = real_dtype(values[0].dtype) if op == "abs" else values[0].dtype
    return Apply(BOOL if op in ("less", "less_equal", "equal", "is_nan") else dtype, values, op)


def terms(index: Expression) -> tuple[Terms, Size]:
    """An index as the factors of some others, which are not sums, and a constant."""
    if isinstance(index, Affine):
        return dict(zip(index.operands, index.detail[1:], strict=True)), index.detail[0]
    return {index: 1}, 0


def combination(multiples: Iterable[tuple[Expression, Size]], offset: Size = 0) -> Expression:
    """The sum of some indices, each times a size, and a constant."""
    factors: Terms = {}
    for index, times in multiples:
        parts, shift = terms(index)
        offset = offset + shift * times
        for part, factor in parts.items():
            factors[part] = factors.get(part, 0) + factor * times
    kept = sorted((part for part in factors if not same(factors[part], 0)), key=lambda part: part.digest)
    if len(kept) == 1 and same((factors[kept[0]], offset), (1, 0)):
        return kept[0]
    return Affine(INDEX, kept, offset, *(factors[part] for part in kept))


def _product(a: Expression, b: Expression) -> Expression:
    index, times = (a, b) if isinstance(b, Affine) and not b.operands else (b, a)
    return combination([(index, _as_size(times))])


def _as_size(index: Expression) -> Size:
    factors, size = terms(index)
    if factors:
        raise DTypeError("an index is multiplied or divided only by a size; convert it to int32 with `to`")
    return size


def _is_within(index: Expression, size: Size) -> bool:
    return index.span is not None and lower(index.span[0]) >= 0 and upper(index.span[1] - size) < 0


def _split(index: Expression, divisor: Size) -> tuple[Expression, Expression]:
    """q and r such that `index` is q · divisor + r, where r holds the terms that the divisor does not divide."""
    parts, offset = terms(index)
    quotients = {part: exact_quotient(factor, divisor) for part, factor in parts.items()}
    shift = offset // divisor if isinstance(offset, int) and isinstance(divisor, int) else 0
    whole = combination(((part, each) for part, each in quotients.items() if each is not None), shift)
    return whole, index - whole * divisor


def _quotient(index: Expression, by: Expression) -> Expression:
    """`index // by`, for a size that is positive wherever the result is used."""
    divisor = _as_size(by)
    if upper(divisor) <= 0:
        return constant(0)
    whole, rest = _split(index, divisor)
    if _is_within(rest, divisor):
        return whole
    if isinstance(rest, Apply) and rest.op == "floor_divide":
        return whole + rest.operands[0] // (rest.operands[1] * divisor)
    for factor in terms(rest)[0].values():  # (8 * i + j) // 24 is i // 3, if j is below 8
        if upper(factor) > 1 and lower(factor) >= 0 and (times := exact_quotient(divisor, factor)) is not None:
            coarse, fine = _split(rest, factor)
            if _is_within(fine, factor):
                return whole + coarse // times
    return whole + Apply(INDEX, (rest, by), "floor_divide")


def _less(a: Expression, b: Expression) -> Expression:
    span = (b - a).span
    if span is not None and (lower(span[0]) > 0 or upper(span[1]) <= 0):
        return constant(lower(span[0]) > 0, BOOL)
    return Apply(BOOL, (a, b), "less")


_ON_INDICES: dict[str, Callable[[Expression, Expression], Expression]] = {
    "add": lambda a, b: combination([(a, 1), (b, 1)]),
    "subtract": lambda a, b: combination([(a, 1), (b, -1)]),
    "multiply": _product,
    "floor_divide": _quotient,
    "remainder": lambda a, b: a - a // b * b,  # so that the index of a reshaped element cancels to its offset
    "less": _less,
    "less_equal": lambda a, b: _less(a - 1, b),
}
