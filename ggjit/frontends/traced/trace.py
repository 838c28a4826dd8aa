"""What the arrays of one trace share: constants, a count of operations, and the first thing that was refused."""

from __future__ import annotations

from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ggjit.errors import GraphError
from ggjit.graph.arrays import raw_bytes
from ggjit.graph.dims import Shape
from ggjit.graph.dtypes import Array
from ggjit.graph.leaves import Constant, constant
from ggjit.graph.tensor import Tensor

MOST_OPERATIONS = 100_000
MOST_SHAPES = 500  # each needs kernels of its own, and a kernel takes some 50 ms to compile
_SMALL_BYTES = 256  # an array this small is known by its bytes, and a larger one by its address


class Selection(NamedTuple):
    """Says that a tensor is `rows[mask]`. Work on it can be done on all the rows, where it fuses with other work."""

    rows: Tensor
    mask: Tensor


class Trace:
    def __init__(self) -> None:
        self.refusal: GraphError | None = None
        """NumPy replaces some errors by its own, and a function may catch them, so the first is kept here."""
        self.selections: dict[Tensor, Selection] = {}
        self._operations = 0
        self._shapes: set[Hashable] = set()
        self._constants: dict[Hashable, Tensor] = {}

    def count_operation(self) -> None:
        self._operations += 1
        if self._operations > MOST_OPERATIONS:
            raise refusal(
                f"the function makes more than {MOST_OPERATIONS:,} array operations, as a trace unrolls its loops; "
                "work on whole arrays, use gg.scan, or put jit on the body of the outer loop"
            )

    def count_shape(self, shape: Shape) -> None:
        """Sizes that depend on data all count as one, as they share their code."""
        self._shapes.add(tuple([size if type(size) is int else None for size in shape]))
        if len(self._shapes) > MOST_SHAPES:
            raise refusal(
                f"the function makes arrays of more than {MOST_SHAPES} different shapes, and each would be compiled "
                "apart; give a loop's steps one shape, with a mask such as np.arange(n) < i in place of x[:i]"
            )

    def constant(self, array: Array) -> Tensor:
        """A snapshot. An array that a loop reads at every step is copied only once, unless it changes."""
        is_small = array.nbytes <= _SMALL_BYTES
        key = array.shape, array.dtype, array.tobytes() if is_small else (array.ctypes.data, array.strides)
        known = self._constants.get(key)
        if not isinstance(known, Constant) or not (is_small or _has_bytes(known, array)):
            known = self._constants[key] = constant(array)
        return known


def _has_bytes(known: Constant, array: Array) -> bool:
    return np.array_equal(known.source.memory, raw_bytes(np.ascontiguousarray(array)))


current_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


def open_trace() -> Trace:
    if (trace := current_trace.get()) is None:
        raise outlived()
    return trace


def refusal(message: str) -> GraphError:
    """The error for something that cannot be traced. It ends the trace even if the function catches it."""
    error = GraphError(f"jit: {message}")
    if (trace := current_trace.get()) is not None and trace.refusal is None:
        trace.refusal = error
    return error


def outlived() -> GraphError:
    return refusal(
        "this array was made while a function was traced, and has no value outside that trace or on another thread; "
        "return it from the function, or write it into an argument, as in out[...] = value"
    )


def require_default(function: str, name: str, value: Any, *supported: Any) -> None:
    """Refuses a value of an option that NumPy has and a trace lacks."""
    if not any(type(value) is type(each) and value == each for each in supported):
        raise refusal(f"{function} cannot be traced with {name}={value!r}; call it outside the jitted function")
