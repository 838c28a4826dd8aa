"""Python's operators and NumPy's methods on tensors. Each calls the function of an op, which it finds by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ggjit.errors import ShapeError
from ggjit.graph.dims import Expr, Shape, Size
from ggjit.graph.dtypes import DTypeLike
from ggjit.graph.op import OPS
from ggjit.graph.shapes import ShapeLike

if TYPE_CHECKING:
    from ggjit.graph.tensor import Tensor


def _call(name: str, *args: Any) -> Tensor:
    result: Tensor = OPS[name].build(*args)
    return result


def _unary(name: str) -> Callable[[Operators], Tensor]:
    return lambda self: _call(name, self)


def _binary(name: str) -> Callable[[Operators, Any], Tensor]:
    return lambda self, other: NotImplemented if other is None else _call(name, self, other)


def _reflected(name: str) -> Callable[[Operators, Any], Tensor]:
    return lambda self, other: _call(name, other, self)


class Operators:
    """The part of `Tensor` that builds new nodes."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array + tensor` is ours to answer

    shape: Shape

    @property
    def T(self) -> Tensor:
        return _call("permute_dims", self, tuple(reversed(range(len(self.shape)))))

    @property
    def mT(self) -> Tensor:
        if len(self.shape) < 2:
            raise ShapeError(f"mT: {self.shape}: a matrix has at least two axes")
        return _call("permute_dims", self, (*range(len(self.shape) - 2), -1, -2))

    def reshape(self, shape: ShapeLike, *more: Size) -> Tensor:
        return _call("reshape", self, (shape, *more) if more else shape)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return _call("astype", self, dtype)

    def __getitem__(self, index: Any) -> Tensor:
        return _call("slice", self, index)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape or isinstance(self.shape[0], Expr):
            raise ShapeError(f"a tensor of shape {self.shape} has no fixed number of rows to iterate over")
        return (self[row] for row in range(self.shape[0]))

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
