"""Python's operators on tensors. Each calls the function of an op, which it finds by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from ggjit.errors import NoLengthError
from ggjit.graph.dims import Expr, Shape
from ggjit.graph.dispatch import dispatched
from ggjit.graph.op import OPS

if TYPE_CHECKING:
    from ggjit.graph.tensor import Tensor


def _call(name: str, *args: Any) -> Tensor:
    result: Tensor = OPS[name].build(*args)
    return result


def _unary(name: str) -> Callable[[Operators], Tensor]:
    return lambda self: _call(name, self)


def _binary(name: str) -> Callable[[Operators, Any], Tensor]:
    return dispatched(lambda self, other: NotImplemented if other is None else _call(name, self, other))


def _reflected(name: str) -> Callable[[Operators, Any], Tensor]:
    return dispatched(lambda self, other: _call(name, other, self))


class Operators:
    """The part of `Tensor` that gives it operators. `x += y` binds the name to a new tensor, and writes nothing."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array + tensor` is ours to answer

    shape: Shape

    @dispatched
    def __getitem__(self, key: Any) -> Tensor:
        from ggjit.graph.ops.items import getitem

        return getitem(self, key)

    @dispatched
    def __setitem__(self, key: Any, value: Any) -> None:
        from ggjit.graph.ops.items import setitem

        setitem(self, key, value)

    def __len__(self) -> int:
        if not self.shape or isinstance(rows := self.shape[0], Expr):
            raise NoLengthError(f"a tensor of shape {self.shape} has no fixed number of rows to iterate over")
        return rows

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    __hash__ = object.__hash__
    __neg__, __pos__ = _unary("negative"), _unary("copy")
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
    __lshift__, __rlshift__ = _binary("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _binary("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
