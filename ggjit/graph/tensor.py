"""A tensor: one node of a graph, which is an op applied to other tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

from ggjit.caching import cached_property
from ggjit.errors import ArgumentError, GraphError, ShapeError
from ggjit.graph.dims import Expr, Shape, Size, product, upper
from ggjit.graph.dtypes import Array, DType, DTypeLike
from ggjit.graph.layout import Layout
from ggjit.graph.op import OPS, Op
from ggjit.graph.scopes import current_pin, current_scope
from ggjit.graph.shapes import ShapeLike, require_addressable


def _call(name: str, *args: Any) -> Tensor:
    result: Tensor = OPS[name].build(*args)
    return result


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda self: _call(name, self)


def _binary(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: NotImplemented if other is None else _call(name, self, other)


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: _call(name, other, self)


_evaluator: Callable[[Tensor], Array]


def set_evaluator(evaluator: Callable[[Tensor], Array]) -> None:
    """Sets the function behind `Tensor.numpy`. The runtime provides it, so that graphs need not import the runtime."""
    global _evaluator
    _evaluator = evaluator


class Tensor:
    """A value in a graph. It has a shape and a dtype, but no address; a plan computes it."""

    __array_ufunc__ = None  # so that `array + tensor` is ours to answer

    def __init__(self, op: str, inputs: Sequence[Tensor], shape: Shape, dtype: DType, /, **attrs: Any) -> None:
        require_addressable(op, shape)
        self.op = op
        self.inputs = tuple(inputs)
        self.shape = shape
        self.dtype = dtype
        self.attrs: Mapping[str, Any] = MappingProxyType(attrs)
        self.name: str | None = None
        self.scope = current_scope.get()
        self.pin = current_pin.get()
        self.after: tuple[Tensor, ...] = ()
        """Nodes that must run before this one, although it does not read them."""
        self._stands_for: Tensor | None = None
        self._locate()

    def _locate(self) -> None:
        self.view: Layout | None = None
        self._base: Tensor | None = None
        self.holder: Tensor | None = None
        definition = self.definition
        if definition.view:
            self.view = definition.view(self.inputs[0].layout, **self.attrs)
            self._base = self.inputs[0].base
        if definition.view or definition.in_place:
            self.holder = self.inputs[0].home

    @property
    def definition(self) -> Op:
        return OPS[self.op]

    @property
    def is_view(self) -> bool:
        return self._base is not None

    @property
    def is_leaf(self) -> bool:
        return self.op in ("input", "constant", "state")

    @property
    def layout(self) -> Layout:
        return self.view or Layout.dense(self.shape)

    @property
    def base(self) -> Tensor:
        """The tensor that this one is a view of, or itself."""
        return self if self._base is None else self._base

    @property
    def home(self) -> Tensor:
        """The tensor whose memory holds this one: its base, or the state that its base writes into."""
        return self if self.holder is None else self.holder

    @property
    def original(self) -> Tensor:
        """The user's tensor that a rewrite made this one from, or itself."""
        return self if self._stands_for is None else self._stands_for

    @cached_property
    def max_bytes(self) -> int:
        return self.dtype.nbytes(upper(product(self.shape)))

    @cached_property
    def flops(self) -> Size:
        return self.definition.flops(self)

    def with_inputs(self, inputs: Sequence[Tensor], after: Sequence[Tensor] = ()) -> Self:
        """A new node like this one, on other inputs of the same shapes."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone.inputs, clone.after = tuple(inputs), tuple(after)
        clone._locate()
        return clone.standing_for(self)

    def with_layout(self, inputs: Sequence[Tensor], after: Sequence[Tensor], layout: Layout) -> Self:
        """For a backend: the same node in the same memory, which it fills in another order."""
        twin = self.with_inputs(inputs, after)
        twin.view, twin.holder = layout, self.home
        return twin

    def standing_for(self, other: Tensor) -> Self:
        """Marks this new node as the one that now gives `other`'s value, and returns it."""
        self._stands_for, self.name = other.original, other.name
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Tensor:
        return _call("permute_dims", self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        if self.ndim < 2:
            raise ShapeError(f"mT: {self.shape}: a matrix has at least two axes")
        return _call("permute_dims", self, (*range(self.ndim - 2), -1, -2))

    def reshape(self, shape: ShapeLike, *more: Size) -> Tensor:
        return _call("reshape", self, (shape, *more) if more else shape)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return _call("astype", self, dtype)

    def named(self, name: str) -> Self:
        """Labels this tensor, for `explain` and for errors, and returns it."""
        self.name = str(name)
        return self

    def numpy(self) -> Array:
        """Computes this tensor, which must not depend on an input."""
        return _evaluator(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __getitem__(self, index: Any) -> Tensor:
        return _call("slice", self, index)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape or isinstance(self.shape[0], Expr):
            raise ShapeError(f"a tensor of shape {self.shape} has no fixed number of rows to iterate over")
        return (self[row] for row in range(self.shape[0]))

    def __bool__(self) -> bool:
        raise GraphError(f"{self} has no value while the graph is built; choose between tensors with where")

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError(
            f"{self} is not a constant, so it cannot be pickled or copied; build it again, or save a state's .numpy()"
        )

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<{self.op}{name} {self.shape} {self.dtype}>"

    __hash__ = object.__hash__
    __neg__, __pos__ = _unary("negative"), lambda self: self
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
