"""A function of arrays that computes a node: `function(*inputs, *outputs, **attributes)` fills in the outputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ggjit.discovery import describe
from ggjit.errors import ArgumentError, BoundsError, DeviceError, Error, GraphError, OutOfMemoryError, ShapeError
from ggjit.graph.dims import Shape, Sizes, resolve, same
from ggjit.graph.dtypes import BFLOAT16, FLOAT16, Array
from ggjit.graph.operands import TensorLike, plain
from ggjit.graph.shapes import broadcast
from ggjit.graph.tensor import Tensor

Rows: TypeAlias = bool | Sequence[int]

RETURNS_A_VALUE = "it returns a value, but must write into its output arrays and return nothing"
_ERRORS: dict[type[Exception], type[Error]] = {
    IndexError: BoundsError,
    ValueError: ArgumentError,
    MemoryError: OutOfMemoryError,
}


class Calls(NamedTuple):
    """The function is called once for each index into `batch`."""

    batch: Shape
    parts: tuple[Shape, ...]
    """The trailing axes of each input and output that one call sees. With none, it sees one element."""


class ArrayFunction:
    """Its subclasses are the other kinds of function that can define an op or a kernel."""

    kind = "numba"

    def __init__(self, what: str, function: Callable[..., None], rows: Rows, flops: int = 50) -> None:
        self.function, self.flops = function, flops
        self.python = getattr(function, "py_func", function)
        if not inspect.isfunction(self.python):
            raise ArgumentError(f"{what}: expected a Python function or a numba.njit one, not {function!r}")
        self.name: str = self.python.__name__
        parameters = inspect.signature(self.python, follow_wrapped=False).parameters.values()
        for each in parameters:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise ArgumentError(f"{what}: {self.name} takes {each}, but must name each array and attribute")
            if each.kind != each.KEYWORD_ONLY and each.default is not each.empty:
                raise ArgumentError(f"{what}: {self.name} takes {each}; an attribute goes after a `*`")
        self.arrays = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
        self.attributes = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
        self.defaults: Mapping[str, Any] = self.python.__kwdefaults__ or {}
        counts = isinstance(rows, Sequence) and all(type(count) is int and count >= 0 for count in rows)
        if not (counts or isinstance(rows, bool)):
            raise ArgumentError(f"{what}: rows must be True, False or a count of axes for each input, not {rows!r}")
        self._rows = rows

    def operand(self, value: TensorLike) -> Tensor:
        """An argument of the op that it defines, as the shape rule gets it."""
        return plain(value)

    def refusal(self, tensor: Tensor) -> str:
        """Why it cannot take a tensor; empty if it can."""
        dtype = tensor.dtype
        return f"numba has no {dtype}" if dtype.is_quantized or dtype in (FLOAT16, BFLOAT16) else ""

    def check(self, node: Tensor) -> None:
        """Raises if it can already tell that it will fail on a new node of its op."""

    def calls(self, op: str, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> Calls:
        if len(inputs) + len(outputs) != len(self.arrays):
            hint = "; a generator needs isa=" * (self.kind == "numba" and "k" in self.arrays[:1])
            raise ShapeError(
                f"{op}: {self.name} takes the arrays ({', '.join(self.arrays)}), "
                f"but there are {len(inputs)} inputs and {len(outputs)} outputs{hint}"
            )
        if self._rows is False:
            return Calls((), (*inputs, *outputs))
        counts = [min(1, len(shape)) for shape in inputs] if self._rows is True else self._rows
        if len(counts) != len(inputs) or any(n > len(shape) for n, shape in zip(counts, inputs, strict=True)):
            raise ShapeError(f"{op}: rows={self._rows} does not fit inputs of the shapes {list(inputs)}")
        cuts = [(shape[: len(shape) - n], shape[len(shape) - n :]) for n, shape in zip(counts, inputs, strict=True)]
        leading = [lead for lead, _ in cuts] or [outputs[0][:-1]]
        batch = broadcast(op, *leading, operands=f"the rows of {' and '.join(map(str, inputs))}")
        for shape in outputs:
            if not same(shape[: len(batch)], batch):
                raise ShapeError(f"{op}: the inputs have {batch} rows, but the output {shape} does not start so")
        return Calls(batch, (*(part for _, part in cuts), *(shape[len(batch) :] for shape in outputs)))

    def failure(self, op: str, error: BaseException, place: str = "") -> Error:
        """Our error for an exception in the function."""
        kind = next((ours for builtin, ours in _ERRORS.items() if isinstance(error, builtin)), DeviceError)
        return kind(f"{op}: the function {self.name} raised {describe(error)}{place}")

    def interpret(self, node: Tensor, inputs: Sequence[Array], sizes: Sizes) -> list[Array]:
        """The node's results, with the function run by Python."""
        results = node.results
        calls = self.calls(node.op, [x.shape for x in node.inputs], [result.shape for result in results])
        batch, parts = resolve(calls, sizes)
        outputs = [np.zeros(resolve(x.shape, sizes), x.dtype.dtype) for x in results]
        arrays = [x if part else x[..., None] for x, part in zip([*inputs, *outputs], parts, strict=True)]
        for number, part in enumerate(parts[: len(inputs)]):  # which also makes them read-only
            arrays[number] = np.broadcast_to(arrays[number], (*batch, *(part or (1,))))
        attrs = {name: resolve(value, sizes) for name, value in node.attrs.items()}
        for index in np.ndindex(batch):
            try:
                returned = self.python(*(array[index] for array in arrays), **attrs)
            except Exception as error:
                raise self.failure(node.op, error) from error
            if returned is not None:
                raise GraphError(f"{node.op}: the function {self.name} cannot be used: {RETURNS_A_VALUE}")
        return outputs
