"""The array that a traced function gets: it has the interface of NumPy's, and a tensor in place of values."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ggjit.errors import ArgumentError
from ggjit.frontends.traced.protocols import HANDLERS, Traced, unsupported
from ggjit.frontends.traced.storage import Steps, Storage, replayed
from ggjit.frontends.traced.trace import refusal
from ggjit.graph.dims import Expr, Shape, Size, product
from ggjit.graph.dtypes import Array
from ggjit.graph.tensor import Tensor

_BRANCH = (
    "the function branches on the value of a traced array, as if, while, and, or, min and max do; choose with "
    "np.where, np.minimum or np.maximum, use gg.cond or gg.while_loop, or return the value and branch outside"
)
_NUMBER = (
    "a traced value is turned into a Python number, or stored into a real NumPy array, but it has no value yet; "
    "keep it an array, and make an array that takes it with np.zeros_like(x, shape=...) or np.zeros(..., like=x), "
    "where x is an argument"
)
_INDEX = (
    "a traced value is used as a size, as the end of a slice, or as an index into a list or a real NumPy array, but it "
    "has no value yet; pass a size as a Python int, and a table as an argument or as np.asarray(table, like=x)"
)
TO_REAL = (
    "a traced value is stored into a real NumPy array, or turned into one, but it has no value yet; make the array "
    "with np.zeros_like(x, shape=...), np.zeros(..., like=x), np.asarray(..., like=x) or np.stack, where x is an "
    "argument, or pass it as an argument"
)


def _binary(function: Callable[[Any, Any], Any], ufunc: np.ufunc) -> tuple[Any, Any, Any]:
    """An operator, its reflection, and its form in place. Beside a tensor, an operator is one of ggjit's functions."""

    def apply(a: Any, b: Any, other: Any) -> Any:
        if isinstance(other, Tensor):
            return TracedArray.of(function(*(x if x is other else x.tensor for x in (a, b))))
        answers_itself = getattr(type(other), "__array_ufunc__", True) is None and not isinstance(other, Expr)
        if other is None or isinstance(other, str) or answers_itself:
            return NotImplemented
        if ufunc is np.power and type(b) is int and b == 2 and not a.is_scalar:  # as in NumPy; it matters for bools
            return HANDLERS["__call__"](np.square, a)
        return HANDLERS["__call__"](ufunc, a, b)

    def in_place(self: TracedArray, other: Any) -> Any:
        return NotImplemented if self.is_scalar else HANDLERS["__call__"](ufunc, self, other, out=(self,))

    return lambda self, other: apply(self, other, other), lambda self, other: apply(other, self, other), in_place


def _unary(ufunc: np.ufunc) -> Any:
    return lambda self: HANDLERS["__call__"](ufunc, self)


def _method(function: Any) -> Any:
    return lambda self, *args, **kwargs: HANDLERS[function](self, *args, **kwargs)


def _spread(function: Callable[..., Any]) -> Any:
    """A method that takes a tuple, or the items of one."""
    return lambda self, *args, **kwargs: HANDLERS[function](self, *([args] if len(args) > 1 else args), **kwargs)


def _in_place(function: Callable[..., Any]) -> Any:
    return lambda self, *args, **kwargs: self.__setitem__(..., HANDLERS[function](self, *args, **kwargs))


def _part(function: Callable[..., Any]) -> Any:
    return property(_method(function), lambda self, value: HANDLERS[function](self).__setitem__(..., value))


class TracedArray(Traced):
    """A view of a storage. It also stands for NumPy's scalars, which differ in that they cannot be written."""

    __slots__ = ("_tensor", "_version", "is_ordered", "is_scalar", "is_writeable", "steps", "storage")

    def __init__(self, storage: Storage, is_scalar: bool = False) -> None:
        self.storage, self.is_scalar, self.is_writeable = storage, is_scalar, True
        self.steps: Steps = ()
        self.is_ordered = storage.is_ordered
        """Whether its strides surely descend, so that NumPy would put what is made from it in C order."""
        self._version = self._tensor = storage.get()

    @staticmethod
    def of(tensor: Tensor, is_ordered: bool = True) -> Any:
        """A new array that holds a tensor."""
        return TracedArray(Storage(tensor, is_ordered))

    @staticmethod
    def result(tensor: Tensor, is_ordered: bool = True) -> Any:
        """The same, but a scalar if it has no axes, as the results of ufuncs and reductions are."""
        return TracedArray(Storage(tensor, is_ordered), is_scalar=not tensor.shape)

    @property
    def tensor(self) -> Tensor:
        """Its present value."""
        if (version := self.storage.get()) is not self._version:
            self._version, self._tensor = version, replayed(self.steps, version)
        return self._tensor

    def view_by(self, step: Callable[[Tensor], Tensor], keeps_order: bool = True, is_writeable: bool = True) -> Any:
        tensor = step(self.tensor)
        if self.is_scalar:
            return TracedArray.of(tensor)
        view = TracedArray(self.storage)
        view.become(self, step, tensor)
        view.is_ordered, view.is_writeable = self.is_ordered and keeps_order, self.is_writeable and is_writeable
        return view

    def become(self, parent: TracedArray, step: Callable[[Tensor], Tensor], tensor: Tensor) -> None:
        """Makes this array a view of another of its storage. `tensor` is `step(parent.tensor)`."""
        self.steps = parent.steps if tensor is parent.tensor else (*parent.steps, step)
        self._tensor = tensor
        self.storage.trace.count_shape(tensor.shape)

    def on(self, storage: Storage) -> Any:
        """The same view of another storage of the same shape."""
        view = TracedArray(storage).view_by(functools.partial(replayed, self.steps), False, self.is_writeable)
        view.is_scalar = self.is_scalar
        return view

    def write(self, value: Tensor, *steps: Callable[[Tensor], Tensor]) -> None:
        """Stores a value of its dtype in this array, or in a view of it."""
        if self.is_scalar:
            raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")
        if not self.is_writeable:
            raise ArgumentError("assignment destination is read-only")
        self.storage.write((*self.steps, *steps), value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`, so that a function takes the branch that it takes for NumPy's own."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def shape(self) -> Shape:
        return self._tensor.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        view = self.reshape(shape)
        if view.storage is not self.storage:
            raise unsupported("setting the shape of an array that may not be contiguous")
        self.become(self, functools.partial(_reshaped, view.shape), view.tensor)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype.dtype

    @property
    def ndim(self) -> int:
        return len(self._tensor.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return self.size * self.itemsize

    @property
    def flags(self) -> Any:
        if (layout := self.storage.numpy_layout(self.steps)) is None:
            raise unsupported("reading the flags of an array whose order in memory is not known")
        reversed_axes = layout.permuted(tuple(range(self.ndim))[::-1])
        return _Flags(c_contiguous=layout.is_dense, f_contiguous=reversed_axes.is_dense, writeable=self.is_writeable)

    @property
    def flat(self) -> Any:
        return _Flat(self.view_by(functools.partial(_reshaped, (self.size,))))

    def named(self, name: str) -> TracedArray:
        """Labels its present value, for the plan's tables and pictures."""
        self.tensor.named(name)
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        if isinstance(length := self.shape[0], Expr):
            raise refusal("the length of this array depends on data, so len() cannot give it; use .size or .shape[0]")
        return length

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def _value(self, message: str) -> Any:
        """Values that depend on no argument, such as those of `np.zeros_like(x)`, can be computed now."""
        if not self.tensor.is_known:
            raise refusal(message)
        return self.tensor.numpy()

    def __bool__(self) -> bool:
        return bool(self._value(_BRANCH))

    def __float__(self) -> float:
        return float(self._value(_NUMBER))

    def __int__(self) -> int:
        return int(self._value(_NUMBER))

    def __complex__(self) -> complex:
        return complex(self._value(_NUMBER))

    def __index__(self) -> int:
        return operator.index(self._value(_INDEX))

    def __format__(self, spec: str) -> str:
        return format(self._value(_NUMBER), spec) if spec else repr(self)

    def item(self, *index: Any) -> Any:
        return self._value(_NUMBER).item(*index)

    def tolist(self) -> Any:
        return self._value(_NUMBER).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Even known values are refused, as NumPy's result would share this array's memory."""
        _ = self.tensor
        raise refusal(TO_REAL)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise unsupported("pickling an array")

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise unsupported(f"numpy.ndarray.{name}")
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<traced {'scalar' if self.is_scalar else self.shape} {self.dtype}>"

    def copy(self, order: str = "C") -> Any:
        copied = HANDLERS[np.copy](self, order)
        copied.is_scalar = self.is_scalar
        return copied

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def view(self, dtype: Any = None) -> Any:
        if dtype is not None and dtype is not np.ndarray and np.dtype(dtype) != self.dtype:
            raise unsupported("a view with another dtype")
        return self[...]

    def conj(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    def fill(self, value: Any) -> None:
        self[...] = value

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return HANDLERS[np.compress](condition, self, axis)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._value(_NUMBER)[()]) if digits is None else self.round(digits)

    __hash__ = None  # type: ignore[assignment]
    __getitem__, __setitem__ = _method(operator.getitem), _method(operator.setitem)
    __neg__, __pos__, __abs__, __invert__ = map(_unary, (np.negative, np.positive, np.absolute, np.invert))
    __add__, __radd__, __iadd__ = _binary(operator.add, np.add)
    __sub__, __rsub__, __isub__ = _binary(operator.sub, np.subtract)
    __mul__, __rmul__, __imul__ = _binary(operator.mul, np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(operator.truediv, np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(operator.floordiv, np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(operator.mod, np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(operator.pow, np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(operator.matmul, np.matmul)
    __and__, __rand__, __iand__ = _binary(operator.and_, np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(operator.or_, np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(operator.xor, np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(operator.lshift, np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(operator.rshift, np.right_shift)
    __lt__, __gt__ = _binary(operator.lt, np.less)[:2]
    __le__, __ge__ = _binary(operator.le, np.less_equal)[:2]
    __eq__, __ne__ = _binary(operator.eq, np.equal)[0], _binary(operator.ne, np.not_equal)[0]

    T, mT = property(_method(np.transpose)), property(_method(np.matrix_transpose))
    real, imag = _part(np.real), _part(np.imag)
    reshape, transpose = _spread(np.reshape), _spread(np.transpose)
    sort, partition = _in_place(np.sort), _in_place(np.partition)
    conjugate = conj
    astype = _method(np.ndarray.astype)
    all, any, max, min, sum, prod = map(_method, (np.all, np.any, np.max, np.min, np.sum, np.prod))
    mean, std, var, cumsum, cumprod = map(_method, (np.mean, np.std, np.var, np.cumsum, np.cumprod))
    argmax, argmin, argsort, argpartition = map(_method, (np.argmax, np.argmin, np.argsort, np.argpartition))
    ravel, squeeze, swapaxes, diagonal, trace = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.diagonal, np.trace))
    clip, round, dot, repeat, take, put = map(_method, (np.clip, np.round, np.dot, np.repeat, np.take, np.put))
    nonzero, searchsorted, choose = map(_method, (np.nonzero, np.searchsorted, np.choose))


def _reshaped(shape: Shape, tensor: Tensor) -> Tensor:
    return tensor.reshape(shape)


class _Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> bool:
        return bool(getattr(self, {"C": "c_contiguous", "F": "f_contiguous"}.get(name, name.lower())))

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise unsupported("setting an array's flags")


class _Flat:
    """`x.flat`: what is read from it is a copy, and what is written reaches the array, contiguous or not."""

    def __init__(self, elements: TracedArray) -> None:
        self._elements = elements

    def __len__(self) -> int:
        return len(self._elements)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._elements)

    def __getitem__(self, key: Any) -> Any:
        return self._elements[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._elements[key] = value


class NeedsList(BaseException):
    """Ends a trace in which a list of numbers, which was taken for an array, turns out to be used as a list."""


def _as_a_list(*args: Any) -> NoReturn:
    raise NeedsList


def _unless_as_a_list(method: Any, kind: Any) -> Any:
    return lambda self, other: _as_a_list() if isinstance(other, kind) else method(self, other)


class TracedList(TracedArray):
    """A list of numbers among the arguments. It is an input for as long as a list would act as an array does."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return TracedList

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(list, name):
            raise NeedsList
        super().__getattr__(name)

    __iter__ = __reversed__ = __contains__ = __setitem__ = __iadd__ = __imul__ = __bool__ = _as_a_list
    __getitem__ = _unless_as_a_list(TracedArray.__getitem__, int | slice | np.integer)
    __mul__ = __rmul__ = _unless_as_a_list(TracedArray.__mul__, int)

    def __add__(self, other: Any) -> Any:
        return _as_a_list() if isinstance(other, list | TracedList) else super().__add__(other)

    def __radd__(self, other: Any) -> Any:
        return _as_a_list() if isinstance(other, list) else super().__radd__(other)

    def __eq__(self, other: object) -> Any:
        return _as_a_list() if isinstance(other, list | TracedList) else super().__eq__(other)
