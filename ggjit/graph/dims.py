"""Sizes that change between calls: bounded `Dim`s and integer expressions in them.

An expression is kept as a polynomial in normal form, so that equal sizes are usually spelled alike.
Its variables are `Dim`s and the two operations that do not expand: `a // b` and `max(a, 0)`.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from ggjit.caching import cached_property
from ggjit.errors import ShapeError
from ggjit.graph.samples import turning_points

if TYPE_CHECKING:
    from ggjit.graph.tensor import Tensor

Size: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Size, ...]"
Sizes: TypeAlias = Mapping[str, int]
Operation = TypeVar("Operation", bound=Callable[..., Any])

_MOST_REMEMBERED = 2048  # results of each operation
_MOST_SAMPLES = 1 << 18  # bounds are exact when no more combinations of the Dims' values than this decide them
_MOST_RELAXED = 8  # of the `//` and `max` in a size that has more combinations; each may double the work
_LONGEST_SPELLING = 200  # characters of a `//` or `max`; one that is nested in itself could double at each level


@dataclass(frozen=True, eq=False)
class Count:
    """Where a `DataDim` gets its value."""

    tensor: Tensor
    """An int64 scalar."""
    most: Size
    refusal: Callable[[int], Exception]
    """The error for a value that is negative, or above the bound."""
    serial: int = field(default_factory=itertools.count(1).__next__)
    """It is higher than that of every count that this one depends on."""


COUNTS: weakref.WeakValueDictionary[Hashable, Count] = weakref.WeakValueDictionary()
"""The counts that are in use, each by a description of how it is computed."""


@dataclass(frozen=True, order=True)
class _SizeVariable:
    key: str
    text: str = field(compare=False)
    low: int = field(compare=False)
    high: int = field(compare=False)
    operands: tuple[Size, ...] = field(compare=False, default=())  # none: a Dim; one: max(a, 0); two: a // b
    count: Count | None = field(compare=False, default=None)


_Terms: TypeAlias = dict[tuple[_SizeVariable, ...], int]


def _arithmetic(op: str, function: Callable[[Size, Size], Size] | None = None) -> tuple[Any, Any]:
    """An operator and its reflection. What is not a size, such as `T / 2` or `T * 0.5`, is a scalar tensor."""

    def apply(a: Any, b: Any) -> Any:
        # By `type`, as jit's traced arrays pass `isinstance` for NumPy's types, and must answer for themselves.
        if not (issubclass(type(a), _NUMERIC) and issubclass(type(b), _NUMERIC)):
            return NotImplemented
        if function and is_size(a) and is_size(b):
            return function(as_size(a), as_size(b))
        from ggjit.graph.op import OPS

        return OPS[op].build(a, b)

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


def _remembered(function: Operation) -> Operation:
    """A model's layers repeat the same algebra. With results kept, each size also works out its bounds only once."""
    results: dict[Any, Any] = {}

    @wraps(function)
    def recall(*sizes: Size) -> Any:
        if (result := results.get(keys := key(sizes))) is not None:
            return result
        result = function(*sizes)
        if not any(variable.count for size in sizes for variable in _variables_in(size)):  # those hold a graph
            if len(results) >= _MOST_REMEMBERED:
                results.clear()
            results[keys] = result
        return result

    return cast(Operation, recall)


def _terms(size: Size) -> _Terms:
    return size.polynomial if isinstance(size, Expr) else {(): size} if size else {}


def _normal(terms: _Terms) -> Size:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if set(terms) <= {()}:
        return terms.get((), 0)
    if len(terms) == 1:
        [((variable, *others), factor)] = terms.items()
        if factor == 1 and not others and not variable.operands:
            return (
                DataDim(variable.count) if variable.count else Dim(variable.text, max=variable.high, min=variable.low)
            )
    return Expr(dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0]))))


@_remembered
def _add(a: Size, b: Size) -> Size:
    if isinstance(b, int) and b == 0:
        return a
    total = Counter(_terms(a))
    total.update(_terms(b))
    return _normal(total)


@_remembered
def _multiply(a: Size, b: Size) -> Size:
    if isinstance(a, int) and a == 1:
        return b
    if isinstance(b, int) and b == 1:
        return a
    product: Counter[tuple[_SizeVariable, ...]] = Counter()
    for left, left_factor in _terms(a).items():
        for right, right_factor in _terms(b).items():
            product[tuple(sorted(left + right))] += left_factor * right_factor
    return _normal(product)


@_remembered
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
        constant, rest = split_constant(a - whole * b)
        common = math.gcd(b, *_terms(rest).values())  # (2 * T + 1) // 4 is T // 2
        rest, constant, b = _normal({m: f // common for m, f in _terms(rest).items()}), constant // common, b // common
        match list(_terms(rest).items()):
            case [((_SizeVariable(operands=(inner, int(divisor))),), 1)]:  # T // 2 // 2 is T // 4
                return whole + (inner + constant * divisor) // (divisor * b)
        a = rest + constant
    corners = [x // y for x in bounds(a) for y in bounds(b)]
    text = f"({_grouped(a)} // {_grouped(b)})"
    return whole + _derived(f"({key(a)})//({key(b)})", text, min(corners), max(corners), a, b)


def _derived(name: str, text: str, low: int, high: int, *operands: Size) -> Size:
    if len(name) > _LONGEST_SPELLING:
        name = f"({hashlib.sha256(name.encode()).hexdigest()})"
    if len(text) > _LONGEST_SPELLING:
        text = f"{text[: _LONGEST_SPELLING // 2]} … {text[-_LONGEST_SPELLING // 2 :]}"
    return low if low == high else Expr({(_SizeVariable(name, text, low, high, operands),): 1})


def _grouped(size: Size) -> str:
    return f"({size})" if len(_terms(size)) > 1 else str(size)


class Expr:
    """A size that depends on `Dim`s. A comparison that their bounds cannot decide raises."""

    __array_ufunc__ = None

    def __init__(self, terms: _Terms) -> None:
        self.polynomial = terms
        self.key = "+".join("*".join([str(f), *(v.key for v in m)]) for m, f in terms.items())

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
        """The value of the size, given the values of the Dims by name."""
        return int(evaluate(self, checked_sizes([self], sizes)))

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        raise ShapeError(f"{self} changes from call to call, so it has no one value as an int")

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        def term(monomial: tuple[_SizeVariable, ...], factor: int) -> str:
            names = [variable.text for variable in monomial]
            return " * ".join(names if names and abs(factor) == 1 else [str(abs(factor)), *names])

        text = " ".join(f"{'-' if f < 0 else '+'} {term(m, f)}" for m, f in self.polynomial.items())
        return text[2:] if text[0] == "+" else "-" + text[2:]

    @cached_property
    def variables(self) -> tuple[_SizeVariable, ...]:
        """Every variable within it, each after those within its own operands."""
        found: dict[_SizeVariable, None] = {}
        for variable in dict.fromkeys(itertools.chain(*self.polynomial)):
            for operand in variable.operands:
                found |= dict.fromkeys(_variables_in(operand))
            found[variable] = None
        return tuple(found)

    @cached_property
    def dims(self) -> tuple[Size, ...]:
        return tuple(_normal({(variable,): 1}) for variable in self.variables if not variable.operands)

    @cached_property
    def probes(self) -> tuple[int, ...]:
        """The size's values at a few points. Most sizes that are not equal differ at one of them."""
        dims = [variable for variable in self.variables if not variable.operands]
        inside = {v.text: v.low + zlib.crc32(v.key.encode()) % (v.high - v.low + 1) for v in dims}
        points = {v.text: v.low for v in dims}, {v.text: v.high for v in dims}, inside
        return tuple(evaluate(self, point) for point in points)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        low, high = _interval(self)
        factors = [variable for monomial in self.polynomial for variable in monomial]
        is_plain = not any(variable.operands for variable in factors)
        increasing = all(factor > 0 for monomial, factor in self.polynomial.items() if monomial)
        if len(factors) == 1 or (is_plain and (increasing or len(set(factors)) == len(factors))):
            return low, high
        if len(parts := _independent_parts(self)) > 1:
            return sum(map(lower, parts)), sum(map(upper, parts))
        tighter = _sampled_bounds(self) or _relaxed_bounds(self) or (low, high)
        return max(low, tighter[0]), min(high, tighter[1])


_NUMERIC = (Expr, int, float, np.number, np.ndarray)


def _variables_in(size: Size) -> tuple[_SizeVariable, ...]:
    return size.variables if isinstance(size, Expr) else ()


def _interval(size: Size) -> tuple[int, int]:
    """Bounds that hold even if each variable could take any of its values, whatever the others have."""
    low = high = 0
    for monomial, factor in _terms(size).items():
        corners = [factor]
        for variable in monomial:
            corners = [c * end for c in (min(corners), max(corners)) for end in (variable.low, variable.high)]
        low, high = low + min(corners), high + max(corners)
    return low, high


def _independent_parts(size: Expr) -> list[Size]:
    """Sizes that add up to this one, no two of which share a Dim."""
    groups: list[tuple[set[_SizeVariable], _Terms]] = []
    for monomial, factor in size.polynomial.items():
        variables, terms = set(_variables_in(_normal({monomial: 1}))), {monomial: factor}
        for group in [group for group in groups if group[0] & variables]:
            groups.remove(group)
            variables, terms = variables | group[0], terms | group[1]
        groups.append((variables, terms))
    return [_normal(terms) for _, terms in groups]


def _period(size: Expr, dim: Dim) -> int | None:
    """A number on whose residue classes a size is piecewise linear in a Dim, if there is one."""
    periods: dict[_SizeVariable, int] = {}  # of the variables that depend on the Dim

    def of(part: Size) -> int | None:
        rows = [[periods[v] for v in monomial if v in periods] for monomial in _terms(part)]
        return None if any(len(row) > 1 for row in rows) else math.lcm(*itertools.chain(*rows))

    for variable in size.variables:
        if not variable.operands and variable.text == dim.name:
            periods[variable] = 1
        elif any(v in periods for operand in variable.operands for v in _variables_in(operand)):
            inner, *divisor = variable.operands
            is_regular = isinstance(divisor[0], int) if divisor else len(dims_in([inner])) == 1
            if not is_regular or (period := of(inner)) is None:
                return None
            periods[variable] = period * math.prod(map(int, divisor))
    return of(size)


def _sampled_bounds(size: Expr) -> tuple[int, int] | None:
    """The exact bounds, if few enough combinations of the Dims' values can be extremes."""
    parts = [size, *(operand for variable in size.variables for operand in variable.operands)]
    largest = max(
        abs(end) for part in parts for term in _terms(part).items() for end in _interval(_normal(dict([term])))
    )
    dtype, most = (np.int64, _MOST_SAMPLES) if largest < 1 << 56 else (object, _MOST_SAMPLES >> 6)
    clamped = [variable.operands[0] for variable in size.variables if len(variable.operands) == 1]
    samples = {}
    for dim in dims_in([size]):
        count = dim.max - dim.min + 1
        period = min(_period(size, dim) or count, count)
        if period > most:
            return None
        inners = [x for x in clamped if period < count and key(tuple(dims_in([x]))) == (key(dim),)]
        functions = [partial(_along, inner, dim) for inner in inners]
        samples[dim.name] = turning_points(dim.min, dim.max, period, functions, dtype)
        most //= len(samples[dim.name])
    if not most:
        return None
    values = evaluate(size, dict(zip(samples, np.ix_(*samples.values()), strict=True)))
    return int(values.min()), int(values.max())


def _along(size: Size, dim: Dim, points: Any) -> Any:
    return evaluate(size, {dim.name: points})


def _relaxed_bounds(size: Expr) -> tuple[int, int] | None:
    """Bounds from those of sizes that have the operands of the outermost `//` or `max` in its place."""
    derived = [variable for variable in size.variables if variable.operands]
    if not 0 < len(derived) <= _MOST_RELAXED or any(monomial.count(derived[-1]) > 1 for monomial in size.polynomial):
        return None
    outer, terms = derived[-1], size.polynomial.items()
    weight = _normal({tuple(v for v in m if v != outer): f for m, f in terms if outer in m})
    rest = _normal({m: f for m, f in terms if outer not in m})
    if len(outer.operands) == 1:  # max(a, 0) is one of the two
        lows, highs = zip(bounds(rest), bounds(rest + weight * outer.operands[0]), strict=True)
        return (max if lower(weight) >= 0 else min)(lows), (min if upper(weight) <= 0 else max)(highs)
    dividend, divisor = outer.operands  # the quotient times the divisor is the dividend less a remainder
    scale = 1
    if (share := exact_quotient(weight, divisor)) is None:
        if not isinstance(divisor, int):
            return None
        share, scale = weight, divisor
    low, high = bounds(scale * rest + share * dividend)
    remainders = [0, *(end * (upper(divisor) - 1) for end in bounds(share))]
    return -((max(remainders) - low) // scale), (high - min(remainders)) // scale


class Dim(Expr):
    """A size that each call chooses, from `min` to `max`. Two Dims with one name are the same Dim."""

    def __init__(self, name: str, *, max: int, min: int = 0) -> None:
        if not isinstance(name, str) or not name:
            raise ShapeError(f"Dim: the name must be a non-empty string, not {name!r}")
        if not (is_integer(min) and is_integer(max)) or not 0 <= min <= max < 1 << 62:
            raise ShapeError(f"Dim {name!r}: min={min!r} and max={max!r} must be integers, 0 <= min <= max")
        self.name, self.min, self.max = name, int(min), int(max)
        super().__init__({(_SizeVariable(f"{name!r}[{min},{max}]", name, self.min, self.max),): 1})


class DataDim(Dim):
    """A size that the plan computes in each call, such as the number of elements that a mask selects."""

    def __init__(self, count: Count) -> None:
        self.name, self.min, self.max, self.count = f"count#{count.serial}", 0, upper(count.most), count
        Expr.__init__(self, {(_SizeVariable(self.name, self.name, self.min, self.max, count=count),): 1})


def is_size(value: object) -> bool:
    return isinstance(value, int | np.integer | Expr) and not isinstance(value, bool)


def is_integer(value: object) -> bool:
    return is_size(value) and not isinstance(value, Expr)


def as_size(value: Any) -> Size:
    return value if isinstance(value, Expr) else int(value)


def key(value: Any) -> Any:
    """A stand-in that is safe to compare and hash, for a size or nested tuples that hold sizes."""
    if isinstance(value, tuple):
        return tuple([item if type(item) is int else key(item) for item in value])
    return value.key if isinstance(value, Expr) else value


def same(a: Size | Shape, b: Size | Shape) -> bool:
    """Whether two sizes, or two shapes, are known to be equal in every call. Unlike `==`, this always has an answer."""
    if a is b or (type(a) is int and type(b) is int):
        return a is b or a == b
    if isinstance(a, tuple) or isinstance(b, tuple):
        return isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b) and all(map(same, a, b))
    if key(a) == key(b):
        return True
    if not any(variable.operands for size in (a, b) for variable in _variables_in(size)):
        return False  # a polynomial in Dims alone has one spelling
    left, right = (size.probes if isinstance(size, Expr) else (size,) * 3 for size in (a, b))
    return left == right and bounds(a - b) == (0, 0)


def simplest(size: Size, candidates: Iterable[Size]) -> Size:
    """The size, or an equal one with fewer operations, from among the candidates and its own operands."""
    parts = [operand for monomial in _terms(size) for variable in monomial for operand in variable.operands]
    return min(
        (size, *(each for each in (*candidates, *parts) if same(each, size))), key=lambda each: len(_variables_in(each))
    )


def bounds(size: Size) -> tuple[int, int]:
    return size.bounds if isinstance(size, Expr) else (size, size)


def lower(size: Size) -> int:
    return bounds(size)[0]


def upper(size: Size) -> int:
    return size if type(size) is int else bounds(size)[1]


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


@_remembered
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
        case [((_SizeVariable(operands=(inner,)),), 1)]:
            return inner
    return None


def _bends(size: Size) -> tuple[Dim, set[int]] | None:
    """If the size is a sum of one Dim T and terms max(T − k, 0), returns T and the points where its slope changes."""
    dim, *other_dims = dims_in([size])
    inners = [_clamped(_normal({m: 1})) for m in _terms(size) if m and key(_normal({m: 1})) != key(dim)]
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


@_remembered
def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """`dividend / divisor` by polynomial long division, or None if that leaves a remainder."""
    if same(divisor, 0):
        return None
    if same(dividend, divisor):
        return 1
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
    if type(size) is int:
        return size, 0
    constant = _terms(size).get((), 0)
    return constant, size - constant


def dims_in(values: Iterable[object]) -> list[Dim]:
    """The Dims that some sizes, or nested tuples of them, depend on; by name."""
    found: dict[str, Dim] = {}
    pending = list(values)
    while pending:
        if type(value := pending.pop()) is int:
            continue
        if isinstance(value, tuple):
            pending.extend(value)
        elif isinstance(value, Dim):
            known = found.setdefault(value.name, value)
            if known.key != value.key:
                raise ShapeError(f"Dim {value.name!r} is declared twice, with bounds {known.bounds} and {value.bounds}")
        elif isinstance(value, Expr):
            pending.extend(value.dims)
    return sorted(found.values(), key=lambda dim: dim.name)


def data_dims_in(values: Iterable[object]) -> list[DataDim]:
    """Those of `dims_in(values)` that a plan computes, each after those that it depends on."""
    found = [dim for dim in dims_in(values) if isinstance(dim, DataDim)] if COUNTS else []
    return sorted(found, key=lambda dim: dim.count.serial)


def counts_needed(inputs: Iterable[Tensor], types: Iterable[object], attrs: Mapping[str, Any]) -> tuple[Tensor, ...]:
    """The counts that must be computed before a node, and that its operands do not already wait for."""
    if not (own := data_dims_in([*types, *attrs.values()])):
        return ()
    inherited = {dim.name for dim in data_dims_in(x.shape for x in inputs)}
    return tuple(dim.count.tensor for dim in own if dim.name not in inherited)


def renamed(value: Any, new: Mapping[str, Dim]) -> Any:
    """A size, or nested tuples that hold sizes, with some of its Dims replaced by name."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(renamed(item, new) for item in value)
    return evaluate(value, {dim.name: new.get(dim.name, dim) for dim in dims_in([value])}, positive_part)


def evaluate(size: Size, sizes: Mapping[str, Any], positive: Any = lambda x: x * (x > 0)) -> Any:
    """The value of a size. `sizes` may hold ints, or anything else that has their arithmetic."""
    if not isinstance(size, Expr):
        return size
    if isinstance(size, Dim):
        return sizes[size.name]
    values: dict[str, Any] = {}

    def total(part: Size) -> Any:
        return sum(math.prod([values[v.key] for v in m], start=factor) for m, factor in _terms(part).items())

    for variable in size.variables:
        match variable.operands:
            case (dividend, divisor):
                values[variable.key] = total(dividend) // total(divisor)
            case (operand,):
                values[variable.key] = positive(total(operand))
            case _:
                values[variable.key] = sizes[variable.text]
    return total(size)


def checked_sizes(needed: Iterable[object], sizes: Sizes | None) -> Sizes:
    """`sizes`, once it is known to hold a value within bounds for each Dim in `needed`."""
    sizes = sizes or {}
    for dim in dims_in(needed):
        if dim.name not in sizes:
            raise ShapeError(f"no size is given for Dim {dim.name!r}")
        if not dim.min <= sizes[dim.name] <= dim.max:
            raise ShapeError(f"Dim {dim.name!r} is {sizes[dim.name]}, outside its bounds {dim.bounds}")
    return sizes


def resolve(value: Any, sizes: Sizes) -> Any:
    """A shape or an attribute, with live values in place of its sizes."""
    if isinstance(value, tuple):
        return tuple(resolve(item, sizes) for item in value)
    return evaluate(value, sizes)
