"""NumPy's usual methods on tensors. Each calls the public function of its name, with the tensor first."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ggjit.errors import ArgumentError, ShapeError, as_count
from ggjit.graph.dims import Shape, Size, product, same
from ggjit.graph.dtypes import DType, DTypeLike
from ggjit.graph.op import OPS
from ggjit.graph.shapes import Axes, ShapeLike, as_axis

if TYPE_CHECKING:
    from ggjit.graph.tensor import Tensor

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
"""The revisions of the Array API standard that ggjit is a namespace of."""


def _namespace() -> ModuleType:
    return importlib.import_module("ggjit")


def _call(name: str, *args: Any, **options: Any) -> Tensor:
    result: Tensor = getattr(_namespace(), name)(*args, **options)
    return result


def _method(name: str) -> Callable[..., Tensor]:
    def method(self: Methods, /, *args: Any, **options: Any) -> Tensor:
        # `np.sum(x)` calls the method with `out=None`, and other functions with other such options.
        given = {key: value for key, value in options.items() if value is not None or key == "axis"}
        return _call(name, self, *args, **given)

    method.__name__ = name
    method.__doc__ = f"`gg.{name}` of this tensor."
    return method


def _statistic(name: str) -> Callable[..., Tensor]:
    """As in NumPy, `dtype` converts the tensor first, and `ddof` is another name for `correction`."""
    plain = _method(name)

    def method(self: Methods, /, axis: Axes = None, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
        options = {"correction" if key == "ddof" else key: value for key, value in options.items()}
        return plain(self if dtype is None else self.astype(dtype), axis, **options)

    method.__name__, method.__doc__ = name, plain.__doc__
    return method


def _scan(name: str) -> Callable[..., Tensor]:
    """As in NumPy, with no axis it goes through all the elements in order."""
    plain = _method(name)

    def method(self: Methods, /, axis: int | None = None, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
        return plain(self.ravel() if axis is None else self, axis, dtype=dtype, **options)

    method.__name__, method.__doc__ = name, plain.__doc__
    return method


class Methods:
    """The part of `Tensor` that spells functions as methods."""

    __slots__ = ()

    shape: Shape
    dtype: DType

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ArgumentError(f"ggjit follows the Array API standard up to {API_VERSIONS[-1]}, not {api_version!r}")
        return _namespace()

    @property
    def size(self) -> Size:
        """The number of elements."""
        return product(self.shape)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        if len(self.shape) < 2:
            raise ShapeError(f"mT: {self.shape}: a matrix has at least two axes")
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Tensor:
        return _call("real", self)

    @property
    def imag(self) -> Tensor:
        return _call("imag", self)

    def astype(self, dtype: DTypeLike, *, copy: bool = False) -> Tensor:
        """Converts to another dtype. If it has that dtype already, this tensor itself is returned, unless `copy`."""
        if copy is not False:
            return _call("astype", self, dtype, copy=copy)
        result: Tensor = OPS["astype"].build(self, dtype)
        return result

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """The same values, in a tensor that is pinned to a device."""
        if stream is not None:
            raise ArgumentError(f"to_device: a plan orders its own copies, so stream must be None, not {stream!r}")
        return _call("asarray", self, device=device)

    def reshape(self, shape: ShapeLike, *more: Size, copy: bool | None = None) -> Tensor:
        result: Tensor = OPS["reshape"].build(self, (shape, *more) if more else shape, copy=copy)
        return result

    def ravel(self) -> Tensor:
        """All the elements in a vector, which is a view if strides can do that."""
        return self.reshape(self.size)

    def flatten(self) -> Tensor:
        """A copy of all the elements in a vector."""
        return self.reshape(self.size, copy=True)

    def squeeze(self, axis: Axes = None) -> Tensor:
        """Removes some axes of size 1, or all of them."""
        return _call("squeeze", self, [a for a, n in enumerate(self.shape) if same(n, 1)] if axis is None else axis)

    def transpose(self, axes: int | Sequence[int] | None = None, *more: int) -> Tensor:
        """Reorders the axes. By default, it reverses them."""
        order: Any = range(len(self.shape))[::-1] if axes is None else (axes, *more) if more else axes
        result: Tensor = OPS["permute_dims"].build(self, order)
        return result

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        order = list(range(len(self.shape)))
        first, second = (as_axis("swapaxes", axis, self.shape) for axis in (axis1, axis2))
        order[first], order[second] = second, first
        return self.transpose(order)

    def take(self, indices: Any, axis: int | None = None) -> Tensor:
        """`gg.take` of this tensor, or with no axis, of all its elements in order."""
        return _call("take", self.ravel() if axis is None else self, indices, axis)

    def dot(self, other: Any) -> Tensor:
        """NumPy's `dot`, which for vectors and matrices is `@`."""
        rank = len(other.shape) if hasattr(other, "shape") else np.ndim(other)
        if not (rank and self.shape):
            return _call("multiply", self, other)
        return _call("tensordot", self, other, axes=([-1], [max(rank - 2, 0)]))

    def round(self, decimals: int = 0) -> Tensor:
        """Rounds floats to some decimal places. Ties go to the even digit."""
        if not (decimals := as_count("round", "decimals", decimals)) or self.dtype.kind == "int":
            return _call("round", self)
        return _call("round", _call("multiply", self, 10.0**decimals)) / 10.0**decimals

    all, any = _method("all"), _method("any")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    max, min, sum, prod = _method("max"), _method("min"), _method("sum"), _method("prod")
    mean, std, var = _statistic("mean"), _statistic("std"), _statistic("var")
    cumsum, cumprod = _scan("cumulative_sum"), _scan("cumulative_prod")
    clip, conj, copy = _method("clip"), _method("conj"), _method("copy")
    nonzero, repeat = _method("nonzero"), _method("repeat")
