"""How Python, NumPy and DLPack ask for a tensor's values."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ggjit.errors import DTypeError, GraphError, ShapeError
from ggjit.graph.dims import Shape, product, same
from ggjit.graph.dtypes import Array, DType

if TYPE_CHECKING:
    from ggjit.graph.tensor import Tensor

DLPACK_CPU = 1
_MOST_SHOWN = 16  # elements in a `repr`


class Evaluator(Protocol):
    """Computes tensors. The runtime provides it, so that graphs need not import the runtime."""

    def compute(self, tensor: Tensor) -> Array:
        """The values, in a new array."""

    def preview(self, tensor: Tensor) -> Array | None:
        """The values of a known tensor, if they can be had with no plan."""


_evaluator: Evaluator

current_value_check: ContextVar[Callable[[Any], None] | None] = ContextVar("value_check", default=None)
"""Set while a function is differentiated. It refuses the values of a tensor whose gradient they would cut off."""


def set_evaluator(evaluator: Evaluator) -> None:
    global _evaluator
    _evaluator = evaluator


class Values:
    """The part of `Tensor` that computes it on demand."""

    __slots__ = ()

    shape: Shape
    dtype: DType

    if TYPE_CHECKING:

        @property
        def is_known(self) -> bool: ...
        @property
        def label(self) -> str: ...

    def numpy(self) -> Array:
        """Computes this tensor, which must not depend on an input."""
        if check := current_value_check.get():
            check(self)
        return _evaluator.compute(self)  # type: ignore[arg-type]

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self._known_values().tolist()

    def item(self) -> Any:
        """The one element, as a Python number."""
        if self.is_known and not same(product(self.shape), 1):
            raise ShapeError(f"<{self.label}> is not one number; index it, or reduce it with an op such as any or all")
        return self._known_values().item()

    def _known_values(self) -> Array:
        if not self.is_known:
            raise GraphError(
                f"<{self.label}> has no value while the graph is built, as it depends on an input, a state, "
                "a Dim or a placeholder; choose between tensors with where, or compile it and call the plan"
            )
        return self.numpy()

    def _real_item(self, wanted: str) -> Any:
        if self.dtype.kind == "complex":
            raise DTypeError(f"<{self.label}> cannot become {wanted}; take its real part or its abs")
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self._real_item("an int"))

    def __float__(self) -> float:
        return float(self._real_item("a float"))

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.dtype.kind != "int" or self.shape:
            raise DTypeError(f"<{self.label}> is not one integer, so it cannot be a count or a bound")
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack__(
        self, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """Exports a new array in host memory."""
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
        return self.numpy().__dlpack__(**{name: value for name, value in options.items() if value is not None})

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU, 0

    def __repr__(self) -> str:
        """Error messages use this, so it never compiles anything."""
        is_shown = self.is_known and product(self.shape) <= _MOST_SHOWN
        if not is_shown or (values := _evaluator.preview(self)) is None:  # type: ignore[arg-type]
            return f"<{self.label}>"
        return f"<{self.label}: {' '.join(np.array2string(values).split())}>"

    def __str__(self) -> str:
        return str(_evaluator.compute(self)) if self.is_known else repr(self)  # type: ignore[arg-type]

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)
