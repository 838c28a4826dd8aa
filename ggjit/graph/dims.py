"""Sizes that change between calls: bounded `Dim`s and integer expressions in them.

An expression is kept as a polynomial in normal form, so that equal sizes are usually spelled alike.
Its variables are `Dim`s and the two operations that do not expand: `a // b` and `max(a, 0)`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ggjit.errors import ShapeError

Size: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Size, ...]"
Sizes: TypeAlias = Mapping[str, int]

_ENUMERATION_LIMIT = 1 << 18  # bounds are exact when the Dims have no more combinations than this


@dataclass(frozen=True, order=True)
class _Variable:
    key: str
    text: str = field(compare=False)
    low: int = field(compare=False)
    high: int = field(compare=False)
    operands: tuple[Size, ...] = field(compare=False, default=())  # none: a Dim; one: max(a, 0); two: a // b


_Terms: TypeAlias = dict[tuple[_Variable, ...], int]


def _arithmetic(op: str, function: Callable[[Size, Size], Size] | None = None) -> tuple[Any, Any]:
    """An operator and its reflection. What is not a size, such as `T / 2` or `T * 0.5`, is a scalar tensor."""

    def apply(a: Any, b: Any) -> Any:
        if function and is_size(a) and is_size(b):
            return function(as_size(a), as_size(b))
        from ggjit.graph.op import OPS

        numeric = all(isinstance(x, Expr | int | float | np.number | np.ndarray) for x in (a, b))
        return OPS[op].build(a, b) if numeric else NotImplemented

    return apply, lambda self, other: apply(other, self)


def _comparison(symbol: str, holds: Callable[[int, int], bool]) -> Any:
    def compare(self: Expr, other: object) -> bool:
        if not is_size(other):
            return NotImplemented  # type: ignore[no-any-return]
        low, high = bounds(self - other)
        verdicts = {holds(difference, 0) for difference in (low, high, min(max(0, low), high))}
        if len(verdicts) > 1:
            ranges = ", ".join(f"{dim.min} <= {dim} <= {dim.max}" for dim in dims_in((self, other)))
            raise ShapeError(f"{self} {symbol} {other} cannot be decided from the bounds {ranges}")
        return verdicts.pop()

    return compare


def _terms(size: Size) -> _Terms:
    return size._polynomial if isinstance(size, Expr) else {(): size} if size else {}


def _normal(terms: _Terms) -> Size:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if set(terms) <= {()}:
        return terms.get((), 0)
    if len(terms) == 1:
        [((variable, *others), factor)] = terms.items()
        if factor == 1 and not others and not variable.operands:
            return Dim(variable.text, max=variable.high, min=variable.low)
    return Expr(dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0]))))


def _add(a: Size, b: Size) -> Size:
    if isinstance(b, int) and b == 0:
        return a
    total = Counter(_terms(a))
    total.update(_terms(b))
    return _normal(total)


def _multiply(a: Size, b: Size) -> Size:
    if isinstance(a, int) and a == 1:
        return b
    if isinstance(b, int) and b == 1:
        return a
    product: Counter[tuple[_Variable, ...]] = Counter()
    for left, left_factor in _terms(a).items():
        for right, right_factor in _terms(b).items():
            product[tuple(sorted(left + right))] += left_factor * right_factor
    return _normal(product)


def _floor_divide(a: Size, b: Size) -> Size:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if lower(b) <= 0:
        raise ShapeError(f"({a}) // ({b}): the divisor must be positive at every size")
    constant, rest = split_constant(a)
    if isinstance(b, int) and 0 <= constant < b and (inner := _clamped(rest)) is not None:
        return positive_part((inner + constant) // b)
    whole: Size = 0
    if isinstance(b, int):  # (4 * T + 5) // 2 is 2 * T + 2
        whole = _normal({m: f // b for m, f in _terms(a).items() if f % b == 0 or not m})
        a -= whole * b
    corners = [x // y for x in bounds(a) for y in bounds(b)]
    text = f"({_grouped(a)} // {_grouped(b)})"
    return whole + _derived(f"({key(a)})//({key(b)})", text, min(corners), max(corners), a, b)


def _derived(name: str, text: str, low: int, high: int, *operands: Size) -> Size:
    return low if low == high else Expr({(_Variable(name, text, low, high, operands),): 1})


def _grouped(size: Size) -> str:
    return f"({size})" if len(_terms(size)) > 1 else str(size)


class Expr:
    """A size that depends on `Dim`s. A comparison that their bounds cannot decide raises."""

    __array_ufunc__ = None

    def __init__(self, terms: _Terms) -> None:
        self._polynomial = terms
        self._key = "+".join("*".join([str(f), *(v.key for v in m)]) for m, f in terms.items())

    __add__, __radd__ = _arithmetic("add", _add)
    __sub__, __rsub__ = _arithmetic("subtract", lambda a, b: _add(a, _multiply(b, -1)))
    __mul__, __rmul__ = _arithmetic("multiply", _multiply)
    __floordiv__, __rfloordiv__ = _arithmetic("floor_divide", _floor_divide)
    __mod__, __rmod__ = _arithmetic("remainder", lambda a, b: a - a // b * b)
    __truediv__, __rtruediv__ = _arithmetic("divide")
    __pow__, __rpow__ = _arithmetic("pow")
    __lt__ = _comparison("<", operator.lt)
    __le__ = _comparison("<=", operator.le)
    __gt__ = _comparison(">", operator.gt)
    __ge__ = _comparison(">=", operator.ge)
    __eq__ = _comparison("==", operator.eq)
    __ne__ = _comparison("!=", operator.ne)

    def at(self, sizes: Sizes) -> int:
        """Its value, given those of the Dims by name."""
        return int(evaluate(self, checked_sizes([self], sizes)))

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        raise ShapeError(f"{self} changes from call to call, so it has no one value as an int")

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        def term(monomial: tuple[_Variable, ...], factor: int) -> str:
            names = [variable.text for variable in monomial]
            return " * ".join(names if names and abs(factor) == 1 else [str(abs(factor)), *names])

        text = " ".join(f"{'-' if f < 0 else '+'} {term(m, f)}" for m, f in self._polynomial.items())
        return text[2:] if text[0] == "+" else "-" + text[2:]

    @cached_property
    def _bounds(self) -> tuple[int, int]:
        if bends := _bends(self):
            dim, points = bends
            corners = [evaluate(self, {dim.name: point}) for point in points]
            return min(corners), max(corners)
        low = high = 0
        for monomial, factor in self._polynomial.items():
            corners = [factor]
            for variable in monomial:
                corners = [c * end for c in corners for end in (variable.low, variable.high)]
            low, high = low + min(corners), high + max(corners)
        variables = [variable for monomial in self._polynomial for variable in monomial]
        increasing = all(f > 0 for m, f in self._polynomial.items() if m) and not any(v.operands for v in variables)
        dims = dims_in([self])
        combinations = math.prod(dim.max - dim.min + 1 for dim in dims)
        if len(variables) == 1 or increasing or combinations > _ENUMERATION_LIMIT or _is_vast(self, low, high):
            return low, high
        grids = np.ix_(*(np.arange(dim.min, dim.max + 1) for dim in dims))
        values = evaluate(self, {dim.name: grid for dim, grid in zip(dims, grids, strict=True)})
        return int(values.min()), int(values.max())


def _is_vast(size: Size, *ends: int) -> bool:
    """Whether evaluating a size with these bounds could overflow NumPy's integers."""
    operands = (operand for monomial in _terms(size) for variable in monomial for operand in variable.operands)
    return max(map(abs, ends)) >= 1 << 62 or any(_is_vast(operand, *bounds(operand)) for operand in operands)


class Dim(Expr):
    """A size that each call chooses, from `min` to `max`. Two Dims with one name are the same Dim."""

    def __init__(self, name: str, *, max: int, min: int = 0) -> None:
        if not isinstance(name, str) or not name:
            raise ShapeError(f"Dim: the name must be a non-empty string, not {name!r}")
        if not all(isinstance(end, int | np.integer) for end in (min, max)) or not 0 <= min <= max < 1 << 62:
            raise ShapeError(f"Dim {name!r}: min={min!r} and max={max!r} must be integers, 0 <= min <= max")
        self.name, self.min, self.max = name, int(min), int(max)
        super().__init__({(_Variable(f"{name!r}[{min},{max}]", name, self.min, self.max),): 1})


def is_size(value: object) -> bool:
    return isinstance(value, int | np.integer | Expr) and not isinstance(value, bool)


def as_size(value: Any) -> Size:
    return value if isinstance(value, Expr) else int(value)


def key(value: Any) -> Any:
    """A stand-in that is safe to compare and hash, for a size or nested tuples that hold sizes."""
    if isinstance(value, tuple):
        return tuple(map(key, value))
    return value._key if isinstance(value, Expr) else value


def same(a: Size | Shape, b: Size | Shape) -> bool:
    """Whether two sizes, or two shapes, are spelled alike. Unlike `==`, this always has an answer."""
    return bool(key(a) == key(b))


def bounds(size: Size) -> tuple[int, int]:
    return size._bounds if isinstance(size, Expr) else (size, size)


def lower(size: Size) -> int:
    return bounds(size)[0]


def upper(size: Size) -> int:
    return bounds(size)[1]


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def positive_part(size: Size) -> Size:
    """max(size, 0)"""
    low, high = bounds(size)
    if low >= 0 or high <= 0:
        return size if low >= 0 else 0
    if (inner := _clamped(size - (shift := split_constant(size)[0]))) is not None and shift < 0:
        return positive_part(inner + shift)
    if bends := _bends(size):
        return _flat_positive_part(size, *bends)
    if next(iter(_terms(size).values())) < 0:  # one spelling for both signs lets such terms cancel
        return _add(size, positive_part(-size))
    return _derived(f"max({key(size)})", f"max({size}, 0)", 0, high, size)


def _clamped(size: Size) -> Size | None:
    """The `a` of a size that is just max(a, 0)."""
    match list(_terms(size).items()):
        case [((_Variable(operands=(inner,)),), 1)]:
            return inner
    return None


def _bends(size: Size) -> tuple[Dim, set[int]] | None:
    """For a sum of one Dim T and terms max(T − k, 0): T, and the points between which the sum is straight."""
    dim, *other_dims = dims_in([size])
    inners = [_clamped(_normal({m: 1})) for m in _terms(size) if m and not same(_normal({m: 1}), dim)]
    knots = [None if inner is None else dim - inner for inner in inners]
    if other_dims or not knots or not all(isinstance(knot, int) for knot in knots):
        return None
    return dim, {dim.min, dim.max, *map(int, knots)}  # type: ignore[arg-type]


def _flat_positive_part(size: Size, dim: Dim, points: set[int]) -> Size:
    """max(size, 0) as another such sum. Nested, its spelling would double each time."""
    for a, b in itertools.pairwise(sorted(points)):
        at_a, at_b = (evaluate(size, {dim.name: point}) for point in (a, b))
        if at_a * at_b < 0:
            crossing = a + (b - a) * at_a // (at_a - at_b)
            points |= {crossing, crossing + 1}
    values = {point: max(evaluate(size, {dim.name: point}), 0) for point in sorted(points)}
    total, slope = values[dim.min], 0
    for a, b in itertools.pairwise(values):
        bend = (values[b] - values[a]) // (b - a) - slope
        total, slope = total + bend * positive_part(dim - a), slope + bend
    return as_size(total)


def maximum(a: Size, b: Size) -> Size:
    return _add(b, positive_part(a - b))


def minimum(a: Size, b: Size) -> Size:
    return _add(a, -positive_part(a - b))


def steps_over(span: Size, step: int) -> Size:
    """How many steps start within a span. A longer step than the span counts as that, which keeps the numbers small."""
    stride = min(abs(step), max(upper(span), 1))
    return (span + stride - 1) // stride


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """`dividend / divisor` by polynomial long division, or None if that leaves a remainder."""
    if same(divisor, 0):
        return None
    leading, leading_factor = next(iter(_terms(divisor).items()))
    quotient: Size = 0
    while not same(dividend, 0):
        monomial, factor = next(iter(_terms(dividend).items()))
        if factor % leading_factor or Counter(leading) - Counter(monomial):
            return None
        rest = tuple(sorted((Counter(monomial) - Counter(leading)).elements()))
        term = _normal({rest: factor // leading_factor})
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def split_constant(size: Size) -> tuple[int, Size]:
    """The part of a size that never changes, and the rest."""
    constant = _terms(size).get((), 0)
    return constant, size - constant


def dims_in(values: Iterable[object]) -> list[Dim]:
    """The Dims that some sizes, or nested tuples of them, depend on; by name."""
    found: dict[str, Dim] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, tuple):
            pending.extend(value)
        elif isinstance(value, Dim):
            known = found.setdefault(value.name, value)
            if known._key != value._key:
                raise ShapeError(
                    f"Dim {value.name!r} is declared twice, with bounds {known._bounds} and {value._bounds}"
                )
        elif isinstance(value, Expr):
            variables = {variable for monomial in value._polynomial for variable in monomial}
            pending.extend(v.operands or _normal({(v,): 1}) for v in variables)
    return sorted(found.values(), key=lambda dim: dim.name)


def evaluate(size: Size, sizes: Mapping[str, Any], positive: Any = lambda x: x * (x > 0)) -> Any:
    """The value of a size. `sizes` may hold ints, or anything else that has their arithmetic."""
    if not isinstance(size, Expr):
        return size
    total = 0
    for monomial, factor in size._polynomial.items():
        term = factor
        for variable in monomial:
            match [evaluate(operand, sizes, positive) for operand in variable.operands]:
                case [dividend, divisor]:
                    term = term * (dividend // divisor)
                case [operand]:
                    term = term * positive(operand)
                case _:
                    term = term * sizes[variable.text]
        total = total + term
    return total


def checked_sizes(needed: Iterable[object], sizes: Sizes | None) -> Sizes:
    """`sizes`, once it is known to hold a value within bounds for each Dim in `needed`."""
    sizes = sizes or {}
    for dim in dims_in(needed):
        if dim.name not in sizes:
            raise ShapeError(f"no size is given for Dim {dim.name!r}")
        if not dim.min <= sizes[dim.name] <= dim.max:
            raise ShapeError(f"Dim {dim.name!r} is {sizes[dim.name]}, outside its bounds {dim._bounds}")
    return sizes


def resolve(value: Any, sizes: Sizes) -> Any:
    """A shape or an attribute, with live values in place of its sizes."""
    if isinstance(value, tuple):
        return tuple(resolve(item, sizes) for item in value)
    return evaluate(value, sizes)
