"""Floats and NumPy's scalars that change from call to call, without a new plan for each value.

Arithmetic among such numbers is recorded on a tape, which each call replays in Python, so its results are exactly
the function's. A number that meets an array becomes an input of the plan. One whose value the function needs, as in
an `if`, leaves a guard on the tape, and the plan serves only the calls that pass it.
"""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ggjit.frontends.traced.protocols import HANDLERS, Traced
from ggjit.graph.dispatch import current_dispatcher
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import input
from ggjit.graph.tensor import Tensor

_SCALARS = np.number, np.bool_
_PAGE = 16  # numbers in one input of the plan


def can_vary(value: object) -> bool:
    return (kind := type(value)) is float or kind is complex or issubclass(kind, _SCALARS)


def is_same(a: Any, b: Any) -> bool:
    """Unlike `==`, it tells 0.0 from −0.0, and takes NaN for itself."""
    if type(a) is not type(b):
        return False
    if type(a) is float and a:
        return bool(a == b or (a != a and b != b))
    return bool(np.asarray(a).tobytes() == np.asarray(b).tobytes() if can_vary(a) else a == b)


class _Entry(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[int, ...]
    place: int
    is_guard: bool


class Tape:
    """`values` has the call's numbers first, and then the constants and the results of entries."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        self.values = list(numbers)
        self.inputs: list[Tensor] = []
        self._thread: int | None = threading.get_ident()
        self._count, self._types = len(numbers), list(map(type, numbers))
        self._fixed = dict(enumerate(numbers))
        self._entries: list[_Entry] = []
        self._places: dict[Hashable, int] = {}
        self._tensors: dict[Hashable, Tensor] = {}
        self._pages: list[tuple[np.dtype[Any], list[int]]] = []

    @property
    def is_open(self) -> bool:
        """Whether it records. Another thread gets plain values, and as it may hand them back, none can then vary."""
        if self._thread not in (None, here := threading.get_ident()):
            self._fixed = dict(enumerate(self.values[: self._count]))
        return self._thread == here

    def close(self) -> None:
        self._thread = None

    def vary(self, place: int) -> TracedNumber:
        """Lets one of the call's numbers take any value of its type."""
        del self._fixed[place]
        return TracedNumber(self, place)

    def record(self, function: Callable[..., Any], operands: Sequence[Any], is_guard: bool = False) -> Any:
        value = function(*map(value_of, operands))
        places = tuple(x.place if self.owns(x) else self._constant(value_of(x)) for x in operands)
        is_guard = is_guard or not can_vary(value)
        if (key := (function, places, is_guard)) not in self._places:
            self._places[key] = len(self.values)
            self._entries.append(_Entry(function, places, len(self.values), is_guard))
            self.values.append(value)
        return value if is_guard else TracedNumber(self, self._places[key])

    def owns(self, value: Any) -> bool:
        return type(value) is TracedNumber and value.tape is self

    def _constant(self, value: Any) -> int:
        if (key := (id(type(value)), repr(value))) not in self._places:
            self._places[key] = len(self.values)
            self.values.append(value)
        return self._places[key]

    def tensor(self, place: int, dtype: np.dtype[Any]) -> Tensor:
        if (place, dtype) not in self._tensors:
            page = next((n for n, (kind, held) in enumerate(self._pages) if kind == dtype and len(held) < _PAGE), None)
            if page is None:
                page = len(self._pages)
                self._pages.append((dtype, []))
                self.inputs.append(input(f"numbers#{page}", (_PAGE,), dtype))
            held = self._pages[page][1]
            self._tensors[place, dtype] = self.inputs[page][len(held)]
            held.append(place)
        return self._tensors[place, dtype]

    def replay(self, numbers: Sequence[Any]) -> list[Any] | None:
        """The `values` for another call's numbers, or None if the function would not do the same with those."""
        for place, old in self._fixed.items():
            if numbers[place] is not old and not is_same(numbers[place], old):
                return None
        if len(self._fixed) == self._count:
            return self.values
        if list(map(type, numbers)) != self._types:
            return None
        values = [*numbers, *self.values[self._count :]]
        for function, operands, place, is_guard in self._entries:
            try:
                value = function(*[values[each] for each in operands])
            except (ArithmeticError, ValueError):  # a new trace raises it at the function's own line
                return None
            if type(value) is not type(values[place]) or (is_guard and not is_same(value, values[place])):
                return None
            values[place] = value
        return values

    def arrays(self, values: Sequence[Any]) -> list[Array]:
        """The values of `inputs`."""
        pages = []
        for dtype, places in self._pages:
            pages.append(page := np.zeros(_PAGE, dtype))
            for position, place in enumerate(places):
                page[position] = values[place]
        return pages


def value_of(value: Any) -> Any:
    """What a number is in the call that is traced. This leaves no guard."""
    return value.tape.values[value.place] if type(value) is TracedNumber else value


def pinned(value: Any) -> Any:
    """A number's value, which later calls must then have too."""
    return value.known(_itself) if type(value) is TracedNumber else value


def _itself(value: Any) -> Any:
    return value


def _is_number(value: Any) -> bool:
    return type(value) in (TracedNumber, int, bool) or can_vary(value)


def _binary(function: Callable[[Any, Any], Any], ufunc: np.ufunc, is_guard: bool = False) -> tuple[Any, Any]:
    """An operator and its reflection."""

    def apply(number: TracedNumber, other: Any, operands: tuple[Any, Any]) -> Any:
        if number.tape.is_open:
            if _is_number(other):
                return number.tape.record(function, operands, is_guard)
            if isinstance(other, Traced):
                return NotImplemented
            if type(other) is np.ndarray:
                return HANDLERS["__call__"](ufunc, *operands)
            if isinstance(other, Tensor) and (dispatcher := current_dispatcher.get()):
                return dispatcher(function, operands, {})
        return function(*map(pinned, operands))

    return lambda self, other: apply(self, other, (self, other)), lambda self, other: apply(self, other, (other, self))


def _unary(function: Any) -> Any:
    return lambda self: self.tape.record(function, (self,)) if self.tape.is_open else function(value_of(self))


def _needing_the_value(function: Any) -> Any:
    return lambda self, *more: function(pinned(self), *more)


class TracedNumber(Traced):
    """It is no subclass of `float`, because C code would then read its value and leave no guard."""

    __slots__ = ("place", "tape")

    def __init__(self, tape: Tape, place: int) -> None:
        self.tape, self.place = tape, place

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(value_of(self))

    def known(self, function: Callable[[Any], Any]) -> Any:
        return self.tape.record(function, (self,), is_guard=True) if self.tape.is_open else function(value_of(self))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if not self.tape.is_open:
            return getattr(ufunc, method)(*map(pinned, inputs), **options)
        if method == "__call__" and not options and ufunc.nout == 1 and all(map(_is_number, inputs)):
            return self.tape.record(ufunc, inputs)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.tape.is_open:
            return super().__array_function__(function, types, args, kwargs)
        return function(*_plain(args), **{name: _plain(value) for name, value in kwargs.items()})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(pinned(self), dtype)

    def __getattr__(self, name: str) -> Any:
        member = getattr(value_of(self), name)
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("dtype", "shape", "ndim", "size", "itemsize"):
            return member
        if name in ("astype", "reshape") and self.tape.is_open:
            return getattr(HANDLERS[np.asarray](self)[()], name)
        return getattr(pinned(self), name)

    def __bool__(self) -> bool:
        return bool(self.known(bool))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _itself, (pinned(self),)

    __float__, __int__, __complex__, __index__ = map(_needing_the_value, (float, int, complex, operator.index))
    __repr__, __str__, __format__, __hash__ = map(_needing_the_value, (repr, str, format, hash))
    __round__, __floor__, __ceil__, __trunc__ = map(_needing_the_value, (round, math.floor, math.ceil, math.trunc))
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (operator.neg, operator.pos, abs, operator.invert))
    __add__, __radd__ = _binary(operator.add, np.add)
    __sub__, __rsub__ = _binary(operator.sub, np.subtract)
    __mul__, __rmul__ = _binary(operator.mul, np.multiply)
    __truediv__, __rtruediv__ = _binary(operator.truediv, np.divide)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv, np.floor_divide)
    __mod__, __rmod__ = _binary(operator.mod, np.remainder)
    __pow__, __rpow__ = _binary(operator.pow, np.power)
    __and__, __rand__ = _binary(operator.and_, np.bitwise_and)
    __or__, __ror__ = _binary(operator.or_, np.bitwise_or)
    __xor__, __rxor__ = _binary(operator.xor, np.bitwise_xor)
    __lshift__, __rlshift__ = _binary(operator.lshift, np.left_shift)
    __rshift__, __rrshift__ = _binary(operator.rshift, np.right_shift)
    __lt__, __gt__ = _binary(operator.lt, np.less, is_guard=True)
    __le__, __ge__ = _binary(operator.le, np.less_equal, is_guard=True)
    __eq__ = _binary(operator.eq, np.equal, is_guard=True)[0]
    __ne__ = _binary(operator.ne, np.not_equal, is_guard=True)[0]


def _plain(value: Any) -> Any:
    """For numbers that have outlived their trace, as in a log."""
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value_of(value)
